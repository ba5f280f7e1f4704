"""CUDA graphs of a training step, one for each shape of batch.

A step of the speaker is some thousand small kernels, and launching them takes longer than running
them. A graph launches them all at once.
"""

from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from wayword.features.support.devices import to_device

Batch = tuple[Any, ...]
"""Dataclasses of tensors on the host, and plain values that the step branches on."""
Losses = dict[str, Tensor]

# Rounding makes far fewer shapes than this. Past it, a new one runs without a graph.
_MAX_GRAPHS = 512


def _tensors(batch: Batch) -> list[Tensor]:
    return [tensor for part in batch if is_dataclass(part) for tensor in vars(part).values()]


def batch_to(batch: Batch, device: torch.device) -> Batch:
    return tuple(to_device(part, device) if is_dataclass(part) else part for part in batch)


class Replayer:
    """Calls ``step``, which must never wait for the GPU, or replays what it launched."""

    def __init__(self, step: Callable[[Batch], Losses], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        # Graphs run one at a time and keep nothing between runs, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._met: set[Hashable] = set()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Losses]] = {}

    def __call__(self, batch: Batch) -> Losses:
        outer = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            losses = self._run(batch)
        outer.wait_stream(self._stream)
        return {name: value.clone() for name, value in losses.items()}

    def _run(self, batch: Batch) -> Losses:
        given = _tensors(batch)
        key = *(t.shape for t in given), *(part for part in batch if not is_dataclass(part))
        if key not in self.graphs:
            placed = batch_to(batch, self._device)
            # The first time, libraries choose kernels and Adam allocates: neither can be captured.
            if key not in self._met or len(self.graphs) >= _MAX_GRAPHS:
                self._met.add(key)
                return self._step(placed)
            # torch.cuda.graph would do this, but first waits for the GPU and collects garbage.
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._pool)
            try:
                losses = self._step(placed)
            finally:
                graph.capture_end()
            self.graphs[key] = graph, _tensors(placed), losses
        graph, inputs, losses = self.graphs[key]
        for place, tensor in zip(inputs, given, strict=True):
            place.copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()
        return losses
