"""Taking the steps that do not wait for each other at the same time, in worker processes.

The command goes through the recipe as it always does, but only lists the stale steps that it
comes to. A worker goes the same way as a dry run, and takes the one step that it was given.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from multiprocessing.connection import wait
from typing import NamedTuple

from wayword.features.support.processes import usable_cores, usable_memory
from wayword.features.support.registry import pickled, unpickled
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.run.job import Job
from wayword.workflows.run.journal import EndStep, Journal, ReadyStep
from wayword.workflows.run.models import RecipeModels
from wayword.workflows.run.workers import StepWorker, stopping

LEAST_ITERATIONS = 1_000
"""With fewer than these beside the longest training, workers cost more than they save."""
WORKER_BYTES = 4e9
_OTHERS_WAIT_FOR = "label", "fit"


def _cores() -> int:
    import torch  # whose count heeds OMP_NUM_THREADS, and leaves out hyper-threads

    return min(torch.get_num_threads(), usable_cores())


def default_workers(models: Iterable[ModelSettings]) -> int:
    """Return how many steps to take at once when these models have to train."""
    if usable_cores() == 1 or os.name != "posix" or "WORLD_SIZE" in os.environ:
        return 1
    named = {model.name: model for model in models}.values()
    if sum(sorted(model.iterations for model in named)[:-1]) < LEAST_ITERATIONS:
        return 1
    import torch

    on_cpu = {"cpu"} if torch.cuda.is_available() else {"cpu", "auto"}
    if any(model.device not in on_cpu for model in named):
        return 1
    return max(1, min(_cores(), int(usable_memory() / WORKER_BYTES)))


class _Taken(BaseException):
    """A worker has taken its step, and leaves the rest to the command."""


class _OneStep(Journal):
    step: ReadyStep

    def do(
        self, stage: str, name: str, why: str | None, work: Callable[[], object], makes: str = ""
    ) -> None:
        if why and ReadyStep(stage, name, makes) == self.step:
            work()
            raise _Taken
        super().do(stage, name, why, work)


@lru_cache(maxsize=1)  # so that a trial's references and perturbed splits are made once
def _opened(trial: bytes) -> tuple[RecipeModels, _OneStep]:
    recipe, snapshot, work, data = unpickled(trial)
    journal = _OneStep(dry_run=True)
    return RecipeModels(Job(recipe, snapshot, work, journal, data)), journal


def _take(trial: bytes, section: str, step: ReadyStep) -> None:
    models, journal = _opened(trial)
    journal.step = step
    with closing(models), suppress(_Taken):
        models.run_section(section)


class _StepOffer(NamedTuple):
    models: RecipeModels
    section: str
    step: ReadyStep
    why: str


class _Crew:
    """Up to ``size`` workers, which are started as they are needed and share the cores."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.workers: list[StepWorker] = []
        self.busy: dict[StepWorker, tuple[ReadyStep, EndStep]] = {}
        self._given: set[tuple[RecipeModels, ReadyStep]] = set()

    def begin(self, offers: Iterable[_StepOffer]) -> None:
        """Give free workers the first steps whose results nobody is making."""
        starts = []
        for models, section, step, why in offers:
            is_made = any(step.result == other.result for other, _ in self.busy.values())
            if is_made or len(self.busy) == self._size or (models, step) in self._given:
                continue
            if len(self.busy) == len(self.workers):
                self.workers.append(StepWorker())
            worker, job = next(w for w in self.workers if w not in self.busy), models.job
            self._given.add((models, step))
            self.busy[worker] = step, job.journal.begin(step.stage, step.name, why)
            trial = pickled((job.recipe, job.snapshot, job.work, job.data))
            take = partial(_take, trial, section, step)
            starts.append(partial(worker.start, f"{step.stage} {step.name}", take))
        for place, worker in enumerate(self.busy):
            worker.set_threads(max(1, len(range(place, _cores(), len(self.busy)))))
        for start in starts:
            start()

    def wait(self) -> None:
        """Return when a step has ended, or raise what it raised."""
        while True:
            pipe = wait([worker.pipe for worker in self.busy])[0]
            worker = next(worker for worker in self.busy if worker.pipe is pipe)
            if ended := worker.hear():
                _, end = self.busy.pop(worker)
                end(ended.error)
                if ended.error:
                    raise ended.error
                return

    def close(self) -> None:
        for _, end in self.busy.values():
            end(KeyboardInterrupt())


def _offers(trials: Iterable[RecipeModels]) -> Iterator[_StepOffer]:
    for models in trials:
        for section in _left(models):
            for step, why in models.ready_steps(section).items():
                yield _StepOffer(models, section, step, why)


def _left(models: RecipeModels) -> list[str]:
    # An LLM agent waits for its server and not for a core, and must keep to one budget.
    return [section for section in models.unfinished if section != "agent"]


def work_side_by_side(trials: Sequence[RecipeModels], size: int) -> None:
    """Have up to ``size`` workers take some trials' steps. ``RecipeModels.finish`` does the rest.

    The rest is an LLM agent, and any step that is stale again, as when a user's class was edited.
    """
    for model in (model for models in trials for model in models.job.recipe.models.values()):
        model.pretrained_files(download=True)  # which a dry run would wait for
    with closing(_Crew(size)) as crew, stopping(crew.workers):
        while nearest := [models for models in trials if _left(models)][:size]:
            offers = sorted(_offers(nearest), key=lambda o: o.step.stage not in _OTHERS_WAIT_FOR)
            crew.begin(offers)
            if crew.busy:
                crew.wait()
            elif offers:
                return
        while crew.busy:
            crew.wait()
