"""The training loop that every model shares: restore, step, log, validate, save."""

import json
import logging
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.locations import files_under, is_remote, upload
from wayword.features.support.progress import progress
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.scale import shown
from wayword.training.engine import distributed
from wayword.training.engine.checkpoints import load_checkpoint, save_checkpoint
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.task import Task
from wayword.training.engine.trainer import Trainer

log = logging.getLogger(__name__)


class RunLog:
    """A run's curves, in ``metrics.jsonl`` and TensorBoard.

    Opens at iteration ``start``, dropping what a killed run logged after its last checkpoint.
    """

    def __init__(self, folder: Path, start: int) -> None:
        # SummaryWriter writes on a thread, whose death on a full disk would block training.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        kept = []
        with suppress(FileNotFoundError, ValueError):  # a kill can leave half a line
            for line in (folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines():
                if json.loads(line)["iteration"] <= start:
                    kept.append(line + "\n")
        # An object cannot be appended to, so it is written here and sent at each checkpoint.
        self._staging = TemporaryDirectory(prefix="wayword-") if is_remote(folder) else None
        self._folder, self._local = folder, Path(self._staging.name) if self._staging else folder
        with publishing(path := self._local / "metrics.jsonl") as temporary:
            temporary.write_text("".join(kept), encoding="utf-8")
        self._lines = path.open("a", encoding="utf-8", buffering=1)
        (self._local / "tensorboard").mkdir(exist_ok=True)
        self._board = EventsWriter(str(self._local / "tensorboard/events"), f".{start}")
        self._event(start + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, iteration: int, **content: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write_event(Event(wall_time=time.time(), step=iteration, **content))
        self._board.flush()

    def write(self, iteration: int, split: str, values: Mapping[str, float]) -> None:
        print(json.dumps({"iteration": iteration, "split": split, **values}), file=self._lines)
        scalars = [{"tag": f"{split}/{name}", "simple_value": v} for name, v in values.items()]
        self._event(iteration, summary={"value": scalars})

    def keep(self) -> None:
        """Make what was logged last as long as the checkpoint that follows."""
        if self._staging:
            for name in files_under(self._local):
                upload(self._local / name, self._folder / name)

    def close(self) -> None:
        self._lines.close()
        self._board.close()
        if self._staging:
            self._staging.cleanup()


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save between iterations, then act."""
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


def _metric_of(name: str) -> str:
    """Return the metric of a validation's value, which may be named ``<metric>/<split>``."""
    return name.partition("/")[0]


def _shown(name: str, value: float) -> str:
    metric = _metric_of(name)
    return (
        f"{name} {shown(metric, value)}" if metric in metric_registry() else f"{name} {value:.3f}"
    )


def _merit(scores: dict[str, float], metric: str) -> float:
    """Return a validation's score such that more is better. One with no value is the worst."""
    score = scores.get(metric, math.nan)
    if math.isnan(score):
        return -math.inf
    known = metric_registry().get(name := _metric_of(metric))
    return -score if known and name in known.lower_is_better else score


def train(task: Task, folder: Path, record: ModelRecord, metric: str) -> None:
    """Train to the last iteration, keeping ``last.pt`` and the ``best.pt`` by ``metric``."""
    task.card = replace(task.card, record=record)
    trainer = Trainer(task, task.settings, task.hardware)
    if (folder / "last.pt").exists():
        trainer.restore(load_checkpoint(folder / "last.pt")[1])
        log.info("Resuming from iteration %d.", trainer.iteration)
    if distributed.rank() == 0:
        _lead(trainer, folder, metric)
    else:
        _assist(trainer)
    distributed.barrier()


def _stop_together(signals: list[int]) -> None:
    """Wait until rank 0 has saved, since torchrun ends every process once one has gone."""
    distributed.barrier()
    signals.append(signal.SIGTERM)  # for a process that was not itself signalled


def _assist(trainer: Trainer) -> None:
    """Train beside rank 0, and stop when any process is told to."""
    with _deferred_signals() as signals:
        while trainer.iteration < trainer.settings.iterations:
            trainer.step()
            if distributed.any_process(bool(signals)):
                return _stop_together(signals)


def _lead(trainer: Trainer, folder: Path, metric: str) -> None:
    """Train, and also log, validate and save."""
    task, settings = trainer.task, trainer.settings
    with (
        _deferred_signals() as signals,
        closing(RunLog(folder, trainer.iteration)) as curves,
        progress(task.card.kind, settings.iterations, initial=trainer.iteration) as bar,
    ):
        # The losses since the last log line. Adding to them never waits for a GPU.
        window: dict[str, list[Tensor]] = defaultdict(list)
        began, stopping = time.monotonic(), False
        while trainer.iteration < settings.iterations and not stopping:
            for name, value in trainer.step().items():
                window[name].append(value)
            bar.update()
            done, stopping = trainer.iteration, distributed.any_process(bool(signals))
            validating = done % settings.validate_every == 0 or done == settings.iterations
            if not (validating or stopping or done % settings.log_every == 0):
                continue
            means = {name: float(sum(values)) / len(values) for name, values in window.items()}
            means["seconds_per_iteration"] = (time.monotonic() - began) / len(window["loss"])
            if not math.isfinite(means["loss"]):
                raise WaywordError(
                    f"The loss is {means['loss']} by iteration {done}. Lower the learning rate."
                )
            curves.write(done, "train", means)
            bar.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
            if validating:
                scores = task.validate(trainer.averaged.eval())
                curves.write(done, settings.select_split, scores)
                report = ", ".join(_shown(name, value) for name, value in scores.items())
                bar.clear()
                split, loss = settings.select_split, means["loss"]
                log.info("Iteration %d: loss %.3f; %s %s", done, loss, split, report)
                if (merit := _merit(scores, metric)) >= trainer.best:
                    trainer.best = merit
                    # NumPy's numbers would not load with weights_only.
                    plain = {name: float(value) for name, value in scores.items()}
                    best = trainer.weights() | {"validation": plain}
                    save_checkpoint(folder / "best.pt", task.card, best)
            if validating or stopping:
                curves.keep()
                save_checkpoint(folder / "last.pt", task.card, trainer.state())
            window, began = defaultdict(list), time.monotonic()
        if stopping:
            _stop_together(signals)
