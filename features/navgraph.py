"""Navigation graphs and their candidate moves, from Matterport3D connectivity files."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import Floats, Ints, bearing, snap
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import fields, read_json

SUFFIX = "_connectivity.json"
STREETS = "streets"
"""Outdoors, the scan that is the whole map. Its regions are scans too."""
MAX_VIEWPOINTS = 10_000
"""In one scan. Matterport3D's largest has 349."""
_USUAL_LINK, _LONGEST_LINK = (0.2, 20), 100
"""Metres. Matterport3D's scans have median links of 1.2 to 3.6, and its longest link is 16.8."""


class Moves(NamedTuple):
    """The directed edges of a graph, as arrays of one length, sorted by source and target."""

    source: Ints
    target: Ints
    view: Ints
    """The view of the source that faces the target."""
    heading: Floats
    elevation: Floats
    distance: Floats
    """Metres."""


def _exits(source: Ints, target: Ints, lengths: Floats) -> list[tuple[int, Ints, Floats]]:
    """Return each node that has neighbours, with them and the (n, 1) lengths to them."""
    sources, first = np.unique(source, return_index=True)
    parts = np.split(target, first[1:]), np.split(lengths[:, None], first[1:])
    return list(zip(sources.tolist(), *parts, strict=False))


def all_distances(count: int, source: Ints, target: Ints, lengths: Floats) -> Floats:
    """Return (count, count) shortest-path lengths, along edges that are sorted by source.

    Bellman-Ford on whole rows, so that training needs no graph library. A node is relaxed again
    only when a neighbour's row has changed.
    """
    found = np.full((count, count), np.inf, lengths.dtype)
    np.fill_diagonal(found, 0)
    entered = np.zeros((count, count), bool)
    entered[target, source] = True
    stale, exits = np.asarray(entered.any(axis=0)), _exits(source, target, lengths)
    while stale.any():
        for node, neighbours, edges in exits:
            if stale[node]:
                stale[node] = False
                through = (edges + found[neighbours]).min(axis=0)
                if (through < found[node]).any():
                    np.minimum(found[node], through, out=found[node])
                    stale |= entered[node]
        exits = exits[::-1]
    return found


def way_to_nearest(
    start: int, goals: Container[int], edges: Callable[[int], Iterable[tuple[int, float]]]
) -> list[int]:
    """Return the shortest path to the nearest goal, both ends included, or else [].

    Dijkstra's search. ``edges`` gives each node that may follow a node, with the metres to it.
    """
    waiting, done = [(0.0, [start])], set()
    while waiting:
        metres, way = heappop(waiting)
        if (here := way[-1]) in goals:
            return way
        if here not in done:
            done.add(here)
            for there, length in edges(here):
                heappush(waiting, (metres + length, [*way, there]))
    return []


