"""CUDA graphs of a training step, one for each set of a batch's shapes.

A step is some thousand small kernels, and launching them takes longer than running them. A graph
launches them all at once.
"""

import gc
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from wayword.features.support.devices import leaves, to_device
from wayword.features.support.errors import WaywordError
from wayword.training.engine.task import Arguments

Step = Callable[[Arguments], dict[str, Tensor]]

_MAX_GRAPHS = 512
"""Wayword's own models need 16 at most. Past this, a user's new shapes run without a graph."""


def shapes_of(batch: Arguments) -> Hashable:
    """Return what decides which kernels a step launches: shapes, types and plain values."""
    return tuple(
        (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves(batch)
    )


def _tensors(batch: Arguments) -> list[Tensor]:
    return [leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)]


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: dict[str, Tensor]


class Replayer:
    """Calls ``step``, which must never wait for the GPU, or replays what it launched.

    It does not keep ``step``: in a cycle with its trainer, both would hold the GPU's memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        # Graphs run one at a time and keep nothing between runs, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._met: set[Hashable] = set()
        self.graphs: dict[Hashable, _Captured] = {}

    def __call__(self, step: Step, batch: Arguments) -> dict[str, Tensor]:
        outer = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                losses = self._run(step, batch)
            except torch.OutOfMemoryError as error:
                raise WaywordError(
                    "The GPU ran out of memory. CUDA graphs pad each batch to fixed shapes, so set "
                    "cuda_graphs to false, or lower batch_size."
                ) from error
        outer.wait_stream(self._stream)
        return {name: value.clone() for name, value in losses.items()}

    def _capture(self, step: Step, batch: Arguments) -> _Captured:
        placed, graph = to_device(batch, self._device), torch.cuda.CUDAGraph()
        gc.disable()  # collecting another graph would spoil this capture
        try:
            with torch.cuda.graph(graph, self._pool, self._stream):
                losses = step(placed)
        finally:
            gc.enable()
        return _Captured(graph, _tensors(placed), losses)

    def _run(self, step: Step, batch: Arguments) -> dict[str, Tensor]:
        shapes = shapes_of(batch)
        if shapes not in self.graphs:
            # The first time, libraries choose kernels and optimisers allocate their state.
            # Neither can be captured.
            if shapes not in self._met or len(self.graphs) >= _MAX_GRAPHS:
                self._met.add(shapes)
                return step(to_device(batch, self._device))
            self.graphs[shapes] = self._capture(step, batch)
        captured = self.graphs[shapes]
        for place, tensor in zip(captured.inputs, _tensors(batch), strict=True):
            place.copy_(tensor.pin_memory(), non_blocking=True)
        captured.graph.replay()
        return captured.losses
