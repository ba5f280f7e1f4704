"""Which optimiser updates which weights, and at what rate."""

import math

import torch
from torch import nn
from torch.optim import Optimizer

from wayword.training.engine.muon import Muon
from wayword.training.engine.settings import LoopSettings


def learning_rate(settings: LoopSettings, iteration: int) -> float:
    rate = settings.learning_rate * min(1, (iteration + 1) / (settings.warmup + 1))
    if settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * iteration / settings.iterations)) / 2
    return rate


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
    """Return the optimisers, by the key that each one's state has in a checkpoint."""
    matrices = _inner_matrices(model) if settings.optimizer == "muon" else []
    taken = set(matrices)
    found: dict[str, Optimizer] = {
        "optimizer": torch.optim.Adam(
            [p for p in model.parameters() if p.requires_grad and p not in taken],
            # Muon's decay is decoupled, and as an L2 term the same number would be far too strong.
            weight_decay=0 if matrices else settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
    }
    if matrices:
        found["muon"] = Muon(matrices, settings.weight_decay)
    for optimizer in found.values():
        # A CUDA graph reads the rate from a tensor. A number would be fixed at its capture.
        optimizer.param_groups[0]["lr"] = torch.zeros((), device=device)
    return found
