"""The steps that a command takes, or in a dry run would take, and the record that it leaves."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from wayword.features.support.processes import process_stamp
from wayword.features.support.versions import versions

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport


class Waiting(Exception):
    """What was asked for needs a stale step, which is not taken now. The message names it."""


class ReadyStep(NamedTuple):
    """A stale step that waits for no other."""

    stage: str
    name: str
    makes: str
    """Names its result, where steps of other names may have the same one."""

    @property
    def result(self) -> str:
        return self.makes or f"{self.stage} {self.name}"


EndStep = Callable[[BaseException | None], None]
"""Notes that a step has ended, and what it raised."""


@dataclass
class RecipeStep:
    stage: str
    """``build``, ``fit``, ``label``, ``choose``, ``predict``, ``score`` or ``align``."""
    name: str
    why: str | None = None
    built: int = 0
    reused: int = 0
    failed: int = 0
    stale: int = 0
    seconds: float = 0
    error: str | None = None


def _describe(error: BaseException) -> str:
    return str(error) or type(error).__name__


class Journal:
    def __init__(self, dry_run: bool = False, save: Callable[[], None] = lambda: None) -> None:
        self.dry_run, self._save = dry_run, save
        self.steps: dict[tuple[str, str], RecipeStep] = {}
        self._ready: dict[ReadyStep, str] | None = None

    def add_build(self, report: "BuildReport") -> None:
        for table, counts in report.counts.items():
            errors = (m for m, at in report.failures.items() if at[0].startswith(f"{table}/"))
            self.steps["build", table] = RecipeStep(
                "build",
                table,
                report.why(table) or None,
                **counts,
                seconds=report.seconds.get(table, 0),
                error="\n".join(errors) or None,
            )
        self._save()

    @contextmanager
    def listing(self) -> Iterator[dict[ReadyStep, str]]:
        """Meanwhile take no stale step, and only list each with why it is stale."""
        self._ready = {}
        try:
            yield self._ready
        finally:
            self._ready = None

    def put_off(self, stage: str, name: str, cause: object) -> None:
        if self._ready is None:
            step = RecipeStep(stage, name, f"waits for {cause}", stale=1)
            self.steps.setdefault((stage, name), step)

    def begin(self, stage: str, name: str, why: str) -> EndStep:
        self.steps[stage, name] = step = RecipeStep(stage, name, why, stale=1)
        self._save()
        began = time.monotonic()

        def end(error: BaseException | None) -> None:
            step.seconds = time.monotonic() - began
            if error is None:
                step.stale, step.built = 0, 1
                self._save()
            elif isinstance(error, Exception):
                step.stale, step.failed, step.error = 0, 1, _describe(error)

        return end

    def do(
        self, stage: str, name: str, why: str | None, work: Callable[[], object], makes: str = ""
    ) -> None:
        """Do a step if there is a reason ``why``. A dry run raises :class:`Waiting` instead."""
        if why is None:
            self.steps.setdefault((stage, name), RecipeStep(stage, name, reused=1))
            return
        if self._ready is not None:
            self._ready[ReadyStep(stage, name, makes)] = why
            raise Waiting(f"{stage} {name}")
        if self.dry_run:
            self.steps[stage, name] = RecipeStep(stage, name, why, stale=1)
            raise Waiting(f"{stage} {name}")
        end = self.begin(stage, name, why)
        try:
            work()
        except BaseException as error:
            end(error)
            raise
        end(None)

    def to_json(self) -> list[dict[str, Any]]:
        return [vars(step) for step in self.steps.values()]


@contextmanager
def recording(
    command: str, recipe: str, sets: Sequence[str], data: Path, work: Path, note: str
) -> Iterator[Journal]:
    """Yield a journal that is saved as it goes, so that a killed run leaves a record too."""
    from wayword.features.support.job_log import write_record

    began = time.time()
    record: dict[str, Any] = {
        "record": f"{datetime.fromtimestamp(began, UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}",
        "command": command,
        "recipe": str(Path(recipe).absolute()) if Path(recipe).is_file() else recipe,
        "sets": list(sets),
        "data": str(data.absolute()),
        "note": note,
        "started": int(began * 1e6),
        "status": "running",
        "error": None,
        "host": socket.gethostname(),
        "versions": versions(),
    }

    def save() -> None:
        now = {"seconds": time.time() - began, "process": process_stamp()}
        write_record(work / "scores", record | now | {"stages": journal.to_json()})

    journal = Journal(save=save)
    save()
    try:
        yield journal
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        record.update(status="stopped" if stopped else "failed", error=_describe(error))
        with suppress(Exception):  # a full disk must not hide the error that it caused
            save()
        raise
    record["status"] = "done"
    save()
