"""One iteration of training, and the state that it changes."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wayword.features.support.devices import Hardware
from wayword.training.engine import distributed
from wayword.training.engine.checkpoints import ModelCard
from wayword.training.engine.losses import Losses, Mean, values
from wayword.training.engine.optimizers import learning_rate, make_optimizers
from wayword.training.engine.replay import Batch, Replayer, batch_to
from wayword.training.engine.settings import LoopSettings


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


class _Objective(nn.Module):
    """A task's losses as one call, so that the wrapper sees it however it uses the model."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.losses = task.model, task.losses

    def forward(self, *batch: Any) -> dict[str, Tensor]:
        losses = self.losses(*batch)
        if isinstance(loss := losses["loss"], Mean):
            return values({**losses, "loss": loss.share()})
        return values(losses)


class Trainer:
    def __init__(self, task: Task, settings: LoopSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model, device = task.model, hardware.device
        self.averaged = copy.deepcopy(self.model) if settings.average else self.model
        replays = task.replayable and settings.cuda_graphs and device.type == "cuda"
        self._objective: nn.Module = _Objective(task)
        if distributed.world_size() > 1:
            # Pretraining, or a user's model, may leave some parameters out.
            self._objective = DistributedDataParallel(self._objective, find_unused_parameters=True)
            replays = False
        self.replayer = Replayer(self._update, device) if replays else None
        self.optimizers = make_optimizers(self.model, settings, device, replays)
        self.iteration = 0
        self.best = -math.inf

    def _update(self, batch: Batch) -> dict[str, Tensor]:
        with self.hardware.autocast():
            losses: dict[str, Tensor] = self._objective(*batch)
        self.model.zero_grad()
        losses["loss"].backward()
        if self.settings.clip:
            for part in self.task.parts:
                nn.utils.clip_grad_norm_(part.parameters(), self.settings.clip, foreach=True)
        for optimizer in self.optimizers.values():
            optimizer.step()
        return {name: value.detach() for name, value in losses.items()}

    def step(self) -> dict[str, Tensor]:
        settings = self.settings
        # Seeding each iteration lets a resumed run draw what the first would have drawn.
        torch.manual_seed(
            1_000_003 * (settings.seed + 1009 * distributed.rank()) + self.iteration + 1
        )
        self.model.train()
        batch, rate = self.task.batch(self.iteration), learning_rate(settings, self.iteration)
        if self.replayer:
            self.optimizers["optimizer"].param_groups[0]["lr"].fill_(rate)
            losses = self.replayer(batch)
        else:
            for optimizer in self.optimizers.values():
                optimizer.param_groups[0]["lr"] = rate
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
        moments = {key: optimizer.state_dict() for key, optimizer in self.optimizers.items()}
        return self.weights() | moments | {"live_model": self.model.state_dict(), "best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.averaged.load_state_dict(state["model"])
        self.model.load_state_dict(state["live_model"])
        for key, optimizer in self.optimizers.items():
            # Only the moments: the saved options may be those of another device.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state[key]["state"]})
        self.iteration, self.best = state["iteration"], state["best"]
