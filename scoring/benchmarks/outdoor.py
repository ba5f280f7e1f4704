"""Touchdown and Map2seq, as ORAR's evaluator judges them, with VELMA's key point accuracy."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from wayword.features.streets.graph import StreetGraph
from wayword.scoring.benchmarks.interface import Benchmark
from wayword.scoring.metrics.routes import cheapest_warp
from wayword.scoring.split import Batch


def edit_distance(a: Sequence[int], b: Sequence[int]) -> int:
    """Count the fewest insertions, deletions, substitutions and swaps of neighbours."""
    differ, steps = np.not_equal.outer(a, b), np.arange(len(b) + 1)
    before = row = steps
    for i in range(len(a)):
        best = np.append(i + 1, np.minimum(row[1:] + 1, row[:-1] + differ[i]))
        if i:
            swapped = ~(differ[i, :-1] | differ[i - 1, 1:])
            np.minimum(best[2:], before[:-2] + 1, out=best[2:], where=swapped)
        before, row = row, np.minimum.accumulate(best - steps) + steps
    return int(row[-1])


def key_points(graph: StreetGraph, route: Sequence[int]) -> list[tuple[int, ...]]:
    """Return a route's first node, its second, and each link by which it leaves a junction."""
    if len(route) < 2:
        return []
    forks = ((graph.exits[list(route)] >= 0).sum(axis=1) > 2).tolist()
    left = (link for link, fork in zip(pairwise(route), forks, strict=False) if fork)
    return [(route[0],), (route[1],), *left]


class TouchdownRules(Benchmark):
    """Distances count links. A route succeeds if it ends on the goal or beside it."""

    kind = "Touchdown"
    names: ClassVar[tuple[str, ...]] = ("tc", "spd", "sed", "ndtw", "sdtw", "kpa")
    metres = lower_is_better = ("spd",)
    main_metrics = ("tc",)
    outdoors = True
    detours = False

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, route = batch.paths[number], batch.routes[number]
        graph, wanted = self.split.graph(path), self.split.nodes[path]
        assert isinstance(graph, StreetGraph)
        links = graph.distances[np.ix_(wanted, route)]
        done = links[-1, -1] <= 1
        ndtw = math.exp(-cheapest_warp(links[None])[0] / (2 * math.sqrt(len(wanted))))
        points = key_points(graph, wanted)
        shared = set(points).intersection(key_points(graph, route))
        return {
            "tc": done,
            "spd": links[-1, -1],
            "sed": 1 - edit_distance(route, wanted) / max(links.shape) if done else 0,
            "ndtw": ndtw,
            "sdtw": done * ndtw,
            "kpa": (len(shared) + done) / (len(points) + 1),
        }


class Map2seqRules(TouchdownRules):
    kind = "Map2seq"
