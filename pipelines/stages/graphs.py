"""The graphs table: each scan's viewpoints and the moves between them."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from wayword.features.datasets.urbanwalk import Street
from wayword.features.navgraph import NavGraph, read_graph
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_graph
from wayword.features.streets.regions import StreetMap
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _write(source: Path | NavGraph, scan: str, folder: Path) -> Meta:
    graph = source if isinstance(source, NavGraph) else read_graph(source, scan)
    graph.check_metres(source if isinstance(source, Path) else scan)
    return write_graph(folder, graph)


def _write_region(streets: StreetMap, scan: str, folder: Path) -> Meta:
    return write_graph(folder, streets.graph(scan))


class Graphs(Stage):
    """Reads connectivity files, or stores the graphs of streets and of a user's own building."""

    kind, rank = "graphs", 0

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return True

    def jobs(self, build: Context) -> Iterable[Job]:
        for scan, place in build.scans.items():
            if isinstance(place, StreetMap):
                read, sources = build.map_origin()
                yield self.job(scan, read, partial(_write_region, place, scan), *sources)
            elif isinstance(place, Street | NavGraph):
                graph = build.graph(scan)
                content = graph.viewpoints, graph.poses.tolist(), graph.edge_numbers
                yield self.job(scan, {"the graph": content}, partial(_write, graph, scan))
            else:
                source = build.sources.get(place)
                origin = {"the connectivity file": source.digest}
                yield self.job(scan, origin, partial(_write, place, scan), source)
