"""A graph of streets, which is too large for any table of all its pairs of nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import Floats, Ints, snap
from wayword.features.navgraph import Moves, NavGraph, all_distances
from wayword.features.streets.places import FAR_METRES, Places
from wayword.features.streets.sight import Sight, nearest_places
from wayword.features.support.errors import WaywordError

MAX_JUNCTIONS = 10_000
"""Manhattan has 1,585, among 29,641 nodes."""


class PairTable:
    """Stands for a (V, V) array, and computes only the entries that are asked for."""

    def __init__(self, count: int, entries: Callable[[Ints, Ints], Any]) -> None:
        self._all, self._entries = np.arange(count), entries

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        a, b = self._all[rows], self._all[columns]
        if isinstance(rows, slice) or isinstance(columns, slice):
            a = a.reshape(a.shape + (1,) * b.ndim)
        return self._entries(a, b)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise WaywordError("This works indoors only: it needs every pair of a graph's viewpoints.")


class Junctions(NamedTuple):
    """All distances of a graph, in links. A way off a street leads through one of its two ends.

    A junction is a node that has other than two neighbours. It is a street of its own.
    """

    between: Floats
    """(J, J): among the junctions."""
    street: Ints
    """(V,): names each node's street."""
    ends: Ints
    """(V, 2): the junctions at its ends."""
    away: Floats
    """(V, 2): the links from the node to each."""

    def distance(self, a: Ints, b: Ints) -> Floats:
        along = abs(self.away[a, 0] - self.away[b, 0])
        best = np.where(self.street[a] == self.street[b], along, np.inf)
        for i, j in np.ndindex(2, 2):
            through = self.between[self.ends[a, i], self.ends[b, j]]
            best = np.minimum(best, self.away[a, i] + through + self.away[b, j])
        return best


def _junctions(count: int, source: Ints, target: Ints) -> Junctions:
    beside: list[set[int]] = [set() for _ in range(count)]
    for a, b in zip(source.tolist(), target.tolist(), strict=True):
        beside[a].add(b)
        beside[b].add(a)
    number = {node: i for i, node in enumerate(n for n in range(count) if len(beside[n]) != 2)}
    rows: dict[int, tuple[int, ...]] = {}
    edges = []
    for start in (*number, *range(count)):
        if start in rows:
            continue
        first = number.setdefault(start, len(number))  # A ring road has no junction of its own.
        rows[start] = start, first, first, 0, 0
        for node in sorted(beside[start]):
            street = [start, node]
            while street[-1] not in number:
                street.append((beside[street[-1]] - {street[-2]}).pop())
            last, links = number[street[-1]], len(street) - 1
            edges.append((first, last, links))
            for step in range(1, links):
                rows.setdefault(street[step], (node, first, last, step, links - step))
    if len(number) > MAX_JUNCTIONS:
        raise WaywordError(
            f"The streets have {len(number):,} junctions, past the limit of {MAX_JUNCTIONS:,}. "
            "Keep the part of the map that the routes lie in."
        )
    a, b, lengths = np.array(edges, np.int64).reshape(-1, 3).T
    table = np.array([rows[node] for node in range(count)])
    between = all_distances(len(number), a, b, lengths.astype(np.float32))
    return Junctions(between, table[:, 0], table[:, 1:3], table[:, 3:].astype(np.float64))


