"""Progress and signs of life. Workers leave marks in a shared folder, and the driver reads them.

The folder may be on an object store, so each mark is a small record that is replaced whole.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wayword.features.support.files import publish_json, read_record
from wayword.features.support.progress import listener, progress

_TICK_SECONDS = 2.0


def outcome_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.json"


def open_folder(folder: Path) -> None:
    """Tell the workers that the driver is waiting for them here."""
    publish_json(folder / "driver", True)


def is_open(folder: Path) -> bool:
    """False once the driver has cleared the folder, and on a machine that does not share it."""
    return read_record(folder / "driver") is not None


def unfinished(folder: Path) -> list[int]:
    """Return the numbers of the jobs that have begun and have no outcome."""
    return sorted(_numbers(folder, "mark") - _numbers(folder, "json"))


def _numbers(folder: Path, suffix: str) -> set[int]:
    return {int(path.stem) for path in folder.glob(f"*.{suffix}")}


@contextmanager
def _ticking(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def tick() -> None:
        while not stop.wait(_TICK_SECONDS):
            # The next tick tries again. Object stores' clients raise errors of their own kinds.
            with suppress(Exception):
                action()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def marking(folder: Path, number: int) -> Iterator[None]:
    """On a worker, keep saying that a job is alive and how many viewpoints it has done."""
    counts: list[int] = []
    beats = itertools.count()

    def mark() -> None:
        if is_open(folder):
            publish_json(folder / f"{number}.mark", {"done": sum(counts), "beat": next(beats)})

    with suppress(Exception):  # a mark is not worth a failed job
        mark()
    token = listener.set(counts.append)
    try:
        with _ticking(mark):
            yield
    finally:
        listener.reset(token)


class Watch:
    """What the driver knows of the jobs that are running."""

    def __init__(self, folder: Path, viewpoints: Sequence[int], bar: Any) -> None:
        self._folder, self._viewpoints, self._bar = folder, viewpoints, bar
        self._marks: dict[int, Any] = {}
        self._quiet: dict[int, int] = {}
        self._finished: set[int] = set()
        self._idle = 0

    @property
    def silence(self) -> float:
        """Seconds for which the quietest running job's mark has not changed.

        Counted in looks, since machines' clocks differ and a scheduler may suspend them all.
        """
        return max(self._quiet.values(), default=0) * _TICK_SECONDS

    @property
    def idleness(self) -> float:
        """Seconds for which no job has been running."""
        return self._idle * _TICK_SECONDS

    def look(self) -> None:
        marks = {n: read_record(self._folder / f"{n}.mark") for n in unfinished(self._folder)}
        self._quiet = {
            n: self._quiet.get(n, 0) + 1 for n, mark in marks.items() if mark == self._marks.get(n)
        }
        finished = _numbers(self._folder, "json") - marks.keys()
        self._idle = 0 if marks or finished != self._finished else self._idle + 1
        self._marks, self._finished = marks, finished
        if any(self._viewpoints):
            running = sum(mark["done"] for mark in marks.values() if mark)
            self._bar.update(running + sum(self._viewpoints[n] for n in finished) - self._bar.n)
        else:
            self._bar.update(len(finished) - self._bar.n)


@contextmanager
def watching(folder: Path, viewpoints: Sequence[int]) -> Iterator[Watch]:
    """Show the time left, by the viewpoints done, or with no image to look at by the jobs."""
    counted = ("images", sum(viewpoints), "viewpoint")
    with progress(*counted if any(viewpoints) else ("building", len(viewpoints), "job")) as bar:
        watch = Watch(folder, viewpoints, bar)
        with _ticking(watch.look):
            yield watch
