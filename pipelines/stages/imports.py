"""The stages that import view features and detections from one file that holds every scan."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from wayword.features.formats.detection_files import SpooledDetections, spool_detections
from wayword.features.formats.view_files import SpooledViews, read_view_file, spool_views
from wayword.features.store.tables import read_table
from wayword.features.streets.regions import StreetMap
from wayword.features.support.files import fingerprint
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import ImportJob, Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _spool_views(
    source: Path, columns: tuple[int, int] | None, streets: StreetMap | None, scratch: Path
) -> dict[str, SpooledViews]:
    panoramas = read_view_file(source)
    if streets:  # whose files know nothing of regions
        regions = {scan: streets.graph(scan).index for scan in streets.scans}
        panoramas = (
            row._replace(scan=scan)
            for row in panoramas
            for scan, nodes in regions.items()
            if row.viewpoint in nodes
        )
    return spool_views(panoramas, columns, scratch)


class ImportedViews(Stage):
    """Splits a TSV or HDF5 file of features by scan."""

    kind, table, rank = "imported_views", "views", 4

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.views and settings.views.file)

    def jobs(self, build: Context) -> Iterable[Job]:
        settings = build.settings.views
        assert settings and settings.file
        source = build.sources.get(settings.file)
        spool = partial(_spool_views, source.path, settings.columns, build.street_map)
        origin = {"views.file": source.digest, "views.columns": settings.columns}
        shape = fingerprint(self.version, settings.columns)
        regions = build.map_origin()[0]
        context = fingerprint(regions) if regions else ""
        yield ImportJob(
            self.table, shape, context, source, spool, tuple(build.scans), origin | regions
        )


def _spool_detections(
    source: Path, graphs: Mapping[str, Path], examined_all: bool, scratch: Path
) -> dict[str, SpooledDetections]:
    viewpoints = {
        scan: set(read_table(folder, "viewpoints", ["viewpoint"])["viewpoint"].to_pylist())
        for scan, folder in graphs.items()
    }
    return spool_detections(source, viewpoints, examined_all, scratch)


class ImportedDetections(Stage):
    """Splits a table of detections by scan, and checks its viewpoints against the graphs."""

    kind, table, rank, needs = "imported_detections", "detections", 5, ("graphs",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.detections and settings.detections.file)

    def jobs(self, build: Context) -> Iterable[Job]:
        settings = build.settings.detections
        assert settings and settings.file
        source, graphs = build.sources.get(settings.file), build.tables["graphs"]
        folders = {scan: build.folder("graphs", scan) for scan in graphs}
        spool = partial(_spool_detections, source.path, folders, settings.examined == "all")
        context = fingerprint(2, {scan: partition.digest for scan, partition in graphs.items()})
        origin = {
            "detections.file": source.digest,
            "detections.examined": settings.examined,
            "the graphs": context,
        }
        shape = fingerprint(self.version, settings.examined)
        yield ImportJob(self.table, shape, context, source, spool, tuple(graphs), origin)
