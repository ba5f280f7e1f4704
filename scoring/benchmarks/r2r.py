"""R2R and its kin, which judge a route by its distance from the reference path and its end."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import as_id, id_as_given, is_null
from wayword.scoring.benchmarks.interface import Benchmark
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.metrics.routes import SUCCESS_METRES, efficiency, route_metrics
from wayword.scoring.split import Batch

_OF_SUCCESS = ("sr", "spl", "sdtw")


class R2rRules(Benchmark):
    """These are also the rules of any layout that has none of its own.

    ``duet`` and ``hamt`` measure SPL by the reference's length, and not by the shortest path.
    ``hamt`` also keeps turns in place in its DTW.
    """

    kind = "R2R"
    names: ClassVar[tuple[str, ...]] = ("pl", "ne", "sr", "osr", "spl", "cls", "ndtw", "sdtw")
    main_metrics: ClassVar[tuple[str, ...]] = ("sr",)
    rules: ClassVar[tuple[str, ...]] = ("official", "duet", "hamt")

    def signature(self) -> list[str]:
        # These three differ only in their data, which the references' digest names.
        if self.kind not in ("R2R", "R4R", "RxR"):
            return super().signature()
        rule = [] if self.rule == "official" else [f"rule:{self.rule}"]
        return [self.split.route_signature, *rule]

    def compute(self, batch: Batch) -> Columns:
        if self.rule == "hamt":
            given = zip(batch.paths, batch.steps, strict=True)
            turning = [self.nodes(path, (step[0] for step in steps)) for path, steps in given]
            batch = replace(batch, routes=turning)
        by_graph: dict[NavGraph, list[int]] = defaultdict(list)
        for i, path in enumerate(batch.paths):
            by_graph[self.split.graph(path)].append(i)
        columns = {name: np.empty(len(batch.paths)) for name in R2rRules.names}
        for graph, members in by_graph.items():
            goals = [self.split.nodes[batch.paths[i]] for i in members]
            found = route_metrics(graph.distances, [batch.routes[i] for i in members], goals)
            for name, values in found.items():
                columns[name][members] = values
        if self.rule != "official":
            columns["spl"] = columns["sr"] * self._along_reference(batch, columns)
        return columns

    def _along_reference(self, batch: Batch, columns: Columns) -> Any:
        metres = np.array([self.split.metres.get(path, 0) for path in batch.paths])
        return efficiency(metres, columns["pl"])

    def columns(self, batch: Batch) -> Columns:
        if self.rule != "hamt":
            return super().columns(batch)
        # Two routes that differ only in their turns score differently.
        turns = [" ".join(step[0] for step in steps) for steps in batch.steps]
        return super().columns(batch) | {"answer": turns}


class R4rRules(R2rRules):
    """R4R (Jain et al. 2019) joins paths, so reaching the goal says little about following one."""

    kind = "R4R"
    fields = ("first_path_id", "second_path_id")
    main_metrics = ("cls",)


class RxrRules(R2rRules):
    kind = "RxR"
    main_metrics = ("ndtw",)

    def submission(self, batch: Batch) -> Any:
        routes = zip(batch.items, self.columns(batch)["route"], strict=True)
        return [{"instruction_id": id_as_given(item), "path": route} for item, route in routes]

    @property
    def in_lines(self) -> bool:
        return True


class ReturnRules(R2rRules):
    """R2R-Back (Chen et al. 2021): the agent stops at a midstop, and then returns to its start."""

    kind = "R2R-Back"
    names = ("pl", "ne", "sr", "spl", "cls", "ndtw", "sdtw")
    main_metrics = ("sr", "ndtw")
    rules = ("hamt",)
    fields = answers = ("midstop",)

    def _midstop(self, path: str) -> int:
        if (name := self.extras[path].get("midstop")) is None:
            raise WaywordError(f"{self.file}, path {path} has no midstop, which {self.kind} needs.")
        return self.nodes(path, [as_id(name, self.file)])[0]

    def prepare(self, path: str) -> None:
        super().prepare(path)
        self._midstop(path)

    def _stopped_at(self, batch: Batch, number: int) -> str | None:
        value, item = batch.records[number].get("midstop"), batch.items[number]
        if is_null(value):
            return None
        name = as_id(value, f"The midstop of {item}")
        if all(step[0] != name for step in batch.steps[number]):
            raise WaywordError(f"The midstop of {item} is {name}, which its route does not pass.")
        return name

    def lacking(self, batch: Batch) -> dict[str, str]:
        if any("midstop" in record for record in batch.records):
            return super().lacking(batch)
        reason = "The predictions have no midstop. Give one, or null, with each route."
        return dict.fromkeys(_OF_SUCCESS, reason) | super().lacking(batch)

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, name = batch.paths[number], self._stopped_at(batch, number)
        graph = self.split.graph(path)
        away = graph.distances[graph.index[name], self._midstop(path)] if name else np.inf
        return {"midstop": away < SUCCESS_METRES}

    def compute(self, batch: Batch) -> Columns:
        found = super().compute(batch)
        reached = np.array(Benchmark.compute(self, batch)["midstop"])
        found |= {name: np.where(reached, found[name], 0) for name in _OF_SUCCESS}
        return {name: found[name] for name in self.names}

    def columns(self, batch: Batch) -> Columns:
        found = super().columns(batch)
        stops = (self._stopped_at(batch, number) for number in range(len(batch.items)))
        turns = zip(found["answer"], stops, strict=True)
        return found | {"answer": [f"{route}; midstop {stop}" for route, stop in turns]}

    def submission(self, batch: Batch) -> Any:
        entries = enumerate(super().submission(batch))
        return [entry | {"midstop": self._stopped_at(batch, number)} for number, entry in entries]
