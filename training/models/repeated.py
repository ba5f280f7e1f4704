"""A linear layer for the steps of an episode, whose weight gradient is one product for them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Uses = list[tuple[Tensor, Tensor]]
"""Each call's input (N, in) and the gradient of its output (N, out)."""


class _Share(torch.autograd.Function):
    """Autograd reaches this after every use of its result."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, dtype: torch.dtype, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.to(dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None, None]:
        # Rows of zeros round the shape up, so that its kernel is compiled already.
        spare = -sum(len(given) for given, _ in ctx.uses) % 256
        inputs, gradients = (
            torch.cat([*parts, parts[0].new_zeros((spare, parts[0].shape[1]))])
            for parts in zip(*ctx.uses, strict=True)
        )
        ctx.uses.clear()
        return gradients.T @ inputs, None, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.save_for_backward(inputs, weight)
        return inputs @ weight.T

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None]:
        inputs, weight = ctx.saved_tensors
        ctx.uses.append((inputs, gradients[0]))
        return gradients[0] @ weight if ctx.needs_input_grad[0] else None, None, None


class RepeatedLinear(nn.Linear):
    """A step has few rows, so writing and adding a whole gradient costs more than its product."""

    shared: tuple[Tensor, Uses] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.shared is None:
            return super().forward(input)
        weight, uses = self.shared
        output: Tensor = _Use.apply(input.to(weight.dtype), weight, uses)
        return output if self.bias is None else output + self.bias


@contextmanager
def sharing_gradients(model: nn.Module) -> Iterator[None]:
    """Within this block, the calls of each :class:`RepeatedLinear` make one weight gradient."""
    layers = [layer for layer in model.modules() if isinstance(layer, RepeatedLinear)]
    try:
        for layer in layers:
            kind, uses = layer.weight.device.type, Uses()
            halved = torch.is_autocast_enabled(kind)
            dtype = torch.get_autocast_dtype(kind) if halved else layer.weight.dtype
            layer.shared = _Share.apply(layer.weight, dtype, uses), uses
        yield
    finally:
        for layer in layers:
            layer.shared = None
