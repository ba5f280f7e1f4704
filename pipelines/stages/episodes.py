"""The episodes table: each split's routes and their instructions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from wayword.features.datasets.reading import checked_episodes
from wayword.features.episodes import Episode
from wayword.features.holdout import HoldoutSettings, keep_aside
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_episodes
from wayword.features.support.records import stream_json_items
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _write_sampled(episodes: list[Episode], folder: Path) -> Meta:
    return write_episodes(folder, episodes)


def _write_split(
    split: str,
    files: Mapping[str, Path],
    scans: Collection[str] | None,
    holdout: HoldoutSettings,
    folder: Path,
) -> Meta:
    """Write a split's paths in ``scans``. With houses aside, ``files`` has the training one too."""
    left_out = 0

    def chosen(name: str) -> Iterator[Episode]:
        nonlocal left_out
        for episode in checked_episodes(stream_json_items(files[name]), files[name]):
            if scans is None or episode.scan in scans:
                yield episode
            elif name == split:
                left_out += 1

    if holdout.aside:
        read = {name: list(chosen(name)) for name in files}
        # A split that has no path in the chosen scans stays empty.
        filled = {name: found for name, found in read.items() if found or name == holdout.train}
        meta = write_episodes(folder, keep_aside(filled, holdout).get(split, []))
    else:
        meta = write_episodes(folder, chosen(split))
    return meta | {"left_out": left_out} if left_out else meta


class Episodes(Stage):
    """Reads each split's file, or stores the routes that were sampled along streets."""

    kind, rank = "episodes", 1

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return True

    def keys(self, build: Context) -> Iterable[str]:
        return build.settings.splits

    def jobs(self, build: Context) -> Iterable[Job]:
        for split, streets in build.streets.items():
            sampled = [episode for street in streets for episode in street.episodes()]
            routes = {"the sampled routes": [astuple(episode) for episode in sampled]}
            yield self.job(split, routes, partial(_write_sampled, sampled))
        if not build.settings.urbanwalk:
            yield from (self._split_job(build, split) for split in build.settings.splits)

    def _split_job(self, build: Context, split: str) -> Job:
        files, holdout = build.settings.episodes, build.settings.holdout
        read = (split, holdout.train) if holdout.aside else (split,)
        sources = {name: build.sources.get(files[name]) for name in read if name in files}
        origin: dict[str, Any] = {
            f"the file of episodes.{name}": source.digest for name, source in sources.items()
        }
        if holdout.aside:
            origin["holdout.aside or holdout.seed"] = holdout.aside, holdout.seed
        scans = None if build.settings.graphs.scans is None else frozenset(build.scans)
        if scans is not None:
            # Where the choice cuts nothing, the whole split serves.
            whole = build.store.find(self.table, split, self.fingerprint(split, origin))
            if holdout.aside or not (whole and scans.issuperset(whole.meta["scans"])):
                origin["graphs.scans"] = sorted(scans)
        paths = {name: source.path for name, source in sources.items()}
        writer = partial(_write_split, split, paths, scans, holdout)
        return self.job(split, origin, writer, *sources.values())
