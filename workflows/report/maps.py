"""The navigation graphs that the page draws routes on."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.floors import find_floors
from wayword.features.navgraph import NavGraph, graph_files, read_graph
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph


class Maps:
    """Graphs from a folder of connectivity files, or else from any snapshot of the store."""

    def __init__(self, graphs: Path | None, snapshots: Sequence[Snapshot]) -> None:
        self._files = graph_files(graphs) if graphs else {}
        self._snapshots = snapshots
        self._versions: dict[str, list[NavGraph]] = {}
        self._used: dict[NavGraph, int] = {}

    def _read(self, scan: str) -> Iterator[NavGraph]:
        if scan in self._files:
            yield read_graph(self._files[scan], scan)
        seen = set()
        for snapshot in self._snapshots:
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
                return {
                    "plan": self._used.setdefault(graph, len(self._used)),
                    "path": nodes,
                    "route": [graph.index[name] for name in route],
                }
        return None

    def plans(self) -> list[dict[str, Any]]:
        """Return the graphs that were placed on: ids, positions in metres, edges and floors."""
        return [
            {
                "names": graph.viewpoints,
                "positions": graph.positions.round(2).tolist(),
                "edges": np.argwhere(np.triu(graph.adjacent | graph.adjacent.T)).tolist(),
                "storeys": len(floors.heights),
                "floors": floors.nearest.tolist(),
                "stairs": floors.on_stairs.astype(int).tolist(),
            }
            for graph, floors in zip(self._used, map(find_floors, self._used), strict=True)
        ]
