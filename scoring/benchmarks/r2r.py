"""R2R and RxR, which judge a route by its distance from the reference path and from its end."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from wayword.features.navgraph import NavGraph
from wayword.features.support.records import id_as_given
from wayword.scoring.benchmarks.interface import Benchmark, efficiency
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.metrics.routes import route_metrics
from wayword.scoring.split import Batch


class R2rRules(Benchmark):
    """These are also the rules of R4R, and of any data set that has none of its own."""

    kind = "R2R"
    names = ("pl", "ne", "sr", "osr", "spl", "cls", "ndtw", "sdtw")

    def signature(self) -> list[str]:
        return [self.split.route_signature, *[f"rule:{self.rule}"] * (self.rule != "official")]

    def compute(self, batch: Batch) -> Columns:
        by_graph: dict[NavGraph, list[int]] = defaultdict(list)
        for i, path in enumerate(batch.paths):
            by_graph[self.split.graph(path)].append(i)
        columns = {name: np.empty(len(batch.paths)) for name in self.names}
        for graph, members in by_graph.items():
            goals = [self.split.nodes[batch.paths[i]] for i in members]
            found = route_metrics(graph.distances, [batch.routes[i] for i in members], goals)
            for name, values in found.items():
                columns[name][members] = values
        return columns


class RxrRules(R2rRules):
    """HAMT measures SPL by the reference's length, and keeps turns in place in its DTW."""

    kind = "RxR"
    rules = ("official", "hamt")

    def compute(self, batch: Batch) -> Columns:
        if self.rule != "hamt":
            return super().compute(batch)
        given = zip(batch.paths, batch.steps, strict=True)
        repeating = [self.nodes(path, (step[0] for step in steps)) for path, steps in given]
        found = super().compute(replace(batch, routes=repeating))
        metres = (self.split.metres.get(path, 0) for path in batch.paths)
        return found | {"spl": found["sr"] * np.array([*map(efficiency, metres, found["pl"])])}

    def columns(self, batch: Batch) -> Columns:
        # With HAMT's rule, two routes that differ only in their turns score differently.
        turns = [" ".join(step[0] for step in steps) for steps in batch.steps]
        return super().columns(batch) | ({"answer": turns} if self.rule == "hamt" else {})

    def submission(self, batch: Batch) -> Any:
        routes = zip(batch.items, self.columns(batch)["route"], strict=True)
        return [{"instruction_id": id_as_given(item), "path": route} for item, route in routes]

    @property
    def in_lines(self) -> bool:
        return True
