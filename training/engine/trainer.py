"""One iteration of training, the state that it changes, and its replay as a CUDA graph."""

import copy
import gc
import math
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wayword.features.support.devices import Hardware, leaves, to_device
from wayword.features.support.errors import WaywordError
from wayword.training.engine import distributed
from wayword.training.engine.losses import Mean, values
from wayword.training.engine.optimizers import make_optimizers, set_learning_rates
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.task import Arguments, Task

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

    A step is some thousand small kernels, and launching them takes longer than running them. A CUDA
    graph launches them all at once, and there is one for each set of a batch's shapes. This does
    not keep ``step``: in a cycle with its trainer, both would hold the GPU's memory.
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


class _Objective(nn.Module):
    """A task's losses as one call, so that the wrapper sees it however it uses the model."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model = task.model
        self.losses = task.losses

    def forward(self, *batch: Any) -> dict[str, Tensor]:
        losses = self.losses(*batch)
        if isinstance(loss := losses["loss"], Mean):
            return values({**losses, "loss": loss.share()})
        return values(losses)


class Trainer:
    """A task's model with its optimisers, its EMA of the weights and its count of iterations."""

    def __init__(self, task: Task, settings: LoopSettings, hardware: Hardware) -> None:
        self.task = task
        self.settings = settings
        self.hardware = hardware
        self.model = task.model
        self.averaged = copy.deepcopy(self.model) if settings.average else self.model
        self.optimizers = make_optimizers(self.model, settings, hardware.device)
        self.iteration = 0
        self.best = -math.inf
        """The best checkpoint's score, negated if lower is better."""

        self._objective: nn.Module = _Objective(task)
        if distributed.world_size() > 1:
            # Pretraining, or a user's model, may leave some parameters out.
            self._objective = DistributedDataParallel(self._objective, find_unused_parameters=True)
        self.replayer = None
        if settings.asks_for_graphs(hardware.device.type, task.replayable):
            if not task.replayable:
                raise WaywordError(
                    f"cuda_graphs cannot replay this training of {settings.name}, whose "
                    "iterations wait for the GPU. Set cuda_graphs to false."
                )
            settings.check_device(hardware.device.type)
            self.replayer = Replayer(hardware.device)

    def update(self, *passes: Arguments) -> dict[str, Tensor]:
        """Learn from the parts of a batch, on the device. This is all that a CUDA graph holds."""
        self.model.zero_grad()
        means: dict[str, Tensor] = {}
        for batch in passes:
            with self.hardware.autocast():
                losses: dict[str, Tensor] = self._objective(*batch)
            (losses["loss"] / len(passes)).backward()
            for name, value in losses.items():
                means[name] = means.get(name, 0) + value.detach() / len(passes)
        if self.settings.clip:
            for part in self.task.parts:
                nn.utils.clip_grad_norm_(part.parameters(), self.settings.clip)
        for optimizer in self.optimizers.values():
            optimizer.step()
        return means

    def _seed(self) -> None:
        """Seed an iteration, so that a resumed run draws what the first would have drawn."""
        seed = 1_000_003 * (self.settings.seed + 1009 * distributed.rank()) + self.iteration + 1
        torch.default_generator.manual_seed(seed)
        if self.hardware.device.type == "cuda":
            with torch.cuda.device(self.hardware.device):
                torch.cuda.manual_seed(seed)

    @torch.no_grad()
    def _update_average(self) -> None:
        # Early on, a shorter memory keeps the random start out of the average.
        decay = min(self.settings.average, self.iteration / (self.iteration + 9))
        averages = list[Tensor](self.averaged.parameters())
        torch._foreach_lerp_(averages, list[Tensor](self.model.parameters()), 1 - decay)
        for kept, live in zip(self.averaged.buffers(), self.model.buffers(), strict=True):
            kept.copy_(live)

    def step(self) -> dict[str, Tensor]:
        """Train for one iteration, and return its losses without waiting for them."""
        self._seed()
        self.model.train()
        for optimizer in self.optimizers.values():
            set_learning_rates(optimizer, self.settings, self.iteration)
        with forcing_fixed_shapes() if self.replayer else nullcontext():
            passes = []
            for number in range(self.settings.accumulate):
                with distributed.in_pass(number, self.settings.accumulate):
                    passes.append(self.task.batch(self.iteration))
            if self.replayer:
                losses = self.replayer(self.update, passes[0])
            else:
                losses = self.update(*to_device(tuple(passes), self.hardware.device))
        self.iteration += 1
        if self.settings.average:
            self._update_average()
        return losses

    def weights(self) -> dict[str, Any]:
        return {"iteration": self.iteration, "model": self.averaged.state_dict()}

    def state(self) -> dict[str, Any]:
        moments = {key: optimizer.state_dict() for key, optimizer in self.optimizers.items()}
        return self.weights() | moments | {"live_model": self.model.state_dict(), "best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.averaged.load_state_dict(state["model"])
        self.model.load_state_dict(state["live_model"])
        for key, optimizer in self.optimizers.items():
            # Only the moments: the saved options may be those of another device.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state[key]["state"]})
        self.iteration = state["iteration"]
        self.best = state["best"]
