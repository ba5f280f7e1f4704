"""The episodes table: each split's routes and their instructions."""

from collections.abc import Iterable
from dataclasses import astuple
from functools import partial
from pathlib import Path

from wayword.features.datasets.reading import checked_episodes
from wayword.features.episodes import Episode
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_episodes
from wayword.features.support.records import stream_json_items
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _write(source: Path | list[Episode], folder: Path) -> Meta:
    if isinstance(source, list):
        return write_episodes(folder, source)
    return write_episodes(folder, checked_episodes(stream_json_items(source), source))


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
            yield self.job(split, routes, partial(_write, sampled))
        for split, name in build.settings.episodes.items():
            source = build.sources.get(name)
            origin = {f"the file of episodes.{split}": source.digest}
            yield self.job(split, origin, partial(_write, source.path), source)