@dataclass(frozen=True, eq=False)
class NavGraph:
    """One scan. Viewpoints that are not included keep their place, and have no edges."""

    scan: str
    viewpoints: tuple[str, ...]
    poses: Floats
    """(V, 4, 4) camera-to-world matrices, in metres."""
    included: NDArray[np.bool_]
    adjacent: NDArray[np.bool_]
    """(V, V): whether the agent can step from the row to the column."""

    @cached_property
    def index(self) -> dict[str, int]:
        """The position of each included viewpoint."""
        return {name: i for i, name in enumerate(self.viewpoints) if self.included[i]}

    @property
    def positions(self) -> Floats:
        return self.poses[:, :3, 3]

    def bearings(self, source: Ints, target: Ints) -> tuple[Floats, Floats]:
        """Return heading and elevation from viewpoints to viewpoints."""
        # The simulator holds 32-bit positions, and its angles differ by up to 7e-4 without this.
        positions = self.positions.astype(np.float32)
        return bearing(positions[target] - positions[source])

    @cached_property
    def moves(self) -> Moves:
        source, target = np.nonzero(self.adjacent)
        heading, elevation = self.bearings(source, target)
        distance = np.linalg.norm(self.positions[target] - self.positions[source], axis=1)
        return Moves(source, target, snap(heading, elevation), heading, elevation, distance)

    def moves_from(self, node: int) -> slice:
        """Return where the moves that leave a viewpoint stand in ``moves``."""
        return slice(*np.searchsorted(self.moves.source, [node, node + 1]))

    @property
    def edge_numbers(self) -> list[int]:
        """Each edge's place in the flattened ``adjacent``. Fingerprints hash these."""
        return list((self.moves.source * len(self.viewpoints) + self.moves.target).tolist())

    @cached_property
    def distances(self) -> Floats:
        """(V, V) shortest-path lengths in metres, infinite where there is no path."""
        moves = self.moves
        return all_distances(len(self.viewpoints), moves.source, moves.target, moves.distance)

    @cached_property
    def next_hop(self) -> NDArray[np.int32]:
        """(V, V): where the shortest path from the row to the column goes first, or -1."""
        hops, moves = np.full(self.adjacent.shape, -1, np.int32), self.moves
        for node, neighbours, edges in _exits(moves.source, moves.target, moves.distance):
            hops[node] = neighbours[(edges + self.distances[neighbours]).argmin(axis=0)]
            hops[node, neighbours] = neighbours
        hops[np.isinf(self.distances) | np.eye(len(hops), dtype=bool)] = -1
        return hops

    def shortest_path(self, start: int, goal: int) -> list[int]:
        """Return viewpoint positions, both ends included. There must be a path."""
        nodes = [start]
        while nodes[-1] != goal and len(nodes) <= len(self.viewpoints):
            nodes.append(int(self.next_hop[nodes[-1], goal]))
        return nodes

    def without(self, a: str, b: str) -> "NavGraph":
        """Return the graph with the edge between two viewpoints blocked, both ways."""
        adjacent, ends = self.adjacent.copy(), [self.index[a], self.index[b]]
        adjacent[ends, ends[::-1]] = False
        return _BlockedGraph(self.scan, self.viewpoints, self.poses, self.included, adjacent)

    def way_round(self, start: int, goal: int) -> list[int]:
        """Return the shortest path that does not take the edge between its ends, or else []."""

        def other_edges(here: int) -> list[tuple[int, float]]:
            moves, own = self.moves, self.moves_from(here)
            edges = zip(moves.target[own].tolist(), moves.distance[own], strict=True)
            return [(there, metres) for there, metres in edges if (here, there) != (start, goal)]

        return way_to_nearest(start, [goal], other_edges)

    def length(self, nodes: Sequence[int]) -> float:
        """Return the metres along a path of viewpoint positions."""
        return float(np.linalg.norm(np.diff(self.positions[list(nodes)], axis=0), axis=1).sum())

    def check_metres(self, where: object) -> None:
        """Refuse positions that cannot be metres, since a model would answer all the same."""
        if not len(links := self.moves.distance):
            return
        steps = self.positions[self.moves.target] - self.positions[self.moves.source]
        # Heights are left out, since they may be metres beside a latitude and a longitude.
        usual = np.median(np.hypot(steps[:, 0], steps[:, 1]))
        if not _USUAL_LINK[0] <= usual <= _USUAL_LINK[1] or links.max() > _LONGEST_LINK:
            raise WaywordError(
                f"{where}: the links are usually {usual:.3g} m long, and up to "
                f"{links.max():.3g} m. Models read links of {_USUAL_LINK[0]} to {_USUAL_LINK[1]} "
                f"m, and none over {_LONGEST_LINK} m. Give x, y and z in metres, and not in "
                "centimetres, pixels, or latitude and longitude."
            )

    def walk(self, path: Sequence[str], where: object) -> list[int]:
        """Return the positions of a path's viewpoints, refusing a step that is not an edge."""
        try:
            nodes = [self.index[name] for name in path]
        except KeyError as error:
            state = "is not included in" if error.args[0] in self.viewpoints else "is not in"
            raise WaywordError(
                f"{where}: viewpoint {error.args[0]} {state} the graph of scan {self.scan}."
            ) from None
        for a, b in pairwise(nodes):
            if not self.adjacent[a, b]:
                raise WaywordError(
                    f"{where}: scan {self.scan} has no edge from {self.viewpoints[a]} to "
                    f"{self.viewpoints[b]}. List every viewpoint that the route passes."
                )
        return nodes


