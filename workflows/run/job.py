"""What a model type must provide, and the job in which the types' steps meet."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.registry import Registry
from wayword.pipelines.raw_data import portable
from wayword.scoring.metrics.interface import Kind
from wayword.training.engine import distributed
from wayword.training.engine.keys import cache_key, digests
from wayword.training.engine.record import model_digest, update_record
from wayword.training.engine.runs import Fitted, Run, publish_newest
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.extras import require
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import predictions
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.parts import chosen_items

log = logging.getLogger(__name__)


class Predicted(NamedTuple):
    model: Path
    """The checkpoint, or where there is no single one, the folder of the predictions' run."""
    file: Path
    settings: dict[str, Any]
    """See ``Recipe.settings_of``."""
    system: str
    """A digest of all that made the predictions but the seeds of training."""
    trace: Path | None = None
    digest: str | None = None
    """The ``model_digest`` of its checkpoint, if it has a single one."""


class Predictor(NamedTuple):
    """A run of a recipe that is scored, such as a speaker under one way of decoding."""

    name: str
    section: str
    """The section of the recipe that it belongs to."""
    gives: Kind
    predict: Callable[[str], Predicted]
    """Given a split, trains and predicts whatever is not up to date."""


class ModelType:
    """The steps of one model type. One with nothing to train needs no :meth:`fit`."""

    kind: ClassVar[str]
    """The ``role`` of its models' settings."""
    rank: ClassVar[int] = 100
    """Types run from the lowest rank up."""

    def __init__(self, job: "Job") -> None:
        self.job, self.recipe, self.snapshot = job, job.recipe, job.snapshot

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        """Map each of its models' sections to the models' sections that can change its results."""
        raise NotImplementedError

    def predictors(self) -> Iterable[Predictor]:
        raise NotImplementedError

    def fit(self, settings: Any) -> Fitted:
        """Train a model, in as many stages as it has, unless it is up to date."""
        raise NotImplementedError

    def as_scored(self, settings: Any) -> dict[str, Any]:
        """Return what a model's record must hold for it to predict as the recipe has it do."""
        return {}

    def extra_splits(self, settings: Any) -> Sequence[str]:
        """Return the splits that a model trains on besides its ``train_split``."""
        return ()

    def check_tools(self) -> None:
        """Refuse now if predicting would fail for want of a program."""

    def estimate(self) -> Iterable[tuple[str, dict[str, Any]]]:
        """Say what its stale steps would cost, each time as a sentence and as figures."""
        return ()

    @classmethod
    def store_for_estimate(cls, recipe: Recipe) -> Recipe | None:
        """Return a recipe of just the tables that :meth:`estimate` reads, if they are cheap."""
        return None


_MODULES = [f"wayword.workflows.run.{m}" for m in ("speakers", "policies", "checkers", "agents")]
MODEL_TYPES = Registry("families", ModelType, _MODULES)


def sections_of(recipe: Recipe) -> dict[str, set[str]]:
    """Return what ``ModelType.inputs`` gives, of all the model types in their order."""
    return {name: read for kind in MODEL_TYPES for name, read in kind.inputs(recipe).items()}


@dataclass
class Job:
    """One recipe on one snapshot. Through it a model type gets the models of another."""

    recipe: Recipe
    snapshot: Snapshot
    work: Path
    journal: Journal
    data: Path | None = None
    """The root of the sources, if the command was told it."""
    before_training: Callable[[], None] = lambda: None
    """Refuses whatever would fail after training, or after any other costly step."""
    _fitted: dict[str, Fitted] = field(default_factory=dict)

    @property
    def runs(self) -> Path:
        return self.work / "runs"

    def items(self, split: str) -> dict[str, list[int]]:
        """Map each path that is scored to the places of its instructions that are."""
        return chosen_items(self.recipe, self.snapshot, split, self.data)

    def episodes(self, split: str) -> list[Episode]:
        """Return a split, cut to the paths of the recipe's sample or subset."""
        items = self.items(split)
        return [e for e in load_split(self.snapshot, split) if e.path_id in items]

    def model_types(self) -> list[ModelType]:
        return [model_type(self) for model_type in MODEL_TYPES]

    def model_type_of(self, settings: ModelSettings) -> ModelType:
        return MODEL_TYPES.get(settings.role)(self)

    def fit(self, settings: ModelSettings) -> Fitted:
        """Return one of the recipe's models, training it if need be."""
        if settings.name not in self._fitted:
            require(*settings.extras)
            if self.journal.dry_run and settings.pretrained_files(download=False) is None:
                why = "its pretrained weights are not downloaded yet"
                self.journal.do("fit", settings.name, why, lambda: None)
            self._fitted[settings.name] = self.model_type_of(settings).fit(settings)
            # So that the model can be used while the rest of the recipe runs.
            self.publish(settings, newest=self.recipe.guard is None)
        return self._fitted[settings.name]

    def publish(self, settings: ModelSettings, newest: bool, **record: Any) -> None:
        """Note in a model's record how this recipe uses it, and perhaps make it the newest."""
        if self.journal.dry_run or distributed.rank():
            return
        best = self._fitted[settings.name].checkpoint
        sources = portable(self.recipe.model_dump(mode="json", exclude_unset=True))
        record |= {"sources": sources, "store_key": self.recipe.store_key}
        update_record(best, **record)
        if newest:
            update_record(publish_newest(self.runs, settings.name, best), **record)

    def train(self, name: str, run: Run) -> Fitted:
        """Finish one stage of training."""
        why = distributed.as_leader_sees(run.why_stale())
        if why and not self.journal.dry_run:
            self.before_training()
        self.journal.do("fit", name, why, run.finish, makes=run.folder.name)
        return Fitted(run.best, run.settings, run.system)

    def key_of(
        self, models: Sequence[Fitted], split: str, others: Sequence[str] = (), **how: object
    ) -> str:
        """Return the key of what some models make of a split. They also read the ``others``."""
        read = [self.snapshot.partition("episodes", each) for each in (split, *others)]
        for model in models:
            read += model.settings.inputs(self.snapshot, self.snapshot.scans_of(split))
        weights = [model_digest(model.checkpoint) for model in models]
        return cache_key(models=weights, reads=digests(read), **how)

    def predict(
        self, name: str, split: str, files: Sequence[Path], write: Callable[[], object]
    ) -> None:
        """Have ``write`` make a run's files for a split, unless they are there and whole."""

        def work() -> None:
            log.info("Predicting %s with %s.", split, name)
            write()
            predictions.write_checksums(files)

        why = predictions.why_stale(files)
        self.journal.do("predict", f"{name} {split}", why, work, makes=str(files[0]))
