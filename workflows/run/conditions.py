"""Scoring a job's models under further conditions: on other benchmarks, and perturbed."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wayword.features.holdout import ASIDE
from wayword.features.perturbations.interface import (
    BasePerturbation,
    GraphPerturbation,
    UnfitError,
    ViewPerturbation,
    perturbation_named,
)
from wayword.features.store.perturbed import perturbed, with_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import file_digest
from wayword.features.support.locations import locate
from wayword.scoring.benchmarks.navigation import Navigation
from wayword.scoring.metrics.interface import Kind, metric_names
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.benchmarks import BenchmarkSplit, Folders, benchmark_splits
from wayword.workflows.run.condition_job import ConditionJob
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.job import Job, Predictor
from wayword.workflows.run.journal import Waiting

log = logging.getLogger(__name__)

Predictors = Callable[[Job], Iterable[Predictor]]
"""Gives the same runs, as they would predict in any job."""


def named_splits(recipe: Recipe, data: Path) -> list[BenchmarkSplit]:
    """Find the splits of ``evaluate.on``, apart from any that the recipe scores as its own."""
    captions = recipe.captions.folder if recipe.captions else "captions"
    folders = Folders(data, locate(recipe.graphs.folder, data), locate(captions, data))
    found = benchmark_splits(recipe.evaluate.on, recipe.evaluate.splits, folders)
    if not recipe.splits:  # Otherwise the benchmark and the rule are those of the recipe's own.
        return [replace(other, benchmark=recipe.evaluate.benchmark) for other in found]
    files = recipe.episodes.items() if found else ()
    own = {(s, file_digest(locate(f, data))) for s, f in files if s in recipe.evaluate.splits}
    return [other for other in found if (other.split, file_digest(other.file)) not in own]


def _on_benchmark(job: Job, other: BenchmarkSplit) -> ConditionJob:
    """Return a job whose one split is a benchmark's, to be scored by its own rule and files."""
    recipe, snapshot, objects = job.recipe, job.snapshot, other.objects
    scans = set(snapshot.table("graphs"))
    if not recipe.graphs.scans and (lost := {e.scan for e in other.episodes} - scans):
        raise WaywordError(f"{other.file} lies in {listing(sorted(lost))}, which have no graphs.")
    # As in a build, graphs.scans and holdout.aside cut every split.
    scans -= snapshot.scans_of(ASIDE) if recipe.holdout.aside else set()
    if not (episodes := [episode for episode in other.episodes if episode.scan in scans]):
        raise WaywordError(f"No path of {other.file} is in graphs.scans. Add one of its scans.")
    meta = other.meta | {"left_out": len(other.episodes) - len(episodes)}
    named = metric_names(recipe.evaluate.metrics) if recipe.evaluate.metrics else ()
    offered = tuple(n for n in named if n in other.rules.names or n not in Navigation.names)
    evaluate = {
        "benchmark": other.benchmark,
        "rule": None if recipe.splits else recipe.evaluate.rule,
        "object_positions": None,
        "splits": (other.split,),
        "metrics": offered or None,
        "objects": objects and str(objects),
    }
    changes = {
        "episodes": recipe.episodes | {other.split: str(other.file)},
        "evaluate": recipe.evaluate.model_copy(update=evaluate),
    }
    return ConditionJob.of(
        job,
        recipe=recipe.model_copy(update=changes),
        snapshot=with_split(snapshot, other.split, episodes, meta),
    )


class Condition(NamedTuple):
    """One split of one benchmark, plain or perturbed."""

    evaluation: Evaluation
    split: str
    perturbation: BasePerturbation | None
    job: Job
    """In which it is predicted."""


def _condition(
    evaluation: Evaluation, split: str, perturbation: BasePerturbation | None
) -> Condition:
    job = evaluation.job
    if isinstance(perturbation, GraphPerturbation):
        evaluation.scorer(split, "routes").perturbed(perturbation)  # which its benchmark may refuse
    # A trace takes a second walk, and its teacher knows nothing of blocked edges.
    untraced = job.recipe.evaluate.model_copy(update={"traces": False})
    predicting = ConditionJob.of(
        job,
        whole=job,
        recipe=job.recipe.model_copy(update={"evaluate": untraced}),
        snapshot=perturbed(job.snapshot, split, perturbation, job.items(split)),
        label=evaluation.label(split, perturbation),
    )
    return Condition(evaluation, split, perturbation, predicting)


