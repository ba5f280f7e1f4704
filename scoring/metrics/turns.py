"""Turn accuracy: the share of an instruction's direction phrases that its route bears out."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import wrap
from wayword.features.navgraph import NavGraph
from wayword.features.support.files import fingerprint
from wayword.scoring.directions import Phrase, in_order, phrase_rows
from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.split import Batch

JUDGED = ("left", "right", "around")


class Thresholds(NamedTuple):
    """Degrees. These were chosen on R2R's training split."""

    start: float = 75
    """People seldom mention a small turn before the first move."""
    turn: float = 35
    around: float = 120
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


def heading_changes(episode: Episode, graph: NavGraph) -> list[float]:
    """Return the change of heading before each move, in degrees."""
    nodes = np.array(graph.walk(episode.path, f"Path {episode.path_id}"))
    headings, _ = graph.bearings(nodes[:-1], nodes[1:])
    return list(np.degrees(wrap(np.diff(headings, prepend=episode.heading))).tolist())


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
        if least < abs(change) <= _LIMITS.around or (
            not named and abs(change) <= least < abs(curve)
        ):
            directions.append("right" if change > 0 else "left")
        if abs(curve) > _LIMITS.around and (
            directions or abs(curve - change) <= _LIMITS.around or abs(change) > least
        ):
            directions.append("around")
        if directions:
            named = True
            turns.append(Turn(step, change, tuple(directions)))
    return turns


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
    rank = 60
    english = True

    @cached_property
    def _turns(self) -> dict[str, list[Turn]]:
        split, episodes = self.split, self.split.references.episodes
        return {p: route_turns(heading_changes(episodes[p], split.graph(p))) for p in split.metres}

    def needs(self) -> str | None:
        has_routes = self.split.graphs is not None and self.split.references.episodes
        return None if has_routes else "a dataset with routes, and their graphs (--graphs)"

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
