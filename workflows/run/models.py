"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import product
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.conditions import Conditions
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.guard import check_guard, hold_to_guard
from wayword.workflows.run.job import Job, Predictor, sections_of
from wayword.workflows.run.journal import Journal, ReadyStep, Waiting


def _predictors(job: Job) -> list[Predictor]:
    return [one for kind in job.model_types() for one in kind.predictors()]


def _foresee(job: Job, evaluation: Evaluation, conditions: Conditions) -> None:
    """Refuse, before anything trains, whatever is known to fail afterwards."""
    steps.check_devices(job, job.recipe.models.values())
    for model_type in job.model_types():
        model_type.check_tools()
    kinds = dict.fromkeys(predictor.gives for predictor in _predictors(job))
    for gives in kinds:
        evaluation.check(gives)
    conditions.check(kinds)


class RecipeModels:
    """A job's sections, by default all, which are brought up to date one at a time."""

    def __init__(self, job: Job, sections: Collection[str] | None = None) -> None:
        self.job, self._evaluation = job, Evaluation(job)
        self._predictors, self._conditions = _predictors(job), Conditions(self._evaluation)
        self._sections = [s for s in sections_of(job.recipe) if sections is None or s in sections]
        self._finished: dict[str, list[Scored]] = {}

    def check(self) -> None:
        """Refuse a job that must not run, and have the rest checked before anything trains."""
        job = self.job
        steps.refuse_leaks(job)
        self._conditions.refuse({predictor.gives for predictor in self._predictors})
        if job.recipe.guard:
            check_guard(job.recipe.guard, self._predictors, job.recipe.evaluate.splits)
        job.before_training = cache(partial(_foresee, job, self._evaluation, self._conditions))

    @property
    def unfinished(self) -> list[str]:
        return [section for section in self._sections if section not in self._finished]

    def untrained(self) -> Iterator[ModelSettings]:
        models = filter(None, map(self.job.recipe.models.get, self._sections))
        return (model for model in models if steps.trained(self.job, model) is None)

    def run_section(self, section: str) -> list[Scored]:
        """Predict and score a section's runs, and publish its model if they pass the guard."""
        job, scored, whole = self.job, [], True
        own = [predictor for predictor in self._predictors if predictor.section == section]
        for predictor, split in product(own, job.recipe.evaluate.splits):
            try:
                predicted = predictor.predict(split)  # which first trains whatever is stale
                scored.append(self._evaluation.score(predictor, split, predicted))
            except Waiting as cause:
                job.journal.put_off("score", f"{predictor.name} {split}", cause)
                whole = False
        passed = True
        if job.recipe.guard and whole and not job.journal.dry_run:
            scored, passed = hold_to_guard(job.recipe.guard, section, scored, job.work / "scores")
        if model := job.recipe.models.get(section):
            with suppress(Waiting):
                job.fit(model)
                if whole:
                    job.publish(model, passed, **job.model_type_of(model).as_scored(model))
        for predictor in own:
            scored += self._conditions.score(predictor, _predictors, scored)
        return scored

    def ready_steps(self, section: str) -> dict[ReadyStep, str]:
        """List a section's stale steps that wait for no other. With none, it is finished."""
        with self.job.journal.listing() as ready:
            scored = self.run_section(section)
        if not ready:
            self._finished[section] = scored
        return ready

    def finish(self) -> list[Scored]:
        """Run the sections that are left, recording each score as it comes, and return them all."""
        with closing(self):
            scored = self._finished | {s: self.run_section(s) for s in self.unfinished}
        return [one for section in self._sections for one in scored[section]]

    def close(self) -> None:
        self._evaluation.close()


def run_models(
    recipe: Recipe, snapshot: Snapshot, data: Path, work: Path, journal: Journal | None = None
) -> list[Scored]:
    """Bring all of a recipe's runs up to date, in this process."""
    models = RecipeModels(Job(recipe, snapshot, work, journal or Journal(), data))
    models.check()
    return models.finish()
