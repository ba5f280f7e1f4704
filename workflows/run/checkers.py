"""The checker's one step, training. It only detects hallucinations in others' texts."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from wayword.features.episodes import Episode
from wayword.scoring.verdicts import Checking, Verdict
from wayword.training.checker.fit import checker_run
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.runs import Fitted
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.job import Job, ModelType, Predictor


class Checkers(ModelType):
    kind = "checker"
    rank = 3

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        models = recipe.models.items()
        return {section: {section} for section, m in models if isinstance(m, CheckerSettings)}

    def predictors(self) -> Iterable[Predictor]:
        return ()

    def fit(self, settings: CheckerSettings) -> Fitted:
        return self.job.train(settings.name, checker_run(self.snapshot, settings, self.job.runs))


class RecipeChecker:
    """A recipe's checker as a scorer takes it. It is trained and loaded when it is first used."""

    def __init__(self, job: Job, settings: CheckerSettings) -> None:
        self._job, self._settings = job, settings

    def key(self, split: str) -> str:
        """Hash all that decides its verdicts on a split, without loading torch."""
        return self._job.key_of([self._job.fit(self._settings)], split)

    @cached_property
    def _loaded(self) -> Checking:
        from wayword.training.checker.inference import TrainedChecker

        checkpoint = self._job.fit(self._settings).checkpoint
        return TrainedChecker(checkpoint, self._settings.device).on(self._job.snapshot)

    def identity(self, scans: Collection[str]) -> str:
        # A split's file may have scans that graphs.scans leaves out of the store and the scoring.
        return self._loaded.identity(self._job.snapshot.table("graphs").keys() & set(scans))

    def __call__(
        self, routes: Sequence[Episode], texts: Sequence[Sequence[str]]
    ) -> list[list[Verdict]]:
        return self._loaded(routes, texts)
