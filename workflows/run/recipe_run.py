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
from wayword.workflows.run.job import sections_of
from wayword.workflows.run.journal import Journal, Waiting
from wayword.workflows.run.models import run_models
from wayword.workflows.run.parts import check_subset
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


def run_recipe(
    recipe: Recipe, data: Path, work: Path, journal: Journal, beam_options: Sequence[str] = ()
) -> RecipeOutcome:
    """Do, or in a dry run list, whatever is not up to date. A failed build stops the rest."""
    check_subset(recipe, data)
    trials, labels = plan_recipe(recipe), None
    if recipe.ablation and recipe.ablation.fgr2r:
        labels = locate(recipe.ablation.fgr2r, data)
        read_fgr2r(labels, with_ranges=True)  # a fault is found before every speaker has trained
    outcome = RecipeOutcome(steps.build(recipe, data, work, journal.dry_run, beam_options))
    journal.add_build(outcome.build)
    snapshot = outcome.build.planned if journal.dry_run else outcome.build.snapshot
    if snapshot is None:
        for trial in trials:
            for section in trial.sections or sections_of(trial.recipe):
                stage = "fit" if section in trial.recipe.models else "predict"
                name = trial.recipe.section(section).name
                journal.put_off(stage, name, "the build, which may leave it current")
        return outcome
    for trial in trials:
        outcome.scored += run_models(trial.recipe, snapshot, data, work, journal, trial.sections)
    if recipe.ablation:
        with suppress(Waiting):
            outcome.ablation = ablation_rows(trials, outcome.scored, snapshot, labels, journal)
    return outcome
