"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

from collections.abc import Collection, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.families.interface import Job, Predictor
from wayword.workflows.run.journal import Journal, Waiting


def _foresee(job: Job, evaluation: Evaluation, predictors: Sequence[Predictor]) -> None:
    """Refuse, before anything trains, whatever is known to fail afterwards."""
    steps.check_devices(job, job.recipe.models.values())
    for family in job.families():
        family.check_tools()
    for gives in dict.fromkeys(predictor.gives for predictor in predictors):
        evaluation.check(gives)


def run_models(
    recipe: Recipe,
    snapshot: Snapshot,
    data: Path,
    work: Path,
    journal: Journal | None = None,
    sections: Collection[str] | None = None,
) -> list[Scored]:
    """Bring the runs of some sections, by default all, up to date, recording each as it comes."""
    job = steps.checked_job(recipe, snapshot, work, journal or Journal())
    predictors = [
        predictor
        for family in job.families()
        for predictor in family.predictors()
        if sections is None or predictor.section in sections
    ]
    scored = []
    with closing(Evaluation(job, data)) as evaluation:
        job.before_training = cache(partial(_foresee, job, evaluation, predictors))
        for predictor in predictors:
            for split in recipe.evaluate.splits:
                try:
                    scored.append(evaluation.score(predictor, split))
                except Waiting as cause:
                    job.journal.put_off("score", f"{predictor.name} {split}", cause)
    return scored
