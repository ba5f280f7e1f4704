"""One iteration of training, and the state that it changes."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from wayword.features.devices import Hardware
from wayword.training.checkpoint import ModelCard
from wayword.training.replay import Batch, Losses, Replayer, batch_to
from wayword.training.settings import LoopSettings


class Task(Protocol):
    """A model with its data."""

    replayable: bool
    """Whether ``losses`` launches the same kernels for all batches of a shape, and never waits."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def card(self) -> ModelCard: ...

    @property
    def parts(self) -> Sequence[nn.Module]:
        """Those whose gradients are clipped separately."""

    def batch(self, iteration: int) -> Batch:
        """Return the arguments of ``losses`` for an iteration counted from 0."""

    def losses(self, *batch: Any, **_: Any) -> Losses:
        """Return ``loss``, and other values to log."""

    def validate(self, model: Any) -> dict[str, float]:
        """Return metrics on the split that chooses the checkpoint."""


def learning_rate(settings: LoopSettings, iteration: int) -> float:
    rate = settings.learning_rate * min(1, (iteration + 1) / (settings.warmup + 1))
    if settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * iteration / settings.iterations)) / 2
    return rate


class Trainer:
    def __init__(self, task: Task, settings: LoopSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model, device = task.model, hardware.device
        self.averaged = copy.deepcopy(self.model) if settings.average else self.model
        replays = task.replayable and settings.cuda_graphs and device.type == "cuda"
        self.replayer = Replayer(self._update, device) if replays else None
        self.optimizer = torch.optim.Adam(
            [p for p in self.model.parameters() if p.requires_grad],
            # A graph reads the rate from a tensor. A number would be fixed at its capture.
            lr=torch.zeros((), device=device) if replays else 0.0,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=replays,
        )
        self.iteration = 0
        self.best = -math.inf

    def _update(self, batch: Batch) -> Losses:
        with self.hardware.autocast():
            losses = self.task.losses(*batch)
        self.optimizer.zero_grad()
        losses["loss"].backward()
        if self.settings.clip:
            for part in self.task.parts:
                nn.utils.clip_grad_norm_(part.parameters(), self.settings.clip, foreach=True)
        self.optimizer.step()
        return {name: value.detach() for name, value in losses.items()}

    def step(self) -> Losses:
        settings, group = self.settings, self.optimizer.param_groups[0]
        # Seeding each iteration lets a resumed run draw what the first would have drawn.
        torch.manual_seed(1_000_003 * settings.seed + self.iteration + 1)
        self.model.train()
        batch, rate = self.task.batch(self.iteration), learning_rate(settings, self.iteration)
        if self.replayer:
            group["lr"].fill_(rate)
            losses = self.replayer(batch)
        else:
            group["lr"] = rate
            losses = self._update(batch_to(batch, self.hardware.device))
        self.iteration += 1
        if settings.average:
            # Early on, a shorter memory keeps the random start out of the average.
            decay = min(settings.average, self.iteration / (self.iteration + 9))
            with torch.no_grad():
                torch._foreach_lerp_(
                    list[Tensor](self.averaged.parameters()),
                    list[Tensor](self.model.parameters()),
                    1 - decay,
                )
        return losses

    def weights(self) -> dict[str, Any]:
        return {"iteration": self.iteration, "model": self.averaged.state_dict()}

    def state(self) -> dict[str, Any]:
        live = {"live_model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return self.weights() | live | {"best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.averaged.load_state_dict(state["model"])
        self.model.load_state_dict(state["live_model"])
        # Only the moments: the saved options may be those of another device.
        moments = {"state": state["optimizer"]["state"]}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | moments)
        self.iteration, self.best = state["iteration"], state["best"]