@dataclass(frozen=True, eq=False, init=False)
class StreetGraph(NavGraph):
    """Panoramas along streets. As in the outdoor benchmarks, ``distances`` count links either way.

    ``adjacent``, ``distances`` and ``next_hop`` are indexed as arrays are, and hold no such array.
    """

    _places: Places | Callable[[], Places] | None

    def __init__(
        self,
        scan: str,
        viewpoints: Sequence[str],
        poses: Floats,
        links: tuple[Ints, Ints, Floats],
        places: Places | Callable[[], Places] | None,
    ) -> None:
        """``links`` are each link's source, target and heading. Places may be read on demand."""
        count, order = len(viewpoints), np.lexsort(links[1::-1])
        source, target, heading = links[0][order], links[1][order], links[2][order]
        metres = np.linalg.norm(poses[target, :3, 3] - poses[source, :3, 3], axis=1)
        adjacent: Any = PairTable(count, lambda a, b: self.link(a, b) >= 0)
        super().__init__(scan, tuple(viewpoints), poses, np.ones(count, bool), adjacent)
        moves = Moves(source, target, snap(heading), heading, np.zeros_like(heading), metres)
        vars(self).update(moves=moves, _places=places)

    @cached_property
    def places(self) -> Places | None:
        return self._places() if callable(self._places) else self._places

    def __reduce__(self) -> tuple[Any, ...]:
        links = self.moves.source, self.moves.target, self.moves.heading
        return StreetGraph, (self.scan, self.viewpoints, self.poses, links, self.places)

    @cached_property
    def exits(self) -> Ints:
        """(V, A): each node's rows of ``moves``, padded with -1."""
        source = self.moves.source
        slot = np.arange(len(source)) - np.searchsorted(source, source)
        found = np.full((len(self.viewpoints), slot.max(initial=0) + 1), -1)
        found[source, slot] = np.arange(len(source))
        return found

    @cached_property
    def neighbours(self) -> Ints:
        """(V, A): where each of those leads, or -1."""
        return np.append(self.moves.target, -1)[self.exits]

    def link(self, source: Ints, target: Ints) -> Ints:
        """Return the rows of ``moves`` from nodes to nodes, or -1 where there is no link."""
        leads_there = self.neighbours[source] == np.asarray(target)[..., None]
        return np.asarray(np.where(leads_there, self.exits[source], -1).max(axis=-1))

    @cached_property
    def junctions(self) -> Junctions:
        return _junctions(len(self.viewpoints), self.moves.source, self.moves.target)

    @cached_property
    def distances(self) -> Any:
        return PairTable(len(self.viewpoints), self.junctions.distance)

    @cached_property
    def junction_ahead(self) -> Ints:
        """(moves, 2): the node of the next junction along each move, and the links to it."""
        moves, (_, street, ends, away) = self.moves, self.junctions
        nodes = np.flatnonzero(away[:, 0] == 0)
        nodes = nodes[ends[nodes, 0].argsort()]
        here, there = moves.source, moves.target
        inside = street[here] == street[there]
        onward = np.where(inside, away[there, 0] > away[here, 0], nodes[ends[there, 0]] == here)
        end = onward.astype(np.int64)
        return np.column_stack([nodes[ends[there, end]], 1 + away[there, end].astype(np.int64)])

    @cached_property
    def sight(self) -> Sight:
        return nearest_places(self.known_places("A model of streets"), self.positions)

    def _toward(self, here: Ints, goal: Ints) -> Ints:
        """Only a link that runs one way can leave a node with no step nearer to its goal."""
        here, goal = np.broadcast_arrays(here, goal)
        beside = self.neighbours[here]
        left = self.junctions.distance(beside, goal[..., None])
        nearer = (beside >= 0) & (left < self.junctions.distance(here, goal)[..., None])
        return np.asarray(np.where(nearer, beside, -1).max(axis=-1))

    @cached_property
    def next_hop(self) -> Any:
        return PairTable(len(self.viewpoints), self._toward)

    def bearings(self, source: Ints, target: Ints) -> tuple[Floats, Floats]:
        """A link has its own heading, since its ends may be centimetres apart."""
        heading, elevation = super().bearings(source, target)
        link = self.link(source, target)
        return np.where(link >= 0, self.moves.heading[link], heading), elevation

    def only(self, scan: str, kept: NDArray[np.bool_]) -> "StreetGraph":
        """Return some nodes as a scan of their own, with the places that can be seen from them."""
        moves, number, places = self.moves, np.cumsum(kept) - 1, self.places
        inside = kept[moves.source] & kept[moves.target]
        links = number[moves.source[inside]], number[moves.target[inside]], moves.heading[inside]
        if places:
            places = places.only(np.unique(places.around(self.positions[kept], FAR_METRES).place))
        names = list(compress(self.viewpoints, kept))
        return StreetGraph(scan, names, self.poses[kept], links, places)

    def check_metres(self, where: object) -> None:
        """Positions come from latitudes and longitudes, and so are always metres."""

    def walk(self, path: Sequence[str], where: object) -> list[int]:
        nodes = np.array([self.index.get(name, -1) for name in path], np.int64)
        valid = (nodes >= 0).all() and self.adjacent[nodes[:-1], nodes[1:]].all()
        return nodes.tolist() if valid else super().walk(path, where)

    def known_places(self, reader: object) -> Places:
        if self.places is None:
            raise WaywordError(
                f"{reader} needs the places. Put pois.txt beside nodes.txt or in ../osm, as "
                "`wayword fetch --only map2seq` does."
            )
        return self.places
