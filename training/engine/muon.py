"""Muon (Jordan et al. 2024): momentum whose singular values are all brought close to 1.

``torch.optim.Muon`` always computes in bf16, which a processor without it emulates at a tenth of
the speed. This one uses float32 there, and keeps the same state.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wayword.features.support.devices import has_bf16

_MOMENTUM = 0.95
_STEPS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
"""The published coefficients of the polynomial that each step applies to the singular values."""


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values from about 0.7 to 1.2."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_STEPS):
        square = matrix @ matrix.T
        higher = torch.addmm(square, square, square, beta=_CUBIC, alpha=_QUINTIC)
        matrix = torch.addmm(matrix, higher, matrix, beta=_LINEAR)
    return matrix


class Muon(Optimizer):
    """Its updates are scaled to be as large as Adam's, so the two can share one learning rate."""

    def __init__(self, matrices: Sequence[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if has_bf16(matrices[0].device) else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)
            average = state["momentum_buffer"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = orthogonalise(weight.grad.lerp(average, _MOMENTUM).to(self._dtype))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(direction, alpha=-0.2 * max(weight.shape) ** 0.5 * group["lr"])
