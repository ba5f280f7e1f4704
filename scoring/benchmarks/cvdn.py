"""CVDN: progress towards the goal region, and success at the end of a chosen path."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wayword.features.support.files import fingerprint
from wayword.features.support.records import id_as_given
from wayword.scoring.benchmarks.interface import Benchmark, length
from wayword.scoring.metrics.routes import SUCCESS_METRES, efficiency
from wayword.scoring.split import Batch

_BY_PATH = ("ne", "sr", "osr", "spl", "opsr")


class CvdnRules(Benchmark):
    """The rule names the path whose end is the goal. ``hamt`` aims at the goal region itself."""

    kind = layout = "CVDN"
    names = ("gp", "pl", *_BY_PATH)
    main_metrics = ("gp",)
    rules = ("trusted", "planner", "player", "hamt")

    @cached_property
    def _given(self) -> set[str]:
        """The lists that every item has."""
        return set.intersection(*map(set, self.extras.values()))

    def lacking(self, batch: Batch) -> dict[str, str]:
        if "end_panos" not in self._given:
            return self.only_length(f"{self.file} holds no goals.")
        if self.rule == "hamt":
            return dict.fromkeys(("ne", "opsr"), "HAMT's evaluator has no such metric.")
        reason = f"{self.file} holds no paths. --rule hamt needs none."
        return (
            {}
            if {"planner_path", "player_path"} <= self._given
            else dict.fromkeys(_BY_PATH, reason)
        )

    def signature(self) -> list[str]:
        return [*super().signature(), f"goals:{fingerprint(self.extras)[:12]}"]

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, route = batch.paths[number], batch.routes[number]
        graph, extra = self.split.graph(path), self.extras[path]
        walked, metres = length(graph, route), graph.distances[route]
        if "end_panos" not in self._given:
            return {"pl": walked}
        left = metres[:, self.nodes(path, extra["end_panos"])].min(axis=1)
        found = {"pl": walked, "gp": left[0] - left[-1]}
        if self.rule == "hamt":
            arrived = left[-1] == 0
            spl = efficiency(left[0], walked) if arrived else 0
            return found | {"sr": arrived, "osr": left.min() == 0, "spl": spl}
        if not {"planner_path", "player_path"} <= self._given:
            return found
        chosen = extra.get(f"{self.rule}_path", self.split.references.episodes[path].path)
        away, planned = metres[:, self.nodes(path, (chosen[-1], extra["planner_path"][-1]))].T
        success = away[-1] < SUCCESS_METRES
        # Where the goal is the start, staying scores 1 and moving scores 0.
        weight = efficiency(away[0], walked) if away[0] else walked == 0
        return found | {
            "ne": away[-1],
            "sr": success,
            "osr": away.min() < SUCCESS_METRES,
            "spl": weight if success else 0,
            "opsr": planned.min() < SUCCESS_METRES,
        }

    def submission(self, batch: Batch) -> Any:
        entries = super().submission(batch)
        return [{"inst_idx": id_as_given(entry.pop("instr_id"))} | entry for entry in entries]
