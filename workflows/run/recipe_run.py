"""A whole recipe, from its sources to its scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayword.features.datasets.fgr2r import read_fgr2r
from wayword.features.support.errors import BuildError
from wayword.features.support.locations import locate
from wayword.pipelines.build import BuildReport
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.ablation import ablation_rows
from wayword.workflows.run.evaluation import Scored
from wayword.workflows.run.guard import GuardError
from wayword.workflows.run.job import Job, sections_of
from wayword.workflows.run.journal import Journal, Waiting
from wayword.workflows.run.models import RecipeModels
from wayword.workflows.run.parts import check_subset
from wayword.workflows.run.side_by_side import default_workers, work_side_by_side
from wayword.workflows.run.trials import plan_recipe


@dataclass
class RecipeOutcome:
    build: BuildReport
    scored: list[Scored] = field(default_factory=list)
    ablation: list[dict[str, Any]] = field(default_factory=list)
    estimates: list[dict[str, Any]] = field(default_factory=list)
    """In a dry run, see ``estimate_costs``."""


def raise_failures(report: BuildReport) -> None:
    if report.errors:
        more = [f"{len(report.errors) - 10} more failed."] if len(report.errors) > 10 else []
        lines = "".join(f"\n  {line}" for line in report.errors[:10] + more)
        raise BuildError(f"The build failed, and no snapshot was published.{lines}")


def raise_breaches(scored: Sequence[Scored]) -> None:
    if lines := "".join(f"\n  {sentence}" for one in scored for sentence in one.breaches):
        raise GuardError(f"Results are worse than [guard] allows. They were recorded.{lines}")


class _BuiltRecipe:
    """A recipe whose store has been built, or in a dry run planned. A failed build has no trial."""

    def __init__(
        self, recipe: Recipe, data: Path, work: Path, journal: Journal, beam_options: Sequence[str]
    ) -> None:
        check_subset(recipe, data)
        self._recipe, self._journal = recipe, journal
        self._plan, self._labels = plan_recipe(recipe), None
        if recipe.ablation and recipe.ablation.fgr2r:
            self._labels = locate(recipe.ablation.fgr2r, data)
            read_fgr2r(self._labels, with_ranges=True)  # a fault is found before anything trains
        self._build = steps.build(recipe, data, work, journal.dry_run, beam_options)
        journal.add_build(self._build)
        self._snapshot = self._build.planned if journal.dry_run else self._build.snapshot
        self.trials: list[RecipeModels] = []
        for trial in self._plan:
            if self._snapshot:
                job = Job(trial.recipe, self._snapshot, work, journal, data)
                self.trials.append(RecipeModels(job, trial.sections))
                self.trials[-1].check()
                continue
            for section in trial.sections or sections_of(trial.recipe):
                stage = "fit" if section in trial.recipe.models else "predict"
                name = trial.recipe.section(section).name
                journal.put_off(stage, name, "the build, which may leave it current")

    def finish(self) -> RecipeOutcome:
        scored = [one for models in self.trials for one in models.finish()]
        outcome = RecipeOutcome(self._build, scored)
        if self._recipe.ablation and self._snapshot:
            with suppress(Waiting):
                outcome.ablation = ablation_rows(
                    self._plan, scored, self._snapshot, self._labels, self._journal
                )
        return outcome


def run_recipes(
    recipes: Sequence[tuple[Recipe, Journal]],
    data: Path,
    work: Path,
    beam_options: Sequence[str] = (),
    workers: int | None = None,
) -> list[RecipeOutcome]:
    """Do, or in a dry run list, whatever is not up to date, in up to ``workers`` steps at once."""
    built = [_BuiltRecipe(recipe, data, work, journal, beam_options) for recipe, journal in recipes]
    trials = [models for one in built for models in one.trials]
    if not any(journal.dry_run for _, journal in recipes):
        workers = workers or default_workers(m for models in trials for m in models.untrained())
        if workers > 1:
            work_side_by_side(trials, workers)
    return [one.finish() for one in built]


def run_recipe(recipe: Recipe, data: Path, work: Path, journal: Journal) -> RecipeOutcome:
    return run_recipes([(recipe, journal)], data, work)[0]
