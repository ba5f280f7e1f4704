"""Commands: each item says where a route must pass, where it must end, and how long it may be."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wayword.features.datasets.commands import KINDS, PEOPLES
from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError
from wayword.scoring.benchmarks.interface import Benchmark, length
from wayword.scoring.split import Batch

_KINDS = (*KINDS, PEOPLES)
_BLIND_MOVES = 6
"""The most moves of the follower that ignores the words. R2R's routes have three to six."""


class SuccessRule(NamedTuple):
    goals: list[set[int]]
    avoid: set[int]
    max_moves: float

    def accepts(self, route: Sequence[int]) -> bool:
        """Say whether a route keeps its limits, and passes each goal later than the last."""
        before_end = iter(route[:-1])
        return (
            route[-1] in self.goals[-1]
            and all(any(node in goal for node in before_end) for goal in self.goals[:-1])
            and self.avoid.isdisjoint(route)
            and len(route) - 1 <= self.max_moves
        )

    def blind_success(self, graph: NavGraph, start: int) -> float:
        """Return the chance of success of a follower that ignores the words.

        It draws a number of moves from 0 to 6, and then one of the shortest routes that have it.
        """
        at = np.full(len(graph.viewpoints), start)
        ends, moves = np.arange(len(at)), np.zeros_like(at)
        for _ in range(_BLIND_MOVES + 1):
            hop = graph.next_hop[at, ends]
            at, moves = np.where(hop >= 0, hop, at), moves + (hop >= 0)
        moves[at != ends] = _BLIND_MOVES + 1
        routes = np.bincount(moves)[: _BLIND_MOVES + 1]
        near = (end for end in self.goals[-1] if moves[end] <= _BLIND_MOVES)
        right = [end for end in near if self.accepts(graph.shortest_path(start, end))]
        return float((1 / routes[moves[right]]).sum() / np.count_nonzero(routes))


class CommandRules(Benchmark):
    """``sr_<kind>`` is the success at one kind, and ``blind_<kind>`` that with no words."""

    kind = "Commands"
    names = ("pl", "sr", *(f"{who}_{kind}" for kind in _KINDS for who in ("sr", "blind")))
    main_metrics = ("sr",)
    detours = False
    fields = ("command", "goals", "avoid", "max_moves")

    @cached_property
    def _rules(self) -> dict[str, SuccessRule]:
        return {
            path: self._rule(path, **{f: own[f] for f in self.fields})
            for path, own in self.extras.items()
        }

    def _rule(self, path: str, command: Any, goals: Any, avoid: Any, max_moves: Any) -> SuccessRule:
        whole = isinstance(goals, list) and isinstance(avoid, list) and goals and all(goals)
        lists: list[Any] = [*goals, *avoid] if whole else [None]
        named = all(isinstance(v, list) and all(isinstance(n, str) for n in v) for v in lists)
        if not (named and command in _KINDS and isinstance(max_moves, int | float)):
            raise WaywordError(
                f"{self.file}, path {path} needs a known command, lists of places as goals and "
                "avoid, and max_moves. Make the file again with `wayword commands`."
            )
        places = [set(self.nodes(path, names)) for names in lists]
        return SuccessRule(places[: len(goals)], set().union(*places[len(goals) :]), max_moves)

    def lacking(self, batch: Batch) -> dict[str, str]:
        asked = {self.extras[path]["command"] for path in self._rules}
        absent = [kind for kind in _KINDS if kind not in asked]
        return {
            f"{who}_{kind}": "No item is of that kind."
            for kind in absent
            for who in ("sr", "blind")
        }

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, route = batch.paths[number], batch.routes[number]
        graph, rule, kind = self.split.graph(path), self._rules[path], self.extras[path]["command"]
        found = {"pl": length(graph, route), "sr": rule.accepts(route)}
        found |= {f"sr_{kind}": found["sr"], f"blind_{kind}": rule.blind_success(graph, route[0])}
        return dict.fromkeys(self.names, math.nan) | found
