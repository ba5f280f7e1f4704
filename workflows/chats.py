"""Opening a split's chats: for a run, for `wayword export-chats`, and from Python."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from wayword.features.episodes import Episode
from wayword.features.store.perturbed import perturbed
from wayword.features.store.snapshots import Snapshot, open_snapshot
from wayword.features.store.tables import load_graph, load_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.pipelines.provenance import built_with, changed_sources, data_folder
from wayword.training.agent.chat import Chats
from wayword.training.agent.describer import SpeakerChats
from wayword.training.agent.follower import FollowerChats
from wayword.training.agent.prompts import Render, Template, template_name
from wayword.training.agent.settings import AgentSettings
from wayword.workflows.extras import require
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.parts import split_file

if TYPE_CHECKING:
    from wayword.scoring import Scorer

log = logging.getLogger(__name__)

_QUICK_TEXT_METRICS = "bleu_4", "cider", "rouge_l"
"""Those that need no Java."""


@dataclass(frozen=True)
class ChatSource:
    """All that makes a split's chats, which is little enough to go with each pickled episode."""

    snapshot: Snapshot
    split: str
    settings: AgentSettings
    recipe: Recipe | None = None
    """By default, the sections that the store was built with."""
    data: Path | None = None
    """By default, where the build found its sources."""
    episodes: Sequence[Episode] | None = None
    """By default, all of the split."""
    scoring: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of the scorer."""

    @property
    def _plain(self) -> Snapshot:
        snapshot = self.snapshot
        return snapshot.pinned_by if snapshot.perturbation and snapshot.pinned_by else snapshot

    def _sources(self) -> tuple[Recipe, Path | None]:
        if self.recipe:
            return self.recipe, self.data
        return Recipe.model_validate(built_with(self._plain)), data_folder(self._plain)

    def _renderer(self) -> Render | None:
        recipe, data = self._sources()
        if (images := recipe.images) is None:
            return None
        require("vision")
        from wayword.features.vision.images import Camera
        from wayword.training.agent.pictures import ViewRenderer

        camera = Camera(images.width, images.height, images.vfov)
        return ViewRenderer(self.snapshot, locate(images.folder, data), camera)

    def open(self) -> Chats:
        snapshot, settings = self.snapshot, self.settings
        episodes = load_split(snapshot, self.split) if self.episodes is None else self.episodes
        template = Template(template_name(settings), self._renderer)
        chats: Chats
        if settings.role == "follower":
            chats = FollowerChats(snapshot, self.split, episodes, template, settings.max_steps)
        else:
            train = settings.examples and self._sources()[0].holdout.train
            training = load_split(snapshot, train) if train else []
            chats = SpeakerChats(snapshot, episodes, template, training, settings)
        chats.new_scorer, chats.reopen = self._scorer, lambda: (_reopened, (self._pickled,))
        return chats

    def _scorer(self) -> "Scorer":
        """Judge by the split's own file. R2R's rules can do without, as on a copy of the store."""
        from wayword.scoring import Scorer

        plain, split, scoring = self._plain, self.split, dict(self.scoring)
        references: Path | list[Episode] = load_split(plain, split)
        with suppress(WaywordError, KeyError):  # a store may not say, and a split may have no file
            recipe, data = self._sources()
            if (file := split_file(recipe, split, data, plain)).exists():
                references = references if file in changed_sources(plain, None, data) else file
            if recipe.objects and not isinstance(references, list):
                scoring.setdefault("objects", locate(recipe.objects.file, data))
        meta = plain.partition("episodes", split).meta
        if files := meta.get("files"):  # of a split that open_data read
            references, scoring = locate(files["dataset"]), {"objects": files["objects"]} | scoring
        benchmark = meta.get("benchmark", "R2R")
        if self.settings.role == "speaker":
            scoring.setdefault("metrics", _QUICK_TEXT_METRICS)
        elif isinstance(references, list) and benchmark not in ("R2R", "RxR"):
            raise WaywordError(
                f"{benchmark}'s metrics need the file of {split}, which has moved or changed since "
                "the store was built. Run `wayword build` again."
            )
        elif isinstance(references, list):
            log.warning("The file of %s is not at hand, so it is judged by R2R's rules.", split)
        graphs = {s: load_graph(plain.open("graphs", s), s) for s in plain.scans_of(split)}
        scorer = Scorer(references, graphs=graphs, **scoring)
        return scorer.perturbed(change) if (change := self.snapshot.perturbation) else scorer

    @cached_property
    def _pickled(self) -> bytes:
        """A snapshot that is in the store goes by its id."""
        plain = self._plain
        stored = None if plain.pinned_by else (plain.store, plain.id)
        others = {name: getattr(self, name) for name in self.__match_args__[1:]}
        return pickle.dumps((stored or plain, self.snapshot.perturbation, others))


@lru_cache(4)
def _reopened(pickled: bytes) -> Chats:
    plain, perturbation, others = pickle.loads(pickled)
    snapshot = plain if isinstance(plain, Snapshot) else open_snapshot(*plain)
    if perturbation:
        snapshot = perturbed(snapshot, others["split"], perturbation)
    return ChatSource(snapshot, **others).open()


def store_chats(
    snapshot: Snapshot,
    split: str,
    given: dict[str, Any],
    max_steps: int | None,
    scoring: Mapping[str, Any],
) -> Chats:
    """Open chats under some settings of [agent]. See ``FeatureStore.chats``."""
    if max_steps is None:
        longest = (len(episode.path) for episode in load_split(snapshot, split))
        max_steps = max([AgentSettings().max_steps, *longest])
    try:
        settings = AgentSettings.model_validate(given | {"max_steps": max_steps})
    except ValidationError as error:
        faults = (" ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        raise WaywordError(f"These chats cannot be had: {listing(faults)}.") from None
    return ChatSource(snapshot, split, settings, scoring=scoring).open()
