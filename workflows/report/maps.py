"""The navigation graphs that the page draws routes on, and what is seen along those."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from wayword.features.floors import find_floors
from wayword.features.navgraph import GraphFolder, NavGraph
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.support.errors import WaywordError
from wayword.training.data.verbaliser import any_view_texts, worded_steps
from wayword.workflows.sights import ViewTexts, captions_in, drawn_edges, place_marks

_KEPT_SCANS = 100


def plan_of(graph: NavGraph) -> dict[str, Any]:
    """Return a graph as a page draws it: ids, positions in metres, edges, floors and places."""
    floors = find_floors(graph)
    return {
        "names": graph.viewpoints,
        "positions": graph.positions[:, :2].round(2).tolist(),
        "edges": drawn_edges(graph).tolist(),
        "storeys": len(floors.heights),
        "floors": floors.nearest.tolist(),
        "stairs": floors.on_stairs.astype(int).tolist(),
        "places": place_marks(graph),
    }


class Maps:
    """Graphs from a folder of connectivity files, or else from any snapshot of the store."""

    def __init__(
        self, graphs: Path | None, captions: Path | None, snapshots: Sequence[Snapshot]
    ) -> None:
        self._folder = GraphFolder(graphs) if graphs else None
        self._captions = captions
        self._snapshots = {snapshot.id: snapshot for snapshot in snapshots}
        self._versions: dict[str, list[NavGraph]] = {}
        self._used: list[NavGraph] = []
        self._texts = lru_cache(_KEPT_SCANS)(self._read_texts)

    def _read(self, scan: str) -> Iterator[NavGraph]:
        if self._folder and scan in self._folder:
            yield self._folder[scan]
        seen = set()
        for snapshot in self._snapshots.values():
            partition = snapshot.tables.get("graphs", {}).get(scan)
            if (
                partition
                and partition.digest not in seen
                and snapshot.store.active_version(partition)
            ):
                seen.add(partition.digest)
                yield load_graph(snapshot.store.open(partition), scan)

    def place(
        self, scan: str, path: Sequence[str], route: Sequence[str], metres: float | None
    ) -> dict[str, Any] | None:
        """Return the number of a plan and both routes' viewpoints in it. None if no graph fits.

        ``metres`` is the path's length as it was scored, which tells a scan's versions apart.
        """
        if scan not in self._versions:
            self._versions[scan] = list(self._read(scan))
        for graph in self._versions[scan]:
            if not graph.index.keys() >= {*path, *route}:
                continue
            nodes = [graph.index[name] for name in path]
            if metres is None or math.isclose(graph.length(nodes), metres, abs_tol=1e-3):
                if graph not in self._used:
                    self._used.append(graph)
                return {
                    "plan": self._used.index(graph),
                    "path": nodes,
                    "route": [graph.index[name] for name in route],
                }
        return None

    def _read_texts(self, graph: NavGraph, snapshot: str | None) -> ViewTexts:
        # The moves are still worth showing in a scan that has no captions.
        with suppress(WaywordError):
            if snapshot and (texts := any_view_texts(self._snapshots[snapshot], graph.scan)):
                return texts
            if self._captions:
                return captions_in(self._captions, graph)
        return {}

    def steps(
        self, plan: int, nodes: Sequence[int], heading: float, snapshot: Snapshot | None
    ) -> list[tuple[str, str | None]]:
        """Return each step's move, and its caption: the snapshot's, or else the folder's."""
        graph = self._used[plan]
        texts = self._texts(graph, snapshot.id if snapshot else None)
        return [(step.move, step.sight) for step in worded_steps(graph, nodes, heading, texts)]

    def plans(self) -> list[dict[str, Any]]:
        """Return the graphs that were placed on."""
        return list(map(plan_of, self._used))