class Conditions:
    """What ``evaluate.on`` and ``evaluate.perturb`` add to a job's own evaluation."""

    def __init__(self, own: Evaluation, splits: Sequence[BenchmarkSplit] | None = None) -> None:
        """``splits`` are those of :func:`named_splits`, if they have been found already."""
        self._own, self._job, self._splits = own, own.job, splits
        self._settings = own.job.recipe.evaluate
        self._named = [
            perturbation_named(name).kind
            for name in self._settings.perturb
            if name.lower() != "all"
        ]
        self.of = cache(lambda gives: list(self._conditions(gives)))
        """Lists the further conditions of routes or of instructions, each plain one first."""

    @cached_property
    def _others(self) -> list[Evaluation]:
        job, splits = self._job, self._splits
        if splits is None:
            splits = named_splits(job.recipe, job.data or Path("data"))
        return [Evaluation(_on_benchmark(job, s), s.name, self._own.scores) for s in splits]

    def _conditions(self, gives: Kind) -> Iterator[Condition]:
        # A speaker has no instruction, and its route is given.
        named = self._settings.perturbations
        fitting = [p for p in named if gives == "routes" or isinstance(p, ViewPerturbation)]
        tests = [(self._own, s) for s in self._settings.splits if s in self._job.recipe.splits]
        tests += [(other, other.job.recipe.evaluate.splits[0]) for other in self._others]
        for evaluation, split in tests:
            if evaluation is not self._own:
                yield _condition(evaluation, split, None)
            for perturbation in fitting:
                try:
                    yield _condition(evaluation, split, perturbation)
                except UnfitError as error:
                    if perturbation.kind in self._named:
                        raise UnfitError(
                            f"{evaluation.label(split)}: {error} Leave it out."
                        ) from None
                    log.warning("%s is left out. %s", evaluation.label(split, perturbation), error)

    def refuse(self, kinds: Collection[Kind]) -> None:
        """Refuse a perturbation that no run can take, and training on what a benchmark tests."""
        taken = {c.perturbation.kind for g in kinds for c in self.of(g) if c.perturbation}
        if unused := [name for name in self._named if name not in taken]:
            raise WaywordError(f"Only a follower can be scored under {listing(unused)}.")
        job, holdout = self._job, self._job.recipe.holdout
        for other in self._others if job.recipe.models else ():
            (split,) = other.job.recipe.evaluate.splits
            name, episodes = other.label(split), other.job.snapshot.held[split]
            # What holds of the recipe's own split holds of its namesake.
            declared = {"seen": (*holdout.seen, "val_seen"), "splits": holdout.splits}
            declared["trained"] = (*holdout.trained, holdout.train)
            also = {k: (*getattr(holdout, k), name) for k, own in declared.items() if split in own}
            scored = self._settings.model_copy(update={"splits": (*self._settings.splits, name)})
            changes = {"holdout": holdout.model_copy(update=also), "evaluate": scored}
            snapshot = with_split(job.snapshot, name, episodes, {})
            recipe = job.recipe.model_copy(update=changes)
            steps.refuse_leaks(ConditionJob.of(job, recipe=recipe, snapshot=snapshot))

    def check(self, kinds: Collection[Kind]) -> None:
        """Refuse now what scoring such predictions would refuse."""
        for other, gives in product(self._others, kinds):
            with closing(other):
                other.check(gives)

    def score(
        self, predictor: Predictor, runs: Predictors, own: Sequence[Scored] = ()
    ) -> list[Scored]:
        """Predict and score a run under each condition, apart from those that have to wait.

        ``own`` are the results on the recipe's own splits, which the perturbed are paired with.
        """
        plain = {one.split: one.result for one in own if one.run == predictor.name}
        found = []
        for evaluation, split, perturbation, job in self.of(predictor.gives):
            label, paired = (
                evaluation.label(split, perturbation),
                plain.get(evaluation.label(split)),
            )
            try:
                there = next(run for run in runs(job) if run.name == predictor.name)
                predicted = there.predict(split)
                if perturbation and not paired:
                    raise Waiting(f"score {predictor.name} {evaluation.label(split)}")
                found.append(one := evaluation.score(there, split, predicted, perturbation, paired))
                plain[label] = one.result
            except Waiting as cause:
                job.journal.put_off("score", f"{predictor.name} {label}", cause)
        for other in self._others:
            other.close()
        return found
