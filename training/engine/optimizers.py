"""Which optimiser updates which weights, and at what rate."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wayword.features.support.devices import has_bf16
from wayword.training.engine.settings import LoopSettings

_MOMENTUM = 0.95
_STEPS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
"""The published coefficients of the polynomial that each step applies to the singular values."""


def orthogonalise(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of matrices (M, rows, columns), and bring their values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_STEPS):
        square = matrices @ matrices.mT
        higher = torch.baddbmm(square, square, square, beta=_CUBIC, alpha=_QUINTIC)
        matrices = torch.baddbmm(matrices, higher, matrices, beta=_LINEAR)
    return matrices


class Muon(Optimizer):
    """Muon (Jordan et al. 2024): momentum whose singular values are all brought close to 1.

    Its updates are scaled to be as large as Adam's, so the two can share one learning rate. The
    rate may be a tensor, which a CUDA graph reads anew at each replay.

    ``torch.optim.Muon`` loops over the matrices, and always computes in bf16, which a processor
    without it emulates at a tenth of the speed. This one stacks the matrices of each shape, uses
    float32 there, and keeps the same state.
    """

    def __init__(self, matrices: Sequence[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if has_bf16(matrices[0].device) else torch.float32

    def _average(self, weight: Tensor) -> Tensor:
        state: dict[str, Tensor] = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return state["momentum_buffer"]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        shrinkage = 1 - group["lr"] * group["weight_decay"]
        for shape, weights in by_shape.items():
            gradients = [weight.grad for weight in weights]
            averages = [self._average(weight) for weight in weights]
            torch._foreach_lerp_(averages, gradients, 1 - _MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, averages, _MOMENTUM))
            directions = orthogonalise(nesterov.to(self._dtype))
            updates = nesterov.copy_(directions).mul_(0.2 * max(shape) ** 0.5 * group["lr"])
            torch._foreach_mul_(weights, shrinkage)
            torch._foreach_sub_(weights, updates.unbind())


def learning_rate(settings: LoopSettings, iteration: int) -> float:
    rate = settings.learning_rate * min(1, (iteration + 1) / (settings.warmup + 1))
    if settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * iteration / settings.iterations)) / 2
    return rate


def set_learning_rates(optimizer: Optimizer, settings: LoopSettings, iteration: int) -> None:
    """Give each group of parameters its rate. All follow one schedule, each from its own peak."""
    for group in optimizer.param_groups:
        scale = group.get("peak", settings.learning_rate) / settings.learning_rate
        group["lr"].fill_(scale * learning_rate(settings, iteration))


def _own_rates(model: nn.Module) -> dict[nn.Parameter, float]:
    """Return the weights of the modules that have a ``learning_rate``. The innermost one counts."""
    return {
        weight: rate
        for module in model.modules()
        if (rate := getattr(module, "learning_rate", None)) is not None
        for weight in module.parameters()
        if weight.requires_grad
    }


def _inner_matrices(model: nn.Module) -> list[nn.Parameter]:
    """Those that Muon suits. Word vectors and the output layer, with a row for each word, don't."""
    return [
        weight
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.LSTM) and not name.endswith("output")
        for weight in layer.parameters()
        if weight.requires_grad and weight.ndim == 2 and min(weight.shape) > 1
    ]


def make_optimizers(
    model: nn.Module, settings: LoopSettings, device: torch.device
) -> dict[str, Optimizer]:
    """Return the optimisers, by the key that each one's state has in a checkpoint.

    Weights that have a rate of their own are Adam's, since they are likely to be pretrained.
    """
    rates = _own_rates(model)
    inner = _inner_matrices(model) if settings.optimizer == "muon" else []
    matrices = [weight for weight in inner if weight not in rates]
    taken = {*matrices, *rates}
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.requires_grad and p not in taken]}
    ]
    for peak in dict.fromkeys(rates.values()):
        groups.append({"params": [p for p in rates if rates[p] == peak], "peak": peak})
    found: dict[str, Optimizer] = {
        "optimizer": torch.optim.Adam(
            groups,
            # Muon's decay is decoupled, and as an L2 term the same number would be far too strong.
            weight_decay=0 if inner else settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
    }
    if matrices:
        found["muon"] = Muon(matrices, settings.weight_decay)
    for group in (group for optimizer in found.values() for group in optimizer.param_groups):
        # A CUDA graph reads the rate from a tensor. A number would be fixed at its capture.
        group["lr"] = torch.zeros((), device=device)
    return found
