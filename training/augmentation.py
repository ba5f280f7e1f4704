"""Back-translation (speaker augmentation): new training routes with the speaker's instructions."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from wayword.features.datasets.r4r import extend_some
from wayword.features.episodes import Episode
from wayword.features.sampling import sample_routes
from wayword.features.store.leases import Lease
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import (
    count_objects,
    load_episodes,
    load_graph,
    load_split,
    write_episodes,
)
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.features.support.progress import progress
from wayword.training.engine.keys import cache_key, digests, overrides
from wayword.training.engine.record import model_digest
from wayword.training.engine.runs import Fitted
from wayword.training.speaker.settings import AugmentationSettings, DecodingSettings

if TYPE_CHECKING:
    from wayword.training.checker.inference import StoreChecker

log = logging.getLogger(__name__)

_SHARD = 8_192


def _faithful(episodes: Sequence[Episode], checker: "StoreChecker", least: float) -> list[Episode]:
    """Keep the instructions that are at least so faithful, and the routes that have any."""
    verdicts = checker(episodes, [e.instructions for e in episodes], suggest=False, rough=True)
    kept = []
    for episode, own in zip(episodes, verdicts, strict=True):
        passes = (verdict.faithfulness >= least for verdict in own)
        if texts := tuple(compress(episode.instructions, passes)):
            kept.append(replace(episode, instructions=texts))
    return kept


class BackTranslation:
    """Back-translated routes, as partitions of the store. Finished ones are kept."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: AugmentationSettings,
        speaker: Fitted,
        reserved: Sequence[str],
        checker: Fitted | None = None,
    ) -> None:
        """``reserved`` are the splits in the training scans whose routes must stay new.

        ``checker`` is the one that ``min_faithfulness`` asks.
        """
        self._reserved, self._checker = reserved, checker
        self._snapshot, self._settings, self._speaker = snapshot, settings, speaker
        split = settings.routes or speaker.settings.train_split
        self._source = snapshot.partition("episodes", split)
        models = [speaker, checker] if checker else [speaker]
        read = [snapshot.partition("episodes", each) for each in (split, *reserved)]
        for model in models:
            read += model.settings.inputs(snapshot, snapshot.scans_of(split))
        if settings.towards_objects:
            read.append(snapshot.partition("objects", "all"))
        key = cache_key(
            models=[model_digest(model.checkpoint) for model in models],
            settings=overrides(settings),
            decoder=DecodingSettings.version,
            reads=digests(read),
        )
        self._inputs = fingerprint(key)  # which has the length of a partition's

    def _routes(self) -> Sequence[Episode]:
        snapshot, settings = self._snapshot, self._settings
        if settings.routes:
            return load_episodes(snapshot.store.open(self._source))
        # Val seen shares the training scans, and its routes must stay new to the policy.
        others = (episode for split in self._reserved for episode in load_split(snapshot, split))
        taken = {(e.scan, e.path[0], e.path[-1]) for e in others}
        scans = self._source.meta["scans"]
        graphs = [load_graph(snapshot.open("graphs", scan), scan) for scan in scans]
        steps = settings.min_steps, settings.max_steps
        objects = count_objects(snapshot) if settings.towards_objects else None
        drawn = sample_routes(
            graphs, settings.count + len(taken), steps, settings.min_metres, settings.seed, objects
        )
        new = [e for e in drawn if (e.scan, e.path[0], e.path[-1]) not in taken][: settings.count]
        # A shard of neighbouring routes has few viewpoints to read. But joining compares all of a
        # shard's routes in a scan with each other.
        return new if settings.joined else sorted(new, key=lambda e: (e.scan, e.path))

    def _shard(self, number: int) -> Partition | None:
        return self._snapshot.store.find("labelled", str(number), self._inputs)

    def shards(self) -> list[Partition]:
        """Return all the shards, or none if any is still to be written."""
        first = self._shard(0)
        found = [self._shard(number) for number in range(first.meta["shards"] if first else 0)]
        shards = [shard for shard in found if shard] if all(found) else []
        if shards and not any(shard.meta["paths"] for shard in shards):
            raise WaywordError(
                f"No instruction reaches a faithfulness of {self._settings.min_faithfulness}. "
                "Lower augmentation.min_faithfulness, or train the speaker for longer."
            )
        return shards

    def finish(self, device: str) -> None:
        from wayword.training.checker.inference import TrainedChecker
        from wayword.training.speaker.inference import LoadedSpeaker

        snapshot, settings = self._snapshot, self._settings
        routes = self._routes()
        scans = {route.scan for route in routes}
        model = LoadedSpeaker(self._speaker.checkpoint, device).describer(snapshot, scans)
        checker = self._checker and TrainedChecker(self._checker.checkpoint, device).on(snapshot)
        starts = range(0, len(routes), _SHARD)
        log.info("Back-translating %d routes with the speaker.", len(routes))

        def write(shard: Sequence[Episode], folder: Path) -> dict[str, object]:
            if settings.temperature:
                temperature = max(settings.temperature, 0.01)
                said = model.sample(shard, settings.instructions, temperature, settings.seed)
            else:
                said = [[text] for text in model.describe(shard, quiet=True)]
            translated = [
                replace(episode, instructions=tuple(texts))
                for episode, texts in zip(shard, said, strict=True)
            ]
            if checker:
                translated = _faithful(translated, checker, settings.min_faithfulness)
            if settings.joined:
                graphs = model.world.graphs
                translated = list(extend_some(translated, graphs, settings.joined, settings.seed))
            return write_episodes(folder, translated) | {"shards": len(starts)}

        # No snapshot names a shard, so only this keeps `wayword gc` from one half written.
        with Lease(snapshot.store.leases, "build") as lease:
            lease.wait_for("gc")
            for number, start in enumerate(
                progress("back-translating", unit="shard", iterable=starts)
            ):
                if self._shard(number) is None:
                    writer = partial(write, routes[start : start + _SHARD])
                    snapshot.store.write("labelled", str(number), self._inputs, writer)
        if checker:
            kept = sum(shard.meta["instructions"] for shard in self.shards())
            log.info(
                "The checker kept %d of %d instructions.", kept, len(routes) * settings.instructions
            )
