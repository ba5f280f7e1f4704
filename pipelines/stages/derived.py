"""The splits of the episodes table that are made from other splits."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

from wayword.features.datasets.commands import COUNT, wordings
from wayword.features.datasets.commands.generator import generate_commands
from wayword.features.datasets.commands.legs import House
from wayword.features.datasets.parts import parts_of
from wayword.features.datasets.r4r import join_paths
from wayword.features.episodes import Episode, parse_episode
from wayword.features.navgraph import NavGraph
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import (
    load_episodes,
    load_graph,
    read_table,
    write_episodes,
)
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, publish_json_list
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import DerivedSettings, StoreSettings
from wayword.pipelines.stages.interface import Stage

Folders = dict[str, dict[str, Path]]
"""The upstream partitions, by table and key."""
Item = dict[str, Any]


class _Source(NamedTuple):
    episodes: list[Episode]
    graphs: dict[str, NavGraph]
    folders: Folders


class _Derived(Stage):
    """Keeps a split's episodes, and beside them its items in R2R's layout, for the scorer."""

    table, rank = "episodes", 1
    benchmark: ClassVar[str | None] = None
    """Whose kind of instructions it makes, if not its source's."""

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return any(own.make == cls.kind for own in settings.derived.values())

    def keys(self, build: Context) -> list[str]:
        return [name for name, own in build.settings.derived.items() if own.make == self.kind]

    def jobs(self, build: Context) -> Iterator[Job]:
        for split in self.keys(build):
            own = build.settings.derived[split]
            source = build.tables["episodes"][own.of]
            origin = {"its settings": own.model_dump(), "the wordings": file_digest(wordings.FILE)}
            folders: Folders = {}
            for table in self.needs:
                stored = build.tables[table]
                # A scan with no graph is refused with its split, when the snapshot is checked.
                scans = [scan for scan in source.meta["scans"] if scan in stored]
                keys = scans if table in ("graphs", "captions") else [own.of]
                origin[f"the {table}"] = [stored[key].digest for key in keys]
                folders[table] = {key: build.folder(table, key) for key in keys}
            meta = {"derived": own.make, "of": own.of}
            meta["benchmark"] = self.benchmark or source.meta.get("benchmark", "R2R")
            yield self.job(split, origin, partial(self._write, own, folders, meta))

    def _write(self, own: DerivedSettings, folders: Folders, meta: Meta, folder: Path) -> Meta:
        graphs = {scan: load_graph(path, scan) for scan, path in folders["graphs"].items()}
        episodes = [e for e in load_episodes(folders["episodes"][own.of]) if e.scan in graphs]
        items = list(self.items(own, _Source(episodes, graphs, folders))) if episodes else []
        if not items:
            raise WaywordError(
                f"make = {own.make!r} finds no route in {own.of}. Name another split."
            )
        if own.count and own.count < len(items):
            chosen = Random(own.seed).sample(range(len(items)), own.count)
            items = [items[number] for number in sorted(chosen)]
        publish_json_list(folder / own.file, items)
        if own.make == "commands":
            meta = meta | {"wordings": own.wordings}
        return write_episodes(folder, (parse_episode(item, own.make) for item in items)) | meta

    def items(self, own: DerivedSettings, source: _Source) -> Iterable[Item]:
        raise NotImplementedError


class PartSplits(_Derived):
    """Cuts instructions and their routes into runs of sub-instructions."""

    kind, needs = "parts", ("episodes", "graphs", "subinstructions")

    def items(self, own: DerivedSettings, source: _Source) -> Iterator[Item]:
        rows = read_table(source.folders["subinstructions"][own.of], "subinstructions").to_pylist()
        spans = {(row["path_id"], row["instruction"]): row["spans"] for row in rows}
        random = Random(own.seed)
        for episode in source.episodes:
            cut = [spans[episode.path_id, k] for k in range(len(episode.instructions))]
            for part in parts_of(episode, cut, source.graphs[episode.scan], random):
                # A few are worded, by chance, as the benchmark's commands are.
                if not any(map(wordings.is_test_wording, part.instructions)):
                    lists = {"path": list(part.path), "instructions": list(part.instructions)}
                    yield vars(part) | lists


class JoinedSplits(_Derived):
    kind, needs, benchmark = "joined", ("episodes", "graphs"), "R4R"

    def items(self, own: DerivedSettings, source: _Source) -> Iterator[Item]:
        return join_paths(source.episodes, source.graphs)


class CommandSplits(_Derived):
    kind, needs, benchmark = "commands", ("episodes", "graphs", "captions"), "Commands"
    version = 3

    def items(self, own: DerivedSettings, source: _Source) -> list[Item]:
        houses = []
        for scan, graph in source.graphs.items():
            views = read_table(
                source.folders["captions"][scan], "captions", ["viewpoint", "caption"]
            )
            houses.append(House(graph, views.to_pylist()))
        return generate_commands(houses, own.kinds, own.count or COUNT, own.wordings, own.seed)
