"""One agent's walk through a scan that is put into words. It needs no torch, and no distances."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wayword.features.episodes import BlockedEpisode, Episode
from wayword.features.geometry import COLUMNS, STEP, VIEWS, snap, view_angles
from wayword.features.navgraph import way_to_nearest
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.support.errors import WaywordError
from wayword.training.agent.prompts import CaptionedView
from wayword.training.data.verbaliser import SIDES, direction_text, move_text, view_texts

_VIEW_ANGLES = np.column_stack(view_angles(np.arange(VIEWS))).tolist()


@dataclass(slots=True)
class Place:
    """A viewpoint that the agent has seen."""

    number: int
    """From 1, in the order in which places were first seen."""
    node: int
    """Its position in the graph."""
    sight: CaptionedView
    """The view in which it was first seen."""
    links: tuple[int, ...] = ()
    """The numbers of its neighbours, in the order of its actions, once it has been visited."""
    visited: bool = False


class Neighbour(NamedTuple):
    place: Place
    new: bool
    """Whether that place is seen for the first time."""
    number: int
    """Its action in the environment, from 1."""
    move: str
    """Such as "Turn left 120 degrees and walk 1.4 m"."""
    sight: CaptionedView
    direction: str
    """Such as "left sharply"."""
    turn: int
    """Degrees, positive to the right."""
    metres: int


class WordedScan:
    """A scan's moves and views in words. Each is worded once, when an agent first meets it."""

    def __init__(self, snapshot: Snapshot, scan: str) -> None:
        self.graph = graph = load_graph(snapshot.open("graphs", scan), scan)
        graph.check_metres(f"Scan {scan}")
        if "views" in snapshot.tables and snapshot.feature_kind()["views"] != VIEWS:
            raise WaywordError("A follower turns in a panorama, and this store has single frames.")
        self._texts = view_texts(snapshot, scan)
        moves, nodes = graph.moves, np.arange(len(graph.viewpoints) + 1)
        self._first = np.searchsorted(moves.source, nodes).tolist()
        self._targets, self._views = moves.target.tolist(), moves.view.tolist()
        # Float32, as in the batched environment. Kept replies are found by their prompts' digits.
        heading, elevation, metres = np.array(moves[3:], np.float32)
        facing = np.arange(COLUMNS, dtype=np.float32) * np.float32(STEP)
        self._turns = (heading - facing[:, None] + math.pi) % math.tau - math.pi
        self._elevations, self._metres = elevation.tolist(), metres.tolist()
        self._outlooks: dict[tuple[int, int], Any] = {}

    def sight(self, node: int, view: int) -> CaptionedView:
        scan, viewpoint = self.graph.scan, self.graph.viewpoints[node]
        if viewpoint not in self._texts:
            raise WaywordError(f"The store has no captions of {scan}/{viewpoint}.")
        return CaptionedView(scan, viewpoint, view, self._texts[viewpoint][view])

    def edges(self, node: int) -> Iterator[tuple[int, float]]:
        """Give each neighbour, and the metres to it."""
        own = slice(self._first[node], self._first[node + 1])
        return zip(self._targets[own], self._metres[own], strict=True)

    def outlook(self, node: int, column: int) -> tuple[dict[str, CaptionedView], list[Any]]:
        """Return the four sides, and each move's target with its fields of :class:`Neighbour`."""
        if (node, column) not in self._outlooks:
            sides = ((side, COLUMNS + (column + turn) % COLUMNS) for side, turn in SIDES.items())
            first, moves = self._first[node], list[Any]()
            for move, turn in enumerate(
                self._turns[column, first : self._first[node + 1]].tolist(), first
            ):
                how = turn, self._elevations[move], self._metres[move]
                words = move_text(*how), self.sight(node, self._views[move]), direction_text(*how)
                amounts = round(math.degrees(turn)), round(how[2])
                moves.append((self._targets[move], (len(moves) + 1, *words, *amounts)))
            self._outlooks[node, column] = {s: self.sight(node, view) for s, view in sides}, moves
        outlook: tuple[dict[str, CaptionedView], list[Any]] = self._outlooks[node, column]
        return outlook


