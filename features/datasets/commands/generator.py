"""Commands of every kind, as items in R2R's layout that also say what success is."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Any, NamedTuple

from wayword.features.datasets.commands.legs import House, Leg
from wayword.features.datasets.commands.wordings import SetName, Wordings, is_test_wording
from wayword.features.geometry import COLUMNS, STEP
from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError

log = logging.getLogger(__name__)

_MOVING = ("turn", "distance", "stairs", "room")
_MAX_MOVES = {"stay": 0, "turn": 2}
_SPARE_MOVES = 3
"""What the other kinds allow beyond their reference's moves."""
_MAX_VIEWPOINTS = 12
"""In a reference. A longer one would raise a policy's limits, and so slow all its training."""
_PATIENCE = 5_000
"""If this many starts in a row allow no command of a kind, the scans are taken to lack it."""


class Command(NamedTuple):
    """A route obeys it if it passes a viewpoint of each of ``goals`` in order, ends in the last,
    keeps out of ``avoid``, and makes at most ``max_moves``."""

    text: str
    path: list[int]
    goals: list[list[int]]
    max_moves: int
    avoid: Sequence[int] = ()

    def item(self, name: str, kind: str, graph: NavGraph, heading: float) -> dict[str, Any]:
        def named(nodes: Sequence[int]) -> list[str]:
            return [graph.viewpoints[node] for node in nodes]

        return {
            "path_id": name,
            "scan": graph.scan,
            "path": named(self.path),
            "heading": heading,
            "instructions": [self.text],
            "command": kind,
            "goals": [named(nodes) for nodes in self.goals],
            # A flat list of names could be taken for a system's tokens.
            "avoid": [named(self.avoid)],
            "max_moves": self.max_moves,
        }


class _Start:
    """Draws commands at one viewpoint and heading. Each method gives None if it finds none."""

    def __init__(self, house: House, words: Wordings, random: Random, node: int, heading: int):
        self._house, self._words, self._random = house, words, random
        self._node, self._heading = node, heading

    def _leg(self, kind: str, node: int, heading: int) -> tuple[Leg, Command] | None:
        legs = self._house.legs(kind, node, heading)
        if not (legs := [leg for leg in legs if leg.end is not None and leg.form in self._words]):
            return None
        leg = self._random.choice(legs)
        assert leg.end is not None
        text = self._words.draw(leg.form, **dict(leg.slots))
        path = self._house.graph.shortest_path(node, leg.end)
        moves = _MAX_MOVES.get(kind, len(path) - 1 + _SPARE_MOVES)
        return leg, Command(text, path, [leg.goals.tolist()], moves)

    def _sequence(self, first: Command) -> Command | None:
        kind, middle = self._random.choice(_MOVING), first.path[-1]
        if not (found := self._leg(kind, middle, self._house.arriving(self._node, middle))):
            return None
        leg, second = found
        # The second part counts from wherever the first may end.
        goals = {
            goal
            for node in first.goals[0]
            for other in self._house.legs(kind, node, self._house.arriving(self._node, node))
            if (other.form, other.slots) == (leg.form, leg.slots)
            for goal in other.goals.tolist()
        }
        if self._node in goals or middle in goals:
            return None
        return Command(
            self._words.draw("sequence", first=first.text, second=second.text),
            first.path + second.path[1:],
            [*first.goals, sorted(goals)],
            first.max_moves + second.max_moves,
        )

    def _return(self, first: Command) -> Command | None:
        if self._house.graph.next_hop[first.path[-1], self._node] < 0:
            return None
        back = self._house.graph.shortest_path(first.path[-1], self._node)
        text = self._words.draw("return", first=first.text)
        return Command(text, first.path + back[1:], [*first.goals, back[-1:]], 2 * first.max_moves)

    def _negation(self, kind: str, wanted: Command) -> Command | None:
        """Forbid another thing that could be done here: one of the same kind, unless it stays."""
        kind = self._random.choice(("turn", "stairs", "room")) if kind == "stay" else kind
        if not (found := self._leg(kind, self._node, self._heading)):
            return None
        leg, avoid = found[0], found[1].goals[0]
        if not set(avoid).isdisjoint([*wanted.path, *wanted.goals[0]]):
            return None
        form = "not_stairs" if kind == "stairs" else f"not_{leg.form}"
        other = self._words.draw(form, **dict(leg.slots))
        text = self._words.draw("negation", first=wanted.text, other=other)
        return wanted._replace(text=text, avoid=avoid)

    def command(self, kind: str) -> Command | None:
        # Two rooms, or two flights, are seldom both at hand, so they are tried more often.
        negated = ("stay", "turn", "stairs", "stairs", *["room"] * 8)
        parts = {"sequence": _MOVING, "return": _MOVING, "negation": negated}
        simple = self._random.choice(parts.get(kind, (kind,)))
        if not (found := self._leg(simple, self._node, self._heading)):
            return None
        first = found[1]
        if kind == "sequence":
            return self._sequence(first)
        if kind == "negation":
            return self._negation(simple, first)
        return self._return(first) if kind == "return" else first


def _of_kind(
    houses: Sequence[House], kind: str, wordings: SetName, seed: int
) -> Iterator[dict[str, Any]]:
    random = Random(f"{kind} {wordings} {seed}")
    words, made, failures = Wordings(wordings, random), 0, 0
    starts = [(h, n) for h in houses for n in h.graph.index.values() if h.graph.adjacent[n].any()]
    while starts and (failures := failures + 1) <= _PATIENCE:
        (house, node), heading = random.choice(starts), random.randrange(COLUMNS)
        command = _Start(house, words, random, node, heading).command(kind)
        if command and len(command.path) <= _MAX_VIEWPOINTS:
            command = command._replace(text=words.as_typed(command.text))
            if wordings == "test" or not is_test_wording(command.text):
                yield command.item(f"{kind}-{made}", kind, house.graph, STEP * heading)
                made, failures = made + 1, 0


def generate_commands(
    houses: Sequence[House], kinds: Sequence[str], count: int, wordings: SetName, seed: int
) -> list[dict[str, Any]]:
    """Draw ``count`` commands, equally many of each kind that the scans allow."""
    items: list[dict[str, Any]] = []
    for number, kind in enumerate(kinds):
        wanted = len(range(number, count, len(kinds)))
        items += (found := list(islice(_of_kind(houses, kind, wordings, seed), wanted)))
        if len(found) < wanted:
            log.warning(
                "Only %d of %d commands of the kind %s were found.", len(found), wanted, kind
            )
    if not items:
        raise WaywordError("No such command can be given in these scans. Choose other kinds.")
    return items
