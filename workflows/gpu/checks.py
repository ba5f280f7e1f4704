"""What must hold of each model's training on a GPU. A check raises if it does not."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import choose_hardware
from wayword.training.checker.settings import CheckerSettings
from wayword.training.checker.task import CheckerTask
from wayword.training.engine.checkpoints import load_checkpoint, save_checkpoint
from wayword.training.engine.settings import ModelSettings
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.task import Task
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.task import PolicyTask
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.task import SpeakerTask

_SMALL = {"hidden_size": 32, "heads": 4, "batch_size": 8, "precision": "fp32", "alignment_start": 0}
_STILL = dict.fromkeys(("dropout", "feature_dropout", "word_dropout", "eta", "own_walks"), 0)
"""With these, and no mirror, nothing is drawn at random, so that any two paths can be compared."""


def make_trainer(snapshot: Snapshot, settings: ModelSettings, **changes: Any) -> Trainer:
    """Start training a model, with those of the changes that its settings have.

    It takes plain steps, unless the changes ask for ``cuda_graphs``.
    """
    changes = {"cuda_graphs": False} | changes
    known = {key: value for key, value in changes.items() if key in type(settings).model_fields}
    changed: Any = settings.model_copy(update=known)
    hardware = choose_hardware(changed.device, changed.precision)
    task: Task
    if isinstance(changed, SpeakerSettings):
        task = SpeakerTask(snapshot, changed, hardware)
    elif isinstance(changed, CheckerSettings):
        task = CheckerTask(snapshot, changed, hardware)
    else:
        task = PolicyTask(snapshot, changed, [], hardware)
    return Trainer(task, changed, hardware)


def _losses(trainer: Trainer, iterations: int) -> Tensor:
    return torch.stack([trainer.step()["loss"] for _ in range(iterations)])


def _weights(trainer: Trainer) -> Tensor:
    return parameters_to_vector(trainer.model.parameters()).detach().cpu()


def fixed_shapes_change_no_loss(snapshot: Snapshot, settings: ModelSettings) -> None:
    exact = make_trainer(snapshot, settings, **_SMALL, **_STILL, mirror=False)
    padded = make_trainer(snapshot, settings, **_SMALL, **_STILL, mirror=False)
    with forcing_fixed_shapes():
        found = _losses(padded, 3)
    torch.testing.assert_close(found, _losses(exact, 3), rtol=5e-3, atol=0)


def validation_gives_its_metric(snapshot: Snapshot, settings: ModelSettings) -> None:
    trainer = make_trainer(snapshot, settings, **_SMALL | {"precision": "auto"})
    trainer.step()
    scores = trainer.task.validate(trainer.averaged.eval())
    if not any(map(math.isfinite, scores.values())):
        raise AssertionError(f"Validation gave {scores}.")


@contextmanager
def _refusing_waits() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def graphs_train_as_plain_steps_do(snapshot: Snapshot, settings: ModelSettings) -> None:
    """Both pad alike, and so draw the same random numbers. The graphs must never wait."""
    plain = make_trainer(snapshot, settings, **_SMALL, warmup=40)
    replayed = make_trainer(snapshot, settings, **_SMALL, warmup=40, cuda_graphs=True)
    start = _weights(plain)
    with forcing_fixed_shapes():
        expected = _losses(plain, 40)
    first = _losses(replayed, 20)
    # A validation that moved the weights would leave the graphs training their old places.
    replayed.task.validate(replayed.averaged.eval())
    with _refusing_waits():
        second = _losses(replayed, 20)
    if not (replayed.replayer and replayed.replayer.graphs):
        raise AssertionError("No graph was captured.")
    # Sums on a GPU vary in their last digits, which now and then changes a sampled action.
    error = ((torch.cat([first, second]) - expected) / expected).abs().median()
    drift = (_weights(replayed) - _weights(plain)).norm() / (_weights(plain) - start).norm()
    if not (error < 0.01 and drift < 0.3):
        raise AssertionError(f"Losses differ by {error:.1%}, and updates by {drift:.1%}.")


def training_resumes_on_another_device(snapshot: Snapshot, settings: ModelSettings) -> None:
    on_gpu = {"device": settings.device, "cuda_graphs": True}
    on_cpu = {"device": "cpu"}
    for first, second in ((on_gpu, on_cpu), (on_cpu, on_gpu)):
        whole = make_trainer(snapshot, settings, **_SMALL, **_STILL, **first, mirror=False)
        resumed = make_trainer(snapshot, settings, **_SMALL, **_STILL, **second, mirror=False)
        _losses(whole, 4)
        with TemporaryDirectory(prefix="wayword-") as folder:
            save_checkpoint(Path(folder, "last.pt"), whole.task.card, whole.state())
            resumed.restore(load_checkpoint(Path(folder, "last.pt"))[1])
        found = _losses(resumed, 6).cpu()
        torch.testing.assert_close(found, _losses(whole, 6).cpu(), rtol=1e-2, atol=0)


Check = Callable[[Snapshot, ModelSettings], None]

ON_ANY_DEVICE: tuple[Check, ...] = (fixed_shapes_change_no_loss, validation_gives_its_metric)
ON_CUDA: tuple[Check, ...] = (graphs_train_as_plain_steps_do, training_resumes_on_another_device)
