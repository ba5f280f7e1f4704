"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import product
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.guard import check_guard, hold_to_guard
from wayword.workflows.run.job import Job, Predictor, sections_of
from wayword.workflows.run.journal import Journal, Waiting


def _foresee(job: Job, evaluation: Evaluation, predictors: Sequence[Predictor]) -> None:
    """Refuse, before anything trains, whatever is known to fail afterwards."""
    steps.check_devices(job, job.recipe.models.values())
    for model_type in job.model_types():
        model_type.check_tools()
    for gives in dict.fromkeys(predictor.gives for predictor in predictors):
        evaluation.check(gives)


def _run_section(
    job: Job, evaluation: Evaluation, section: str, predictors: Sequence[Predictor]
) -> list[Scored]:
    """Predict and score a section's runs, and publish its model if they pass the guard."""
    scored, own = [], [predictor for predictor in predictors if predictor.section == section]
    for predictor, split in product(own, job.recipe.evaluate.splits):
        try:
            predicted = predictor.predict(split)  # which first trains whatever is stale
            scored.append(evaluation.score(predictor, split, predicted))
        except Waiting as cause:
            job.journal.put_off("score", f"{predictor.name} {split}", cause)
    passed = True
    if job.recipe.guard and not job.journal.dry_run:
        scored, passed = hold_to_guard(job.recipe.guard, section, scored, job.work / "scores")
    if model := job.recipe.models.get(section):
        with suppress(Waiting):
            job.fit(model)
            job.publish(model, passed, **job.model_type_of(model).as_scored(model))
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
    predictors = [predictor for kind in job.model_types() for predictor in kind.predictors()]
    if recipe.guard:
        check_guard(recipe.guard, predictors, recipe.evaluate.splits)
    scored = []
    with closing(Evaluation(job)) as evaluation:
        job.before_training = cache(partial(_foresee, job, evaluation, predictors))
        for section in sections_of(recipe):
            if sections is None or section in sections:
                scored += _run_section(job, evaluation, section, predictors)
    return scored
