"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.engine.runs import publish_newest
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.guard import check_guard
from wayword.workflows.run.job import Job, Predictor, sections_of
from wayword.workflows.run.journal import Journal, Waiting


def _foresee(job: Job, evaluation: Evaluation, predictors: Sequence[Predictor]) -> None:
    """Refuse, before anything trains, whatever is known to fail afterwards."""
    steps.check_devices(job, job.recipe.models.values())
    for family in job.families():
        family.check_tools()
    for gives in dict.fromkeys(predictor.gives for predictor in predictors):
        evaluation.check(gives)


def _run_section(
    job: Job, evaluation: Evaluation, section: str, predictors: Sequence[Predictor]
) -> list[Scored]:
    """Score a section's runs, and make its model the newest of its name if they pass the guard."""
    scored = []
    for predictor in (predictor for predictor in predictors if predictor.section == section):
        for split in job.recipe.evaluate.splits:
            try:
                scored.append(evaluation.score(predictor, split))
            except Waiting as cause:
                job.journal.put_off("score", f"{predictor.name} {split}", cause)
    if model := job.recipe.models.get(section):
        with suppress(Waiting):
            checkpoint = job.fit(model).checkpoint
            if not job.journal.dry_run and not any(one.breaches for one in scored):
                publish_newest(job.runs, model.name, checkpoint)
    return scored


def run_models(
    recipe: Recipe,
    snapshot: Snapshot,
    data: Path,
    work: Path,
    journal: Journal | None = None,
    sections: Collection[str] | None = None,
) -> list[Scored]:
    """Bring the runs of some sections, by default all, up to date, recording each as it comes."""
    job = Job(recipe, snapshot, work, journal or Journal(), data)
    steps.refuse_leaks(job)
    predictors = [predictor for family in job.families() for predictor in family.predictors()]
    if recipe.guard:
        check_guard(recipe.guard, predictors)
    scored = []
    with closing(Evaluation(job)) as evaluation:
        job.before_training = cache(partial(_foresee, job, evaluation, predictors))
        for section in sections_of(recipe):
            if sections is None or section in sections:
                scored += _run_section(job, evaluation, section, predictors)
    return scored
