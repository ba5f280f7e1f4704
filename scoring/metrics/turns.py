"""Turn accuracy: the share of an instruction's direction phrases that match its route."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import wrap
from wayword.features.navgraph import NavGraph
from wayword.features.support.files import fingerprint
from wayword.scoring.directions import Phrase, in_order, phrase_rows
from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.split import Batch, Split

JUDGED = ("left", "right", "around")


class Thresholds(NamedTuple):
    """Degrees. These were chosen on R2R's training split."""

    start: float = 75
    """People seldom mention a small turn before the first move."""
    turn: float = 35
    around: float = 120
    side: float = 135
    """Up to here, a turn around may also be called by its side."""
    bend: float = 15
    """Successive changes to one side, each at least this large, add up to a curve."""


_LIMITS = Thresholds()


class Turn(NamedTuple):
    step: int
    """The viewpoint's position in the route, from 0."""
    degrees: float
    """Positive to the right."""
    directions: tuple[str, ...]
    """What it may be called."""


def _changes(graph: NavGraph, routes: Sequence[list[int]], headings: Sequence[float]) -> list[Any]:
    """Return each route's change of heading before each move, in degrees. All are in one graph."""
    sources = np.array([node for route in routes for node in route[:-1]], np.int64)
    targets = np.array([node for route in routes for node in route[1:]], np.int64)
    bearings = graph.bearings(sources, targets)[0].astype(np.float64)
    bounds = np.cumsum([0, *(len(route) - 1 for route in routes)])
    before, moving = np.roll(bearings, 1), np.diff(bounds) > 0
    before[bounds[:-1][moving]] = np.array(headings)[moving]
    changes = np.degrees(wrap(bearings - before)).tolist()
    return [changes[first:end] for first, end in pairwise(bounds.tolist())]


def heading_changes(episode: Episode, graph: NavGraph) -> list[float]:
    """Return the change of heading before each move, in degrees."""
    nodes = graph.walk(episode.path, f"Path {episode.path_id}")
    return list(_changes(graph, [nodes], [episode.heading])[0])


def route_turns(changes: Sequence[float]) -> list[Turn]:
    """Find the turns in a route's changes of heading."""
    turns = []
    curve, named = 0.0, False
    for step, change in enumerate(changes):
        if step > 1 and min(abs(change), abs(curve)) >= _LIMITS.bend and change * curve > 0:
            curve += change
        else:
            curve, named = change, False
        least = _LIMITS.turn if step else _LIMITS.start
        directions = []
        # Gentle bends make one turn between them, unless their curve has had a sharp one.
        if least < abs(change) <= _LIMITS.side or (not named and abs(change) <= least < abs(curve)):
            directions.append("right" if change > 0 else "left")
        if abs(curve) > _LIMITS.around and (
            directions or abs(curve - change) <= _LIMITS.around or abs(change) > least
        ):
            directions.append("around")
        if directions:
            named = True
            turns.append(Turn(step, change, tuple(directions)))
    return turns


def path_turns(split: Split) -> dict[str, list[Turn]]:
    """Return the turns of each path that a split shows."""
    by_graph: dict[NavGraph, list[str]] = {}
    for path in split.metres:
        by_graph.setdefault(split.graph(path), []).append(path)
    found: dict[str, list[Turn]] = {}
    for graph, paths in by_graph.items():
        headings = [split.references.episodes[path].heading for path in paths]
        changes = _changes(graph, [split.nodes[path] for path in paths], headings)
        found.update(zip(paths, map(route_turns, changes), strict=True))
    return found


def match_turns(phrases: Sequence[Phrase], turns: Sequence[Turn]) -> list[bool | None]:
    """Say of each phrase whether it matches a turn, in order. None for a direction not judged."""
    slots = in_order([phrase.direction for phrase in phrases], [turn.directions for turn in turns])
    return [
        slot is not None if phrase.direction in JUDGED else None
        for phrase, slot in zip(phrases, slots, strict=True)
    ]


def turn_accuracy(marks: Sequence[bool | None]) -> float:
    """Return the share of judged phrases that are right: NaN, for no value, if there are none."""
    judged = [mark for mark in marks if mark is not None]
    return sum(judged) / len(judged) if judged else np.nan


class TurnAccuracy(MeanMetric):
    kind = "turn_accuracy"
    version = 2
    rank = 60
    english = True
    reads_references = False
    why_no_value = "No text says to turn left, right or around on a route that is shown."

    @cached_property
    def _turns(self) -> dict[str, list[Turn]]:
        return path_turns(self.split)

    def needs(self) -> str | None:
        episodes = self.split.references.episodes.values()
        if self.split.graphs is None or not episodes:
            return "a dataset with routes, and their graphs (--graphs)"
        if any(math.isnan(episode.heading) for episode in episodes):
            return "the heading at which each route starts"
        return None

    def inapplicable(self, batch: Batch) -> dict[str, str]:
        return {} if self.split.lexicon.is_own else super().inapplicable(batch)

    def signature(self) -> list[str]:
        turns = {path: [turn.directions for turn in found] for path, found in self._turns.items()}
        return [f"{OWN_PART}turns:{fingerprint(self.version, turns)[:12]}"]

    def compute(self, batch: Batch) -> Columns:
        turns = [self._turns.get(path) for path in batch.paths]
        pairs = list(zip(batch.directions, turns, strict=True))
        marks = [[] if route is None else match_turns(d.said, route) for d, route in pairs]
        phrases = zip(batch.directions, marks, strict=True)
        return {
            "turn_accuracy": list(map(turn_accuracy, marks)),
            "turns": turns,
            "candidate_phrases": [phrase_rows(d.said, d.matches, m) for d, m in phrases],
        }
