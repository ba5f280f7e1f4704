"""R2R-CE and RxR-CE: the two metrics that need no mesh."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from wayword.features.datasets.continuous import position
from wayword.features.datasets.interface import Entry
from wayword.features.episodes import MAX_STEPS
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.records import id_as_given, read_json
from wayword.scoring.benchmarks.interface import Benchmark
from wayword.scoring.benchmarks.warping import exact_dtw, fast_dtw
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.metrics.routes import SUCCESS_METRES
from wayword.scoring.split import Batch

_BY_MESH = ("ne", "sr", "osr", "spl", "sdtw")
_START_METRES = 0.1
"""How far from its start, on the floor plan, a route may begin. A step is 0.25 m."""


def _place(step: Any, where: str) -> tuple[float, float, float]:
    return position(step.get("position") if isinstance(step, dict) else step, where)


class ContinuousRules(Benchmark):
    """The official nDTW is FastDTW's. ``exact`` warps over all pairs of points."""

    kind = layout = "VLN-CE"
    names = ("pl", "ndtw", *_BY_MESH)
    main_metrics = ("ndtw",)
    rules = ("official", "exact")
    takes = ("ground_truth",)

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return {str(entry.instruction_id): entry for entry in self.split.references.entries}

    @cached_property
    def _truth(self) -> dict[str, list[tuple[float, float, float]]]:
        """The reference's positions, by instruction."""
        if (file := self.options.ground_truth) is None:
            return {}
        given, found = read_json(file), {}
        for name, entry in self._entries.items():
            known = given.get(entry.extra["episode"]) if isinstance(given, dict) else None
            points = known.get("locations") if isinstance(known, dict) else None
            where = f"{file}, episode {entry.extra['episode']}"
            found[name] = [position(p, where) for p in points] if isinstance(points, list) else []
            if not found[name] or self._astray(name, found[name][0]):
                raise WaywordError(
                    f"{where} has no locations that begin where {self.file} does. Give that "
                    "split's own _gt file."
                )
        return found

    def _astray(self, item: str, first: Sequence[float]) -> bool:
        start = self._entries[item].extra["start"]
        return math.hypot(first[0] - start[0], first[2] - start[2]) > _START_METRES

    def is_route(self, value: Any) -> bool:
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict):
            return "position" in first
        return isinstance(first, list) and len(first) == 3 and not isinstance(first[0], str)

    def is_reference(self, value: Any) -> bool:
        """Logs hold the true path in many forms, so none is taken to be a copy."""
        return False

    def parse(self, value: Any, where: str) -> Any:
        return value

    def prepare(self, path: str) -> None:
        """Need no graph."""

    def _route(self, item: str, path: str, steps: Any) -> list[Any]:
        if not (isinstance(steps, list) and 0 < len(steps) <= MAX_STEPS):
            raise WaywordError(f"Episode {item} must list 1 to {MAX_STEPS:,} positions.")
        points = [point for point, _ in groupby(_place(step, f"Episode {item}") for step in steps)]
        if self._astray(item, points[0]):
            start = self._entries[item].extra["start"]
            raise WaywordError(f"Episode {item} begins at {points[0]}, and must begin at {start}.")
        return points

    def lacking(self, batch: Batch) -> dict[str, str]:
        found = dict.fromkeys(_BY_MESH, "They measure along the floor, which needs Habitat's mesh.")
        reason = "It needs the split's _gt file, as --ground-truth. A test split has none."
        return found | ({} if self._truth else {"ndtw": reason})

    def signature(self) -> list[str]:
        starts = {name: (e.episode.scan, e.extra["start"]) for name, e in self._entries.items()}
        refs = fingerprint(starts, self._truth)[:12]
        return ["routes", f"refs:{refs}", f"benchmark:{self.kind}", f"rule:{self.rule}"]

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        points: Any = batch.routes[number]
        found = {"pl": sum(math.dist(*step) for step in pairwise(points))}
        if truth := self._truth.get(batch.items[number]):
            warp = exact_dtw if self.rule == "exact" else fast_dtw
            found["ndtw"] = math.exp(-warp(points, truth) / (SUCCESS_METRES * len(truth)))
        return found

    def columns(self, batch: Batch) -> Columns:
        routes: Any = batch.routes
        return {
            "scan": [self._entries[item].episode.scan for item in batch.items],
            "route": [[f"{x} {y} {z}" for x, y, z in route] for route in routes],
        }

    def submission(self, batch: Batch) -> Any:
        given = dict(zip(batch.items, batch.steps, strict=True))
        if self.in_lines:
            return [
                {
                    "instruction_id": id_as_given(item),
                    "path": [_place(step, item) for step in steps],
                }
                for item, steps in given.items()
            ]
        keys = "position", "heading", "stop"
        if bare := [
            i for i, steps in given.items() if any(k not in s for s in steps for k in keys)
        ]:
            raise WaywordError(
                f"R2R-CE's leaderboard needs a heading and stop at each step of {listing(bare)}."
            )
        return {
            item: [{k: step[k] for k in keys} for step in steps] for item, steps in given.items()
        }

    @property
    def in_lines(self) -> bool:
        return bool(next(iter(self._entries.values())).extra["rxr"])