class Walk:
    """Where an agent has been, and what it has seen."""

    def __init__(self, scan: WordedScan, route: Episode) -> None:
        self._scan, index = scan, scan.graph.index
        self._reference = [index[name] for name in route.path]
        ends = route.blocked if isinstance(route, BlockedEpisode) else ()
        self._blocked = {index[a]: index[b] for a, b in zip(ends, ends[::-1], strict=True)}
        start, self._first_view = self._reference[0], int(snap(route.heading))
        self.places = {start: Place(1, start, scan.sight(start, self._first_view))}
        self.nodes: list[int] = []
        self.history: list[Neighbour] = []
        self._reached = self._since = 0
        """The place at which it last was on the reference, and its moves since."""
        self._arrive(start, self._first_view)

    def _arrive(self, node: int, view: int) -> None:
        places, blocked = self.places, self._blocked.get(node)
        self.around, moves = self._scan.outlook(node, view % COLUMNS)
        self.neighbours = []
        for target, fields in moves:
            if target != blocked:
                if new := target not in places:
                    places[target] = Place(len(places) + 1, target, fields[2])
                self.neighbours.append(Neighbour._make((places[target], new, *fields)))
        self.here = here = places[node]
        here.visited, here.links = True, tuple([each.place.number for each in self.neighbours])
        self.nodes.append(node)
        self._since += 1
        # The n-th visit to a viewpoint stands for its n-th occurrence, or its last.
        if found := [place for place, own in enumerate(self._reference) if own == node]:
            self._reached, self._since = found[: self.nodes.count(node)][-1], 0

    def go(self, place: Place) -> None:
        """Walk to a place that it has seen, by the fewest moves through visited ones."""
        adjacent = place.number in self.here.links
        for number in [place.number] if adjacent else self.ways()[place.number]:
            self.history.append(taken := self.neighbours[self.here.links.index(number)])
            self._arrive(taken.place.node, taken.sight.view)

    def ways(self) -> dict[int, list[int]]:
        """Map the number of each place that it can reach to those of the places on the way."""
        places = list(self.places.values())
        ways: dict[int, list[int]] = {self.here.number: []}
        waiting = deque([self.here])
        while waiting:
            place = waiting.popleft()
            for number in place.links:
                if number not in ways:
                    ways[number] = [*ways[place.number], number]
                    waiting.append(places[number - 1])
        return ways

    def way_on(self) -> list[int]:
        """Return the nodes that the ``fidelity`` teacher walks from here. At the goal, none.

        Off the reference, it first heads for the nearest node that the agent might have reached.
        """
        ahead = self._reference[self._reached :]
        if not self._since:
            return ahead[1:]
        wanted = ahead[: self._since + 2]
        way = way_to_nearest(self.nodes[-1], wanted, self._open_edges)
        return way[1:] + ahead[wanted.index(way[-1]) + 1 :] if way else []

    def _open_edges(self, node: int) -> list[tuple[int, float]]:
        blocked = self._blocked.get(node)
        return [(target, metres) for target, metres in self._scan.edges(node) if target != blocked]

    def named_moves(self) -> dict[str, Neighbour]:
        """Name each move by its direction, new places first. A second "left" is "left 2"."""
        named: dict[str, Neighbour] = {}
        for neighbour in sorted(self.neighbours, key=lambda n: (not n.new, abs(n.turn))):
            name, count = neighbour.direction, 1
            while name in named:
                name = f"{neighbour.direction} {(count := count + 1)}"
            named[name] = neighbour
        return named

    def trajectory(self) -> list[list[Any]]:
        """Return each viewpoint, with the heading and elevation in which it was entered."""
        views = self._first_view, *(taken.sight.view for taken in self.history)
        names = (self._scan.graph.viewpoints[node] for node in self.nodes)
        return [[name, *_VIEW_ANGLES[view]] for name, view in zip(names, views, strict=True)]
