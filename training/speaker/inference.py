"""A trained speaker, from a checkpoint or a packed folder, for any store of its kind."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError
from wayword.scoring.ngrams import ORDERS, NgramWeights
from wayword.training.checker.inference import StoreChecker, TrainedChecker
from wayword.training.data.verbaliser import RouteVerbaliser
from wayword.training.data.world import load_world
from wayword.training.engine.checkpoints import check_word_vectors, work_around
from wayword.training.engine.packs import packed_helper
from wayword.training.engine.record import model_digest
from wayword.training.loaded import LoadedModel, faults_of, given_episodes
from wayword.training.policy.inference import LoadedFollower
from wayword.training.speaker.decoding.describer import Describer, Rerankers
from wayword.training.speaker.decoding.mbr import MbrScorer
from wayword.training.speaker.knowledge import FactTable, LabelFacts, load_entities, load_facts
from wayword.training.speaker.settings import DecodingSettings, SpeakerSettings

Decoding = DecodingSettings | Mapping[str, Any] | None

_KEPT_SCANS = 16
"""How many scans' features stay in memory between calls, unless the last call needed more."""


def _bundle_mbr(mbr: MbrScorer) -> dict[str, Any]:
    bundled: dict[str, Any] = {
        "consensus.paths": mbr.ngrams.paths,
        "consensus.things": torch.from_numpy(mbr.things),
    }
    for order, (keys, counts) in enumerate(mbr.ngrams.spreads, 1):
        bundled[f"consensus.keys.{order}"] = torch.from_numpy(keys.view(np.int64))
        bundled[f"consensus.counts.{order}"] = torch.from_numpy(counts)
    return bundled


def _bundled_mbr(bundled: Mapping[str, Any]) -> MbrScorer:
    spreads = []
    for order in range(1, ORDERS + 1):
        keys, counts = (bundled[f"consensus.{name}.{order}"].numpy() for name in ("keys", "counts"))
        spreads.append((keys.view(np.uint64), counts))
    ngrams = NgramWeights(bundled["consensus.paths"], spreads)
    return MbrScorer(ngrams, bundled["consensus.things"].numpy())


def expected_errors(
    checker: StoreChecker, episodes: Sequence[Episode], texts: Sequence[Sequence[str]]
) -> list[Floats]:
    """Return how many of each text's spans are expected to be wrong. Stopping short is one more."""
    return [
        np.array([own.short + sum(span.wrong for span in own.claims) for own in verdicts])
        for verdicts in checker(episodes, texts, suggest=False, rough=True)
    ]


