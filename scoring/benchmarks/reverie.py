"""REVERIE: a route succeeds where its target can be seen, and must also name that object."""

import logging
import math
import operator
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wayword.features.datasets.continuous import position
from wayword.features.formats.object_files import read_objects
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.records import as_id, id_as_given, is_null, read_json
from wayword.scoring.benchmarks.interface import Benchmark, length
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.metrics.routes import SUCCESS_METRES, efficiency
from wayword.scoring.split import Batch

log = logging.getLogger(__name__)

_FIELDS = ("predobjid", "pred_objid", "pred_obj_id")
_NO_OBJECT = ("0", "-1")
"""What stands for null in a copy of the field that must hold numbers."""
_GROUNDING = ("rgs", "rgspl")


def _object_id(value: Any, item: str, target: str | None) -> str | None:
    """Check that a value has the form of an object's id. Another object's is just a miss."""
    if is_null(value):
        return None
    name = as_id(value, f"predObjId of {item}")
    numbered = target is None or target.isdecimal()
    if not re.fullmatch(r"-?\d+" if numbered else r"[\w-]+", name):
        raise WaywordError(
            f"predObjId of {item} is {excerpt(value)}, which is no object's id. Give the id as the "
            "objects' files have it, or null for no object."
        )
    return name


class ReverieRules(Benchmark):
    """``duet`` and ``hamt`` measure SPL by the reference's length, and not by the shortest path.

    The 2022 release also wants a goal within 3 m of the object. ``first-release`` waives that.
    """

    kind = layout = "REVERIE"
    names = ("pl", "sr", "osr", "spl", *_GROUNDING)
    main_metrics = ("rgspl", "spl")
    rules = ("official", "duet", "hamt", "first-release")
    takes = ("objects", "object_positions")
    jumps = True

    @cached_property
    def _near(self) -> bool:
        """Whether a goal must be near its object. Where digests cannot tell, fields do."""
        later = not any(extra["first_release"] for extra in self.extras.values())
        if self.provenance.status == "official":
            later = "2022" in self.provenance.official
        if self.options.object_positions and (not later or self.rule == "first-release"):
            raise WaywordError(f"The first release's rule for {self.file} reads no positions.")
        return later and self.rule != "first-release"

    @cached_property
    def _unjudged(self) -> str | None:
        if any(extra["object"] is None for extra in self.extras.values()):
            return f"{self.file} names no objects, as REVERIE's test split does not."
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
        graphs = {episode.scan: self.split.graph(path) for path, episode in episodes.items()}
        visible, listed = read_objects(self.options.objects, graphs)
        # A viewpoint with no file would seem to see nothing, and so lower the scores.
        every = {(scan, name) for scan, graph in graphs.items() for name in graph.index}
        if listed and (absent := sorted(every - listed)):
            raise WaywordError(
                f"{self.options.objects} lacks the files of {len(absent):,} viewpoints: "
                f"{listing(map('_'.join, absent), 3)}. Give the whole of that release's objects."
            )
        places = read_json(file) if file else None
        goals, lost = {}, []
        for path, episode in episodes.items():
            graph, target = self.split.graph(path), self.extras[path]["object"]
            seen = visible.get((episode.scan, target), set())
            goals[path] = {graph.index[name] for name in seen if name in graph.index}
            if not goals[path]:
                lost.append(path)
            # As officially, a target that is seen only from farther away is never reached.
            if file:
                scan = places.get(episode.scan) if isinstance(places, dict) else None
                point = scan.get(target) if isinstance(scan, dict) else None
                at = position(point, f"{file}, object {target} of scan {episode.scan}")
                goals[path] = {
                    n for n in goals[path] if math.dist(graph.positions[n], at) <= SUCCESS_METRES
                }
        if lost:
            raise WaywordError(
                f"By {self.options.objects}, {len(lost):,} targets of {self.file} have no goal: "
                f"{listing(lost)}. Give the whole of that release's objects."
            )
        return goals

    def _chosen(self, batch: Batch) -> list[str | None] | None:
        """Return the object that each route names, or None if the predictions name no objects."""
        found = {}
        for field in (name for name in _FIELDS if any(name in record for record in batch.records)):
            given = list(zip(batch.items, batch.paths, batch.records, strict=True))
            if lost := [item for item, _, record in given if field not in record]:
                raise WaywordError(
                    f"{listing(lost)} have no predObjId. Give null where there is no object."
                )
            found[field] = [_object_id(r[field], i, self.extras[p]["object"]) for i, p, r in given]
        if not found:
            return None
        used = {field: objects for field, objects in found.items() if any(objects)} or found
        chosen = []
        for item, *objects in zip(batch.items, *used.values(), strict=True):
            named = set(objects) - ({None, *_NO_OBJECT} if None in objects else set())
            if len(named) > 1:
                both = (f"{name} in {field}" for name, field in zip(objects, used, strict=True))
                raise WaywordError(
                    f"The route for {item} names different objects: {' and '.join(both)}. Keep one "
                    "of those fields."
                )
            chosen.append(next(iter(named), None))
        return chosen

    def lacking(self, batch: Batch) -> dict[str, str]:
        if self._unjudged:
            return self.only_length(self._unjudged)
        reason = "The predictions have no predObjId."
        return dict.fromkeys(_GROUNDING, reason) if self._chosen(batch) is None else {}

    def signature(self) -> list[str]:
        if self._unjudged:
            return super().signature()
        goals = {
            path: (self.extras[path]["object"], sorted(own)) for path, own in self._goals.items()
        }
        return [*super().signature(), f"objects:{fingerprint(goals)[:12]}"]

    def compute(self, batch: Batch) -> Columns:
        found = super().compute(batch)
        if not self._unjudged and (chosen := self._chosen(batch)) is not None:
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
            "spl": weight if success else 0,
            "efficiency": weight,
        }

    def columns(self, batch: Batch) -> Columns:
        return super().columns(batch) | (
            {"answer": c} if (c := self._chosen(batch)) is not None else {}
        )

    def submission(self, batch: Batch) -> Any:
        if (chosen := self._chosen(batch)) is None:
            log.warning("The routes name no objects, so each predObjId is null and RGS will be 0.")
            chosen = [None] * len(batch.items)
        objects = (name and id_as_given(name) for name in chosen)
        routes = zip(super().submission(batch), objects, strict=True)
        return [entry | {"predObjId": name} for entry, name in routes]
