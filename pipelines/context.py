"""What a stage may look at when it plans its jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wayword.features.building import read_building
from wayword.features.errors import WaywordError, listing
from wayword.features.navgraph import NavGraph, graph_files, read_graph
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Tables
from wayword.features.urbanwalk import Street, split_streets
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Sources


@dataclass(frozen=True)
class Context:
    settings: StoreSettings
    sources: Sources
    store: Store
    tables: Tables
    """The partitions that are settled so far."""
    dry_run: bool

    def folder(self, table: str, key: str) -> Path:
        return self.store.root / self.tables[table][key].folder

    @cached_property
    def streets(self) -> dict[str, list[Street]]:
        """UrbanWalk's scans, by split. Splits that name one file divide it."""
        if (settings := self.settings.urbanwalk) is None:
            return {}
        found: dict[str, list[Street]] = {}
        for file in dict.fromkeys(settings.annotations.values()):
            shares = {
                s: settings.shares.get(s, 1.0)
                for s, name in settings.annotations.items()
                if name == file
            }
            found |= split_streets(self.sources.path(file), shares, settings.seed)
        return found

    @cached_property
    def scans(self) -> dict[str, Path | Street | NavGraph]:
        """Each scan's connectivity file, street, or graph from a table."""
        if self.settings.urbanwalk:
            return {street.scan: street for group in self.streets.values() for street in group}
        if building := self.settings.building:
            return {building.name: read_building(self.sources.path(building.table), building.name)}
        folder, chosen = self.sources.path(self.settings.graphs.folder), self.settings.graphs.scans
        files = graph_files(folder)
        if unknown := [scan for scan in chosen or () if scan not in files]:
            raise WaywordError(
                f"graphs.scans names {listing(unknown)}, and {folder} has no such graph."
            )
        return {scan: files[scan] for scan in chosen or files}

    def graph(self, scan: str) -> NavGraph:
        source = self.scans[scan]
        if isinstance(source, Street):
            return source.graph()
        return source if isinstance(source, NavGraph) else read_graph(source, scan)


@dataclass(frozen=True)
class Stage:
    table: str
    jobs: Callable[[Context], Iterable[Job]]
    """Called once the tables that the stage ``needs`` are settled."""
    keys: Callable[[Context], Iterable[str]]
    """The partitions to expect, known before anything is built."""
    needs: tuple[str, ...] = ()
