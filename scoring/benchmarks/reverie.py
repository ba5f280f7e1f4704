"""REVERIE: a route succeeds where its target can be seen, and must also name that object."""

import math
import operator
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wayword.features.datasets.continuous import position
from wayword.features.formats.object_files import visible_objects
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.records import as_id, id_as_given, read_json
from wayword.scoring.benchmarks.interface import SUCCESS_METRES, Benchmark, efficiency, length
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.split import Batch

_FIELDS = ("predobjid", "pred_objid", "pred_obj_id")
_GROUNDING = ("rgs", "rgspl")


def _chosen(batch: Batch) -> list[str | None] | None:
    """Return the object that each route names, or None if the predictions name no objects."""
    field = next((name for name in _FIELDS for record in batch.records if name in record), None)
    if field is None:
        return None
    if lost := [
        i for i, record in zip(batch.items, batch.records, strict=True) if field not in record
    ]:
        raise WaywordError(
            f"{listing(lost)} have no predObjId. Give null where there is no object."
        )
    values = (record[field] for record in batch.records)
    # A data frame writes a missing id as NaN, and then the others as floats.
    nothing = ("none", "null", "nan", "")
    return [
        None if str(value).strip().lower() in nothing else as_id(value, f"predObjId of {item}")
        for item, value in zip(batch.items, values, strict=True)
    ]


class ReverieRules(Benchmark):
    """``duet`` and ``hamt`` measure SPL by the reference's length, and not by the shortest path.

    The 2022 release also wants a goal within 3 m of the object. ``first-release`` waives that.
    """

    kind = "REVERIE"
    names = ("pl", "sr", "osr", "spl", *_GROUNDING)
    rules = ("official", "duet", "hamt", "first-release")
    takes = ("objects", "object_positions")
    jumps = True

    @cached_property
    def _near(self) -> bool:
        """Whether a goal must be near its object. Only the first release gives distances."""
        later = not any(extra["first_release"] for extra in self.extras.values())
        if self.options.object_positions and (not later or self.rule == "first-release"):
            raise WaywordError(f"The first release's rule for {self.file} reads no positions.")
        return later and self.rule != "first-release"

    @cached_property
    def _unjudged(self) -> str | None:
        if any(extra["object"] is None for extra in self.extras.values()):
            return f"{self.file} holds no goals."
        if not self.options.objects:
            return "REVERIE's goals are where its objects can be seen: name them with --objects."
        if self._near and not self.options.object_positions:
            return (
                f"{self.file} is of REVERIE's 2022 release, whose goals need BBoxes_v2 as "
                "--objects and objpos.json as --object-positions. --rule first-release judges "
                "it by the first release's rule."
            )
        return None

    @cached_property
    def _goals(self) -> dict[str, set[int]]:
        assert self.options.objects is not None
        episodes, file = self.split.references.episodes, self.options.object_positions
        visible = visible_objects(self.options.objects, {e.scan for e in episodes.values()})
        places, goals = read_json(file) if file else None, {}
        for path, episode in episodes.items():
            graph, target = self.split.graph(path), self.extras[path]["object"]
            seen = visible.get((episode.scan, target), set())
            goals[path] = {graph.index[name] for name in seen if name in graph.index}
            if file:
                scan = places.get(episode.scan) if isinstance(places, dict) else None
                point = scan.get(target) if isinstance(scan, dict) else None
                at = position(point, f"{file}, object {target} of scan {episode.scan}")
                goals[path] = {
                    n for n in goals[path] if math.dist(graph.positions[n], at) <= SUCCESS_METRES
                }
        if lost := [path for path, own in goals.items() if not own]:
            raise WaywordError(
                f"By {self.options.objects}, {len(lost):,} targets of {self.file} have no goal: "
                f"{listing(lost)}. Give the whole of that release's objects."
            )
        return goals

    def lacking(self, batch: Batch) -> dict[str, str]:
        if self._unjudged:
            return self.only_length(self._unjudged)
        reason = "The predictions have no predObjId."
        return dict.fromkeys(_GROUNDING, reason) if _chosen(batch) is None else {}

    def signature(self) -> list[str]:
        if self._unjudged:
            return super().signature()
        goals = {
            path: (self.extras[path]["object"], sorted(own)) for path, own in self._goals.items()
        }
        return [*super().signature(), f"objects:{fingerprint(goals)[:12]}"]

    def compute(self, batch: Batch) -> Columns:
        found = super().compute(batch)
        if not self._unjudged and (chosen := _chosen(batch)) is not None:
            # As officially, the right object counts wherever the agent stopped.
            targets = (self.extras[path]["object"] for path in batch.paths)
            found["rgs"] = np.array([*map(operator.eq, chosen, targets)], np.float64)
            found["rgspl"] = found["rgs"] * found["efficiency"]
        return {name: values for name, values in found.items() if name in self.names}

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, route = batch.paths[number], batch.routes[number]
        graph, reference = self.split.graph(path), self.split.nodes[path]
        walked = length(graph, route)
        if self._unjudged:
            return {"pl": walked}
        along = self.rule in ("duet", "hamt")
        weight = efficiency(
            length(graph, reference if along else [route[0], reference[-1]]), walked
        )
        goals = self._goals[path]
        success, passed = route[-1] in goals, not goals.isdisjoint(route)
        return {
            "pl": walked,
            "sr": success,
            "osr": passed,
            "spl": success * weight,
            "efficiency": weight,
        }

    def columns(self, batch: Batch) -> Columns:
        return super().columns(batch) | ({"answer": c} if (c := _chosen(batch)) is not None else {})

    def submission(self, batch: Batch) -> Any:
        if (chosen := _chosen(batch)) is None:
            raise WaywordError("REVERIE's leaderboard needs a predObjId, or null, with each route.")
        objects = (name and id_as_given(name) for name in chosen)
        routes = zip(super().submission(batch), objects, strict=True)
        return [entry | {"predObjId": name} for entry, name in routes]
