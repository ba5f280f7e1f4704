"""What a stage may look at when it plans its jobs."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from wayword.features.datasets.own_building import read_building
from wayword.features.datasets.urbanwalk import Street, split_streets
from wayword.features.navgraph import NavGraph, graph_files, read_graph
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Tables
from wayword.features.streets.files import street_files
from wayword.features.streets.regions import StreetMap
from wayword.features.support.errors import WaywordError, listing
from wayword.features.vision.images import ImageFile, Picture, find_pictures
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Source, Sources


@dataclass(frozen=True)
class Context:
    settings: StoreSettings
    sources: Sources
    store: Store
    tables: Tables
    """The partitions that are settled so far."""
    dry_run: bool
    _graphs: dict[str, NavGraph] = field(default_factory=dict)
    _pictures: dict[str, dict[str, Picture]] = field(default_factory=dict)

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
    def street_map(self) -> StreetMap | None:
        """The map, if graphs.folder holds one."""
        settings, aside = self.settings, self.settings.holdout.aside
        own = settings.urbanwalk or settings.building
        files = {} if own else street_files(self.sources.path(settings.graphs.folder))
        box = None if isinstance(aside, int) else aside
        if not files and (box or settings.graphs.regions or settings.templates):
            raise WaywordError(
                "graphs.regions, [templates] and a region in holdout.aside are for streets, and "
                "graphs.folder has no nodes.txt."
            )
        if files and aside and not box:
            raise WaywordError("Outdoors, holdout.aside is a region: [south, west, north, east].")
        marked = self.sources.path(settings.graphs.regions) if settings.graphs.regions else None
        return StreetMap(files, marked, box) if files else None

    def map_origin(self) -> tuple[dict[str, Any], list[Source]]:
        """Return all that decides the map's scans, and its files. Indoors there is nothing."""
        if not (found := self.street_map):
            return {}, []
        files = {**found.files, **({"regions": found.marked} if found.marked else {})}
        sources = {name: self.sources.get(path) for name, path in files.items()}
        digests = {name: source.digest for name, source in sources.items()}
        return {"the map's files": digests, "holdout.aside": found.aside}, list(sources.values())

    @cached_property
    def scans(self) -> dict[str, Path | Street | NavGraph | StreetMap]:
        """Each scan's connectivity file, street, map, or graph from a table."""
        outdoors = self.street_map
        if self.settings.urbanwalk:
            return {street.scan: street for group in self.streets.values() for street in group}
        if building := self.settings.building:
            return {building.name: read_building(self.sources.path(building.table), building.name)}
        folder, chosen = self.sources.path(self.settings.graphs.folder), self.settings.graphs.scans
        files = dict.fromkeys(outdoors.scans, outdoors) if outdoors else graph_files(folder)
        if unknown := [scan for scan in chosen or () if scan not in files]:
            raise WaywordError(
                f"graphs.scans names {listing(unknown)}, and {folder} has no such graph."
            )
        return {scan: files[scan] for scan in chosen or files}

    def graph(self, scan: str) -> NavGraph:
        """Return a scan's graph, which is read once however many stages ask."""
        if scan not in self._graphs:
            source = self.scans[scan]
            source = source.graph() if isinstance(source, Street) else source
            source = source.graph(scan) if isinstance(source, StreetMap) else source
            self._graphs[scan] = (
                source if isinstance(source, NavGraph) else read_graph(source, scan)
            )
        return self._graphs[scan]

    def pictures(self, scan: str) -> dict[str, Picture]:
        """Return each viewpoint's images, which likewise are looked for once."""
        if scan not in self._pictures:
            self._pictures[scan] = self._find_pictures(scan)
        return self._pictures[scan]

    def _find_pictures(self, scan: str) -> dict[str, Picture]:
        assert self.settings.images is not None
        root = self.sources.path(self.settings.images.folder)
        if not isinstance(street := self.scans[scan], Street):
            return find_pictures(root, scan, list(self.graph(scan).index))
        files = {name: root / frame.file for name, frame in street.frames.items()}
        if missing := [file for file in files.values() if not file.is_file()]:
            raise WaywordError(
                f"These frames do not exist: {listing(missing, 3)}. Check images.folder."
            )
        return {name: Picture("frame", (ImageFile(file),)) for name, file in files.items()}
