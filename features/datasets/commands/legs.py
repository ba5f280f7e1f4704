"""The simple commands that can be given at a viewpoint, and where each may end."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wayword.features.floors import find_floors
from wayword.features.geometry import COLUMNS, STEP, Floats, Ints, wrap
from wayword.features.navgraph import NavGraph

NEAR_METRES = 1.5
"""How far from a named distance, or from the end of a person's clause, a route may stop."""
_SIDES = {"ahead": 0, "right": 3, "around": 6, "left": 9}
"""In columns of views."""
_METRES = np.arange(2, 11)
_ROOMS = {
    "kitchen": (r"kitchen", 7, 16),
    "bedroom": (r"bedroom|\bbeds?\b", 5, 9),
    "bathroom": (r"bathroom|toilet|shower|bathtub", 10, 20),
    "living": (r"living room", 8, 20),
    "dining": (r"dining", 4, 9),
    "office": (r"office|desk", 4, 14),
    "hallway": (r"hallway", 3, 9),
    "closet": (r"closet", 3, 10),
    "laundry": (r"laundry|washer", 4, 9),
    "garage": (r"garage", 3, 9),
}
"""A room's words, and how many of a viewpoint's 36 captions have them if it may be in that room,
and if it surely is. The counts were chosen against Matterport3D's labels, in the training scans."""
_WORDS = re.compile("".join(f"({words})|" for words, _, _ in _ROOMS.values()) + r"(stair|\bsteps)")


class Leg(NamedTuple):
    """A simple command, such as to turn left and take a step."""

    form: str
    """Its list of wordings."""
    slots: tuple[tuple[str, str], ...]
    goals: Ints
    """Every viewpoint at which it may end."""
    end: int | None
    """The one that the reference goes to, or None if none is clearly right."""


@lru_cache(maxsize=1 << 17)
def _named(caption: str) -> set[int]:
    """Return the places in ``_ROOMS`` of those that a caption names. Stairs come after them."""
    return {int(found.lastindex or 0) - 1 for found in _WORDS.finditer(caption.lower())}


def _towards(kind: str, side: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    return (kind, (("side", side),)) if side in ("left", "right") else (f"{kind}_{side}", ())


class House:
    """One scan, with its views' rows of captions. Headings are columns of views, from 0 to 11."""

    def __init__(self, graph: NavGraph, views: Iterable[Mapping[str, Any]]) -> None:
        self.graph = graph
        self._mentions = np.zeros((len(graph.viewpoints), len(_ROOMS) + 1), np.int64)
        for view in views:
            for column in _named(view["caption"]):
                self._mentions[graph.index[view["viewpoint"]], column] += 1

    def legs(self, kind: str, node: int, heading: int) -> list[Leg]:
        if kind == "stay":
            return [Leg("stay", (), np.array([node]), node)]
        if kind in ("turn", "distance"):
            legs = self._turn if kind == "turn" else self._distances
            return [leg for side in _SIDES for leg in legs(node, heading, side)]
        return list(self._stairs(node) if kind == "stairs" else self._rooms(node))

    def arriving(self, start: int, end: int) -> int:
        """Return the heading with which the shortest way arrives."""
        before = self.graph.shortest_path(start, end)[-2]
        return round(float(self._bearings[before, end]) / STEP) % COLUMNS

    @cached_property
    def _bearings(self) -> Floats:
        every = np.arange(len(self.graph.viewpoints))
        return self.graph.bearings(every[:, None], every[None])[0]

    def _turn(self, node: int, heading: int, side: str) -> Iterator[Leg]:
        """A turn and a move ends one or two moves away, within 45 degrees of its side."""
        adjacent = self.graph.adjacent
        degrees = np.degrees(abs(wrap(self._bearings[node] - STEP * (heading + _SIDES[side]))))
        if len(first := np.flatnonzero(adjacent[node] & (degrees <= 45))):
            goals = (adjacent[node] | adjacent[first].any(axis=0)) & (degrees <= 45)
            goals[node] = False
            # Of two neighbours that lie the same way, a step goes to the nearer.
            end = int(first[(degrees[first] + 10 * self.graph.distances[node, first]).argmin()])
            clear = degrees[end] <= 35
            yield Leg(*_towards("turn", side), np.flatnonzero(goals), end if clear else None)

    def _distances(self, node: int, heading: int, side: str) -> Iterator[Leg]:
        """A distance ends near the point that it names, and its reference goes there straight."""
        graph, angle = self.graph, STEP * (heading + _SIDES[side])
        near = np.flatnonzero(graph.distances[node] < 1.5 * _METRES[-1])
        points = graph.positions[node] + _METRES[:, None] * [np.sin(angle), np.cos(angle), 0]
        off = np.linalg.norm(graph.positions[near] - points[:, None], axis=2)
        form, slots = _towards("distance", side)
        for row in np.flatnonzero(off.min(axis=1) <= NEAR_METRES):
            metres, best = _METRES[row], off[row].argmin()
            straight = graph.distances[node, near[best]] <= 1.1 * metres + 0.3
            end = int(near[best]) if straight and off[row, best] <= NEAR_METRES / 2 else None
            yield Leg(form, (*slots, ("number", str(metres))), near[off[row] <= NEAR_METRES], end)

    @cached_property
    def _floors(self) -> Ints:
        """Each viewpoint's floor, or -1 between two."""
        floors = find_floors(self.graph)
        level = abs(self.graph.positions[:, 2] - floors.heights[floors.nearest]) <= 0.4
        return np.where(level, floors.nearest, -1)

    def _stairs(self, node: int) -> Iterator[Leg]:
        """Stairs begin within two moves, and end on the next floor or its last step."""
        graph, floor = self.graph, self._floors[node]
        heights, metres = graph.positions[:, 2], graph.distances[node]
        for way, there in (("up", floor + 1), ("down", floor - 1)):
            away = np.where(self._floors == there, metres, np.inf)
            if min(floor, there) >= 0 and away[end := int(away.argmin())] < 15:
                path = graph.shortest_path(node, end)
                goals = (abs(heights - heights[end]) <= 0.6) & (metres <= metres[end] + 3)
                clear = np.ptp(heights[path[:3]]) > 0.3 and self._mentions[node, -1] > 0
                slots = (("way", way),)
                yield Leg(f"stairs_{way}", slots, np.flatnonzero(goals), end if clear else None)

    def _rooms(self, node: int) -> Iterator[Leg]:
        """A room is at most 8 metres away, and a caption names it before the second move."""
        metres = self.graph.distances[node]
        for (name, (_, maybe, surely)), seen in zip(_ROOMS.items(), self._mentions.T, strict=False):
            away = np.where(seen >= surely, metres, np.inf)
            if away[end := int(away.argmin())] <= 8:
                goals = np.flatnonzero((seen >= maybe) & (metres <= metres[end] + 4))
                clear = seen[node] < maybe and seen[[node, self.graph.next_hop[node, end]]].any()
                yield Leg("room", (("place", name),), goals, end if clear else None)
