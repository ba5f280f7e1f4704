"""Layers that are shaped for short routes and wide features."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from wayword.features.support.devices import has_bf16

_MASK_OFFSETS = 1 << 15
_HAS_AVX512 = torch.backends.mkldnn.is_available() and get_cpu_capability() == "AVX512"
_LARGE_PRODUCT = 1 << 22
"""Multiplications, below which changing a tensor's layout costs more than it saves."""


def autocasts(device: torch.device) -> bool:
    """Say whether autocast is on for a device. Meta tensors have none."""
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Leave each tensor in the precision that it has."""
    return torch.autocast(device.type, enabled=False) if autocasts(device) else nullcontext()


def dropout_masks(like: Tensor, rows: int, rate: float) -> tuple[Tensor, Tensor]:
    """Return a table of scaled masks as wide as ``like``, and a random choice of ``rows`` of them.

    On a CPU, drawing a number for each of a batch's 30 million view values takes longer than the
    rest of the iteration. These masks are overlapping windows of one short random sequence, drawn
    afresh at each call: within a row, the values are still independent.
    """
    width = like.shape[-1]
    kept = torch.rand(_MASK_OFFSETS + width, device=like.device) >= rate
    table = (kept.to(like.dtype) / (1 - rate)).unfold(0, width, 1)
    return table, torch.randint(_MASK_OFFSETS, (rows,), device=like.device)


class Dropout(nn.Dropout):
    """Dropout that uses :func:`dropout_masks` where that is faster."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu and input.numel() > 2 * _MASK_OFFSETS):
            return super().forward(input)
        table, chosen = dropout_masks(input, input.numel() // input.shape[-1], self.p)
        return input * table.index_select(0, chosen).view(input.shape)


class Linear(nn.Linear):
    """A linear layer that leaves large float32 products to oneDNN when no gradient is wanted.

    torch would call MKL, which is half as fast on AMD's processors with AVX-512.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            torch.is_grad_enabled()
            or not (input.is_cpu and _HAS_AVX512 and input.dtype == torch.float32)
            or input.numel() * self.out_features < _LARGE_PRODUCT
            or autocasts(input.device)
        ):
            return super().forward(input)
        return nn.functional.linear(input.to_mkldnn(), self.weight, self.bias).to_dense()


class Lstm(nn.LSTM):
    """An LSTM that leaves autocast wherever its bf16 kernel is missing or unsafe.

    oneDNN has none for a processor without bf16. On CUDA, torch 2.10 autocasts cuDNN's to fp16,
    whose gradients underflow without loss scaling.
    """

    def forward(self, input: Any, hx: Any = None) -> Any:
        if not autocasts(input.device) or (input.is_cpu and has_bf16(input.device)):
            return super().forward(input, hx)
        with without_autocast(input.device):
            outputs, last = super().forward(input.float(), hx and (hx[0].float(), hx[1].float()))
        return outputs.to(torch.get_autocast_dtype(input.device.type)), last


def read_backwards(lstm: nn.Module, inputs: Tensor, mask: Tensor) -> Tensor:
    """Return a batch-first LSTM's outputs (B, W, H) at each word, read from the last real one.

    ``inputs`` are (B, W, width), and ``mask`` (B, W) is true at real words. Padding is read last.
    """
    place = torch.arange(mask.shape[1], device=mask.device)
    first = len(place) * torch.arange(len(mask), device=mask.device)[:, None]
    rows = (first + torch.where(mask, mask.sum(dim=1, keepdim=True) - 1 - place, place)).flatten()

    def reverse(values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, rows).view(values.shape)

    return reverse(lstm(reverse(inputs))[0])


def lstm_cell(gates: Tensor, cell: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return hidden and cell state from gates (..., 4H) in torch's order. No cell means zeros."""
    enter, forget, value, leave = gates.float().chunk(4, dim=-1)
    update = enter.sigmoid() * value.tanh()
    cell = update if cell is None else torch.addcmul(update, forget.sigmoid(), cell)
    return leave.sigmoid() * cell.tanh(), cell


class RouteLstm(nn.Module):
    """A bidirectional LSTM over the real steps of a batch. It never reads padding.

    ``nn.LSTM`` leaves its fast CPU path on packed input, and computes gradients for the frozen
    features. Here one product projects every step, and the two directions advance together.
    """

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        size = output_size // 2
        self.project = Linear(input_size, 8 * size)
        self.recurrent = nn.Parameter(torch.empty(2, size, 4 * size))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -1 / math.sqrt(size), 1 / math.sqrt(size))

    def forward(self, steps: Tensor, order: Tensor, slot: Tensor) -> Tensor:
        """Map (S, input) to (S, output). ``order`` and ``slot`` are those of a route batch."""
        _, routes, times = order.shape
        direction = torch.arange(2, device=steps.device)
        projected = self.project(steps).view(2 * len(steps), -1)
        reading = (2 * order + direction[:, None, None]).permute(2, 0, 1).flatten()
        inputs = projected.index_select(0, reading).view(times, 2, routes, -1).unbind()
        recurrent = self.recurrent.to(projected.dtype)
        hidden, cell = lstm_cell(inputs[0], None)
        outputs = [hidden.to(projected.dtype)]
        for gates in inputs[1:]:
            hidden, cell = lstm_cell(torch.baddbmm(gates, outputs[-1], recurrent), cell)
            outputs.append(hidden.to(projected.dtype))
        states = torch.stack(outputs, dim=1).flatten(0, 2)
        written = (slot + direction[:, None] * times * routes).T.flatten()
        return states.index_select(0, written).view(len(steps), -1)