class _BlockedGraph(NavGraph):
    """Each episode has its own, so its distances are found by compiled code. Training has none."""

    @cached_property
    def distances(self) -> Floats:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        moves, count = self.moves, len(self.viewpoints)
        rows = np.searchsorted(moves.source, np.arange(count + 1))
        edges = moves.distance, moves.target.astype(np.int32), rows.astype(np.int32)
        return np.asarray(dijkstra(csr_array(edges, (count, count))))


def level_pose(position: Sequence[float], heading: float) -> Floats:
    """Return an upright camera's (4, 4) pose: x right, y down and z along ``heading``."""
    sin, cos = np.sin(heading), np.cos(heading)
    x, y, z = position
    return np.array([[cos, 0, sin, x], [-sin, 0, cos, y], [0, -1, 0, z], [0, 0, 0, 1]])


def graph_files(folder: Path) -> dict[str, Path]:
    """Find the connectivity file, plain or gzip, of each scan in a folder."""
    paths = sorted(
        [*folder.glob(f"[!.]*{SUFFIX}.gz"), *folder.glob(f"[!.]*{SUFFIX}")], reverse=True
    )
    if not paths:
        raise WaywordError(
            f"{folder} holds no <scan>{SUFFIX} file. Name the connectivity folder of the "
            "Matterport3D simulator's repository."
        )
    return dict(sorted({p.name.rpartition(SUFFIX)[0]: p for p in paths}.items()))


def read_graph(path: Path, scan: str) -> NavGraph:
    """Read a connectivity file. An edge needs ``unobstructed`` and both ends ``included``."""
    entries = read_json(path)
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_VIEWPOINTS:
        raise WaywordError(f"{path}: expected a list of 1 to {MAX_VIEWPOINTS:,} viewpoints.")
    count = len(entries)
    names: dict[str, None] = {}
    poses = np.empty((count, 4, 4))
    included = np.empty(count, dtype=bool)
    open_to = np.empty((count, count), dtype=bool)
    for i, raw in enumerate(entries):
        where = f"{path}, viewpoint {i + 1}"
        entry = fields(raw, where)
        try:
            name = str(entry["image_id"])
            poses[i] = np.array(entry["pose"], dtype=np.float64).reshape(4, 4)
            flags = [entry["included"], *entry["unobstructed"]]
            valid = len(flags) == count + 1 and {True, False}.issuperset(flags)
        except (KeyError, TypeError, ValueError):
            valid = False
        if not valid or not np.isfinite(poses[i]).all():
            raise WaywordError(
                f"{where}: expected image_id, a pose of 16 numbers, included (true or false) and "
                f"{count} unobstructed flags, one for each viewpoint in the file."
            )
        if name in names:
            raise WaywordError(f"{where}: image_id {name} is used twice. Keep one.")
        names[name] = None
        included[i], open_to[i] = flags[0], flags[1:]
    adjacent = open_to & included & included[:, None]
    np.fill_diagonal(adjacent, False)
    return NavGraph(scan, tuple(names), poses, included, adjacent)


class GraphFolder:
    """A folder's connectivity files or its streets, each read when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        from wayword.features.streets import files  # which builds on this module

        self._read_streets = files.read_streets
        self.folder, self._streets = folder, files.street_files(folder)
        self._files = {} if self._streets else graph_files(folder)
        self._graphs: dict[str, NavGraph] = {}

    def __contains__(self, scan: str) -> bool:
        return scan == STREETS if self._streets else scan in self._files

    def __getitem__(self, scan: str) -> NavGraph:
        if scan not in self and scan == STREETS:
            raise WaywordError(f"{self.folder} has no nodes.txt. Name the streets' folder.")
        if scan not in self:
            raise WaywordError(f"{self.folder} has no {scan}{SUFFIX}. Add that scan's graph.")
        if scan not in self._graphs:
            if self._streets:
                self._graphs[scan] = self._read_streets(self._streets)
            else:
                self._graphs[scan] = read_graph(self._files[scan], scan)
        return self._graphs[scan]