class LoadedSpeaker(LoadedModel[SpeakerSettings]):
    """Describes routes. This is what ``wayword.load`` returns for a speaker."""

    settings_type = SpeakerSettings

    def __init__(self, path: Path, device: str = "auto", **changes: Any) -> None:
        super().__init__(path, device, **changes)
        self._describers: dict[tuple[str, str, frozenset[str]], Describer] = {}
        self._checker = cache(partial(TrainedChecker, device=str(self.hardware.device)))
        self._mbr: MbrScorer | None = None

    def _facts(self, snapshot: Snapshot) -> LabelFacts:
        if self.bundled is not None:
            table = FactTable(*(self.bundled[f"facts.{name}"] for name in FactTable._fields))
            return LabelFacts(self.bundled["facts.labels"], table)
        # A store's own facts cover its labels, of which the training store may lack some.
        if "facts" not in snapshot.tables:
            snapshot = self.source_snapshot(snapshot) or snapshot
        facts = load_facts(snapshot, self.settings)
        check_word_vectors(self.path, self.card, facts.table.width)
        return facts

    def _find_mbr(self, snapshot: Snapshot) -> MbrScorer:
        """Return the n-gram weights of its own training split, which another store may lack."""
        if self.bundled is not None:
            return _bundled_mbr(self.bundled)
        if self._mbr is None:
            split = self.settings.train_split
            here = snapshot.tables.get("episodes", {}).get(split)
            own = (
                snapshot
                if here and here.digest == self.record.training
                else self.source_snapshot(snapshot)
            )
            if own is None:
                raise WaywordError(
                    f"MBR decoding needs the instructions that {self.path} was trained "
                    "on, which this store lacks. Pack the model in its work folder, or decode "
                    "with beams alone."
                )
            self._mbr = MbrScorer.count(load_split(own, split), self.vocabulary)
        return self._mbr

    def inputs_to_bundle(self, trained_on: Snapshot) -> dict[str, Any]:
        bundled = _bundle_mbr(self._find_mbr(trained_on))
        if self.settings.reads_facts:
            labels, table = self._facts(trained_on)
            bundled["facts.labels"] = labels
            bundled |= {f"facts.{name}": tensor for name, tensor in table._asdict().items()}
        return bundled

    def _verbaliser(self, snapshot: Snapshot) -> RouteVerbaliser:
        """Refuse a store that words its views in another way than the training store did."""
        trained = self.record.tables or self.settings.tables(
            (self.source_snapshot(snapshot) or snapshot).tables
        )
        if tuple(trained) != self.settings.tables(snapshot.tables):
            raise WaywordError(
                f"{self.path} learnt from routes that were worded by {trained[-1]}, and this "
                "store would word them otherwise. Build it with the same sources."
            )
        return RouteVerbaliser(snapshot)

    def _new_describer(self, snapshot: Snapshot, scans: Collection[str]) -> Describer:
        snapshot = self.reads(snapshot)
        world = load_world(snapshot, scans, self.hardware.device, torch.float16)
        if self.model.standardiser is not None:
            self.model.standardiser.apply_to(world.features)
        entities = None
        if self.settings.reads_facts:
            entities = load_entities(snapshot, world, self.settings, self._facts(snapshot))
        return Describer(
            self.model,
            self.vocabulary,
            self.hardware,
            world,
            entities,
            mbr=cache(partial(self._find_mbr, snapshot)),
            verbaliser=self._verbaliser(snapshot) if self.settings.reads_text else None,
        )

    def describer(self, snapshot: Snapshot, scans: Iterable[str]) -> Describer:
        """Return the speaker with some scans read, or refuse a store of another kind."""
        kept = self._describers
        key = str(snapshot.store.root), snapshot.id, frozenset(scans)
        kept[key] = kept.pop(key) if key in kept else self._new_describer(snapshot, key[2])
        while len(kept) > 1 and sum(len(scans) for _, _, scans in kept) > _KEPT_SCANS:
            del kept[next(iter(kept))]
        return kept[key]

    def _own_helper(self, role: str, snapshot: Snapshot) -> Path | None:
        """Find the model that its own decoding asks: in its pack, or in a work folder's runs."""
        if self.bundled is not None:
            return packed_helper(self.path, role)
        folder, digest = (self.record.helpers or {}).get(role, ("", ""))
        for work in filter(None, (snapshot.store.root.parent, work_around(self.path))):
            file = work / "runs" / folder / "best.pt"
            if file.is_file() and model_digest(file) == digest:
                return file
        return None

    def helpers(
        self, decoding: DecodingSettings, snapshot: Snapshot, given: Mapping[str, Path]
    ) -> dict[str, Path]:
        """Return each model that a decoding asks, by role: one that is given, or else its own."""
        found = {}
        for role in decoding.helpers:
            if (path := given.get(role) or self._own_helper(role, snapshot)) is None:
                weight = "follow" if role == "follower" else "check"
                raise WaywordError(
                    f"decoding.{weight} needs a trained {role}. Name one to `wayword generate` or "
                    f"`wayword pack` with --{role}, or set decoding.{weight} to 0."
                )
            found[role] = path
        return found

    def instructions(
        self,
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        decoding: DecodingSettings,
        helpers: Mapping[str, Path] | None = None,
        quiet: bool = False,
    ) -> list[str]:
        """Describe episodes. ``helpers`` are the models that ``decoding`` asks, if not its own."""
        scans, device = {episode.scan for episode in episodes}, str(self.hardware.device)
        paths = self.helpers(decoding, snapshot, helpers or {})
        log_probabilities = errors = None
        if path := paths.get("follower"):
            follower = LoadedFollower(path, device)
            environment = follower.environment(snapshot, scans)
            log_probabilities = partial(follower.log_probabilities, environment)
        if path := paths.get("checker"):
            errors = partial(expected_errors, self._checker(path).on(snapshot))
        rerankers = Rerankers(log_probabilities, errors)
        return self.describer(snapshot, scans).describe(episodes, decoding, rerankers, quiet)

    def _decoding(self, given: Decoding) -> DecodingSettings:
        try:
            return self.decoding if given is None else DecodingSettings.model_validate(given)
        except ValidationError as error:
            raise WaywordError(f"The decoding is not valid: {faults_of(error)}.") from None

    def describe_many(
        self, store: StoreReader, routes: Iterable[Any], decoding: Decoding = None
    ) -> list[str]:
        """Return an instruction for each route, in order.

        Args:
            store: What ``wayword.open_store`` returns.
            routes: Episodes, tuples of scan, path and heading, or mappings with those keys.
            decoding: The keys of a recipe's ``[decoding]``, in place of the speaker's own.
                An empty mapping means greedy.
        """
        settings = self._decoding(decoding)
        episodes = given_episodes(store, routes, ("scan", "path", "heading"))
        return self.instructions(store.snapshot, episodes, settings, quiet=True) if episodes else []

    def describe(
        self,
        store: StoreReader,
        scan: str,
        path: Sequence[str],
        heading: float = 0.0,
        decoding: Decoding = None,
    ) -> str:
        """Return an instruction for a path of viewpoint ids, from a first heading in radians."""
        return self.describe_many(store, [(scan, path, heading)], decoding)[0]
