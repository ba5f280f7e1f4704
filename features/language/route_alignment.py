"""Where on its route each sub-instruction ends, by rule and with no trained model.

An alignment gives each sub-instruction a stretch of the route, which begins where the last ended
and may have no move. The weights below were chosen on FGR2R's val seen.
"""

import re
from collections.abc import Sequence

import numpy as np

from wayword.features.geometry import Floats, wrap
from wayword.features.navgraph import NavGraph

_STANDING = re.compile(
    r"((and|then) )*((stop|wait|stand|stay)\b.*|((turn|left|right|around|to|the|your|a|take|make|"
    r"slight|slightly|sharp|hard|face|and|then|\d+|degrees)\b ?)*)"
)
_TURN = re.compile(r"\b(?:turn|turning|take|make|go|veer|head) (?:\w+ ){0,2}?(left|right)\b")
_TURN_FIRST = re.compile(rf"(?:(?:and|then) )*{_TURN.pattern}")
_CLIMB = re.compile(r"(?=.*(stair|steps)).*\b(up|down|climb|top|bottom|descend|ascend)")


def is_standing(words: str) -> bool:
    """Say whether a sub-instruction only turns or stops. Its words are in lower case."""
    return bool(_STANDING.fullmatch(words))


class RouteAligner:
    """One route of T viewpoints. ``headings`` (T,) are those with which it reaches each."""

    def __init__(self, graph: NavGraph, path: Sequence[int], heading: float) -> None:
        nodes = np.array(path)
        self.headings = np.append(heading, graph.bearings(nodes[:-1], nodes[1:])[0])
        degrees = np.append(np.degrees(wrap(np.diff(self.headings))), 0)
        self._turns = {
            side: ((sign * degrees - 15) / 45).clip(0, 1)
            for side, sign in (("right", 1), ("left", -1))
        }
        climbs = np.append(0, (abs(np.diff(graph.positions[nodes, 2])) > 0.25).cumsum())
        self._climbs = climbs - climbs[:, None]
        self._moves = np.arange(len(nodes)) - np.arange(len(nodes))[:, None]
        # Long stretches are rare, as in a Poisson distribution, and people cut where routes turn.
        log_factorials = np.log(np.arange(len(nodes)).clip(1)).cumsum()
        prior = 0.5 * sum(self._turns.values()) - 0.7 * log_factorials[self._moves]
        self._prior = np.where(self._moves >= 0, prior, -np.inf)

    def _odds(self, words: str, first: bool) -> Floats:
        """Return (T, T): a sub-instruction's odds of going from one viewpoint to another."""
        moves, standing = self._moves, is_standing(words)
        if standing:
            score = self._prior - 0.3 * moves
        else:
            rate = 0.4 * first + 0.3 * np.log((words.count(" ") + 1) / 6)
            score = self._prior + rate * moves - 2 * (moves == 0)
        if (turn := _TURN_FIRST.match(words)) and (first or not standing):
            score += self._turns[turn[1]][:, None]
        elif turn := _TURN.search(words):
            at = self._turns[turn[1]]
            score += np.maximum(at, np.roll(at, 1) * (moves > 0))
        if _CLIMB.match(words):
            score += 0.7 * self._climbs
        return np.asarray(np.exp(score))

    def cuts(self, chunks: Sequence[str]) -> Floats:
        """Return (M + 1, T): each viewpoint's chance at each end of M sub-instructions.

        This is the forward-backward algorithm. Each chunk is its words, in lower case.
        """
        odds = [self._odds(words, not number) for number, words in enumerate(chunks)]
        at = np.eye(len(self.headings))
        before, after = [at[0]], [at[-1]]
        for early, late in zip(odds, odds[::-1], strict=True):
            before.append((ahead := before[-1] @ early) / ahead.sum())
            after.append((behind := late @ after[-1]) / behind.sum())
        chances = np.array(before) * after[::-1]
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))
