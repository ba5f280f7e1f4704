"""The training loop that every model shares: restore, step, validate, save."""

import copy
import logging
import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from wayword.features.devices import Hardware
from wayword.features.errors import WaywordError
from wayword.features.progress import progress
from wayword.training.checkpoint import ModelCard, load_checkpoint, save_checkpoint
from wayword.training.logs import RunLog
from wayword.training.settings import LoopSettings

log = logging.getLogger(__name__)


class Task(Protocol):
    """A model with its data."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def card(self) -> ModelCard: ...

    @property
    def parts(self) -> Sequence[nn.Module]:
        """Those whose gradients are clipped separately."""

    def losses(self, iteration: int) -> dict[str, Tensor]:
        """Return ``loss``, and other values to log, for an iteration counted from 0."""

    def validate(self, model: Any) -> dict[str, float]:
        """Return metrics on the split that chooses the checkpoint."""


def learning_rate(settings: LoopSettings, iteration: int) -> float:
    rate = settings.learning_rate * min(1, (iteration + 1) / (settings.warmup + 1))
    if settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * iteration / settings.iterations)) / 2
    return rate


class Trainer:
    """The state that one iteration changes."""

    def __init__(self, task: Task, settings: LoopSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model = task.model
        self.averaged = copy.deepcopy(self.model) if settings.average else self.model
        trained = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.Adam(trained, weight_decay=settings.weight_decay, fused=True)
        self.iteration = 0
        self.best = -math.inf

    def step(self) -> dict[str, Tensor]:
        settings = self.settings
        # Seeding each iteration lets a resumed run draw what the first would have drawn.
        torch.manual_seed(1_000_003 * settings.seed + self.iteration + 1)
        self.optimizer.param_groups[0]["lr"] = learning_rate(settings, self.iteration)
        self.model.train()
        with self.hardware.autocast():
            losses = self.task.losses(self.iteration)
        self.optimizer.zero_grad()
        losses["loss"].backward()
        if settings.clip:
            for part in self.task.parts:
                nn.utils.clip_grad_norm_(part.parameters(), settings.clip, foreach=True)
        self.optimizer.step()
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
        return {name: value.detach() for name, value in losses.items()}

    def weights(self) -> dict[str, Any]:
        return {"iteration": self.iteration, "model": self.averaged.state_dict()}

    def state(self) -> dict[str, Any]:
        live = {"live_model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return self.weights() | live | {"best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.averaged.load_state_dict(state["model"])
        self.model.load_state_dict(state["live_model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.iteration, self.best = state["iteration"], state["best"]


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save between iterations, then obey them."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt


class _Window:
    """Means of the losses since the last log line. Adding to it never waits for a GPU."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: Counter[str] = Counter()
        self.began = time.monotonic()

    def add(self, losses: dict[str, Tensor]) -> None:
        self.sums |= {name: self.sums.get(name, 0) + value for name, value in losses.items()}
        self.counts.update(losses.keys())

    def means(self) -> dict[str, float]:
        means = {name: total.item() / self.counts[name] for name, total in self.sums.items()}
        return means | {
            "seconds_per_iteration": (time.monotonic() - self.began) / self.counts["loss"]
        }


def train(
    task: Task, settings: LoopSettings, hardware: Hardware, folder: Path, metric: str
) -> None:
    """Train to the last iteration, keeping ``last.pt`` and the ``best.pt`` by ``metric``."""
    trainer = Trainer(task, settings, hardware)
    if (folder / "last.pt").exists():
        trainer.restore(load_checkpoint(folder / "last.pt")[1])
        log.info("Resuming from iteration %d.", trainer.iteration)
    with (
        _deferred_signals() as signals,
        closing(RunLog(folder, trainer.iteration)) as curves,
        progress(task.card.kind, settings.iterations, initial=trainer.iteration) as bar,
    ):
        window = _Window()
        stopping = False
        while trainer.iteration < settings.iterations and not stopping:
            window.add(trainer.step())
            bar.update()
            done, stopping = trainer.iteration, bool(signals)
            validating = done % settings.validate_every == 0 or done == settings.iterations
            if not (validating or stopping or done % settings.log_every == 0):
                continue
            means = window.means()
            if not math.isfinite(means["loss"]):
                raise WaywordError(
                    f"The loss is {means['loss']} by iteration {done}. Lower the learning rate."
                )
            curves.write(done, "train", means)
            bar.set_postfix(loss=f"{means['loss']:.3f}")
            if validating:
                scores = task.validate(trainer.averaged.eval())
                curves.write(done, settings.select_split, scores)
                report = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
                bar.clear()
                log.info(
                    "Iteration %d: loss %.3f; %s %s",
                    done,
                    means["loss"],
                    settings.select_split,
                    report,
                )
                if scores[metric] >= trainer.best:
                    trainer.best = scores[metric]
                    save_checkpoint(folder / "best.pt", task.card, trainer.weights())
            if validating or stopping:
                save_checkpoint(folder / "last.pt", task.card, trainer.state())
            window = _Window()
