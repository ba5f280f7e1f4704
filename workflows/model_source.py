"""Trained models with the store that they read, for every command that takes a model.

That store is a work folder's, or is built from a data folder by the model's own record. Each
``--set`` goes to the store, to the decoding or to a model, or is refused.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import (
    Snapshot,
    current_ids,
    current_snapshot,
    open_snapshot,
    read_snapshot,
)
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.registry import load_class
from wayword.pipelines.raw_data import build_scans, portable, portable_sections
from wayword.scoring.inputs.references import read_references
from wayword.training.engine.packs import config_file, is_pack
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.settings import ModelSettings
from wayword.training.registry import MODELS
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.builds import chosen_build, of_the_store
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of
from wayword.workflows.recipe_files import assign, load_decoding, load_recipe, recipe_file
from wayword.workflows.run import steps

if TYPE_CHECKING:
    from wayword.scoring import Result, Scorer
    from wayword.scoring.verdicts import Checking

log = logging.getLogger(__name__)


def current_build(record: ModelRecord, work: Path) -> Snapshot:
    """Open the build that a model was last run on, as it is now, or else a folder's only one.

    Only in a folder with no build at all does an outdated snapshot that trained it serve.
    """
    current = current_ids(store := Store(work / "store"))
    if record.store_key and current.get(record.store_key):
        return current_snapshot(store, record.store_key)
    if record.snapshot in current.values() or (
        not current and read_snapshot(store, record.snapshot)
    ):
        return open_snapshot(store, record.snapshot)
    return chosen_build(work, None, ())


class ModelSource:
    """The models of a command, under its options.

    Args:
        paths: Checkpoints or packed models. Only policies come in twos.
        model_type: The settings' class of the type that they must have.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        model_type: type[ModelSettings],
        data: Path | None = None,
        work: Path | None = None,
        recipe: str | None = None,
        sets: Sequence[str] = (),
        device: str = "auto",
    ) -> None:
        require("training")
        from wayword.training.engine.checkpoints import work_around

        if data and work:
            raise WaywordError("Give --data, or else a store with --work.")
        self.data, self._recipe_name = data, recipe
        self.work = work or work_around(paths[0]) or Path("work")
        self._store_sets = of_the_store(sets)
        self._unused = [text for text in sets if text not in self._store_sets]
        if self._store_sets and not (data or recipe):
            raise WaywordError(
                f"--set {self._store_sets[0]} changes a store. Name its recipe with --recipe, or "
                "its sources with --data."
            )
        # The recipe comes first, since it may name a model's class.
        self.recipe = load_recipe(recipe, () if data else self._store_sets) if recipe else None
        self.models = [self._load(path, model_type, device) for path in paths]
        self.model = self.models[0]
        self.decoding = self._decoding() if self.model.settings.role == "speaker" else None
        if recipe and self.decoding and self.decoding.helpers and not data:
            # These say which of the recipe's models the decoding asks.
            self._take([*MODELS.ours, "models", "augmentation", "combined"])
            self.recipe = load_recipe(recipe, [text for text in sets if text not in self._unused])
        if self._unused:
            raise WaywordError(
                f"--set {listing(self._unused)} would change nothing here. Leave it out. This "
                f"command takes keys of the store, and of [{self.model.card.kind}]."
            )

    def _take(self, sections: Iterable[str]) -> list[str]:
        """Remove the assignments to some sections from those that are unused, and return them."""
        starts = tuple(f"{section}{sign}" for section in sections for sign in ".=")
        taken = [text for text in self._unused if text.replace(" ", "").startswith(starts)]
        self._unused = [text for text in self._unused if text not in taken]
        return taken

    def _sections(self, kind: str) -> list[str]:
        """List how the keys of the recipe's models of one kind begin."""
        if self.recipe is None:
            return []
        models = self.recipe.models.items()
        return [self.recipe.key_of(name) for name, m in models if m.kind == kind]

    def _load(self, path: Path, model_type: type[ModelSettings], device: str) -> Any:
        from wayword.training.loaded import load_model

        load = load_model if model_type is ModelSettings else load_class(model_type.loaded)
        model, changes = load(path, device), dict[str, Any]()
        for section in (model.card.kind, *self._sections(model.card.kind)):
            for text in self._take([section]):
                assign(changes, text.strip().removeprefix(f"{section}."))
        return load(path, device, **changes) if changes else model

    def _decoding(self) -> DecodingSettings:
        """Start from the speaker's own decoding, unless the recipe is one of speakers."""
        start = self.recipe.decoding if self.recipe and self.recipe.speakers else None
        decoding = load_decoding(self._take(["decoding"]), start or self.model.decoding)
        if self.model.record.decoding is not None and decoding != self.model.decoding:
            log.warning("This is not the decoding that %s was scored with.", self.model.path)
        return decoding

    def helpers(
        self, snapshot: Snapshot, follower: Path | None, checker: Path | None
    ) -> dict[str, Path]:
        """Return the models that the decoding asks: the options', the recipe's, or its own."""
        named = {role: p for role, p in (("follower", follower), ("checker", checker)) if p}
        asked = self.decoding.helpers if self.decoding else {}
        for role in named.keys() - asked.keys():
            weight = "follow=1" if role == "follower" else "check=0.5"
            raise WaywordError(f"--{role} needs a speaker's weight, as in --set decoding.{weight}.")
        if self.recipe and not self.data:
            lacking = {role: section for role, section in asked.items() if role not in named}
            named |= steps.trained_models(self.recipe, snapshot, lacking)
        return dict(self.model.helpers(self.decoding, snapshot, named)) if asked else {}

    def sources(self) -> dict[str, Any]:
        """Return the sections of a recipe that build the first model's inputs."""
        if self.model.record.sources:
            return portable(self.model.record.sources)
        if self.recipe:
            return portable(self.recipe.model_dump(mode="json", exclude_unset=True))
        # Earlier releases left the sources to the store's record of a build.
        with suppress(WaywordError):
            if home := self.model.source_snapshot():
                return portable_sections(home)
        with suppress(WaywordError):
            return portable_sections(current_build(self.model.record, self.work))
        raise WaywordError(
            f"{self.model.path} does not say what sources it reads. Name the recipe that trained "
            "it with --recipe, or run `wayword build` with that recipe."
        )

    def sections(self) -> dict[str, Any]:
        """Return those sections as ``--set`` changes them."""
        sections = self.sources()
        for assignment in self._store_sets:
            assign(sections, assignment)
        return sections

    def snapshot(self, scans: Callable[[], Collection[str] | None] = lambda: None) -> Snapshot:
        """Open the work folder's store, or with ``data`` build what the models read of some scans.

        ``scans`` is called only if they must be built, since it may take a pass over a file.
        """
        if self.data is None:
            if self.recipe:
                snapshot = steps.built_snapshot(self.recipe, self.work)
            else:
                snapshot = current_build(self.model.record, self.work)
            steps.refuse_stale_store(self.recipe, snapshot)
            return snapshot
        require("pipelines")
        sections = self.sections()
        stored = [*sections, "objects"]
        tables = {table for model in self.models for table in model.settings.tables(stored)}
        changed = {text.strip().partition("=")[0].partition(".")[0] for text in self._store_sets}
        return build_scans(sections, self.data, scans(), tables, changed)

    def inputs(self) -> list[Path]:
        """List the files that no output may replace."""
        found = [model.path for model in self.models]
        found += [file for p in found if is_pack(p) for file in config_file(p).parent.iterdir()]
        found += [recipe_file(self._recipe_name)] if self._recipe_name else []
        return found + sources_of(self.work / "store")

    def for_scans(self, scans: Callable[[], Collection[str]]) -> "Checking":
        """Return the checker on its store, as a scorer takes it."""
        checking: Checking = self.model.on(self.snapshot(scans))
        return checking

    def for_dataset(self, dataset: Path) -> "Checking":
        return self.for_scans(lambda: {e.scan for e in read_references(dataset).episodes.values()})

    def score_by_following(self, scorer: "Scorer") -> "Result":
        """Score the routes that the policies walk by the instructions of ``Scorer.following``."""
        from wayword.training.policy.inference import score_by_following

        snapshot = self.snapshot(lambda: {e.scan for e in scorer.references.episodes.values()})
        return score_by_following(scorer, self.models, snapshot)
