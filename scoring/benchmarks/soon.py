"""SOON: a route succeeds near its goal, and must also point into the object's box."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.files import fingerprint
from wayword.features.support.records import as_id, fields, id_as_given
from wayword.scoring.benchmarks.interface import SUCCESS_METRES, Benchmark, efficiency, length
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.values import parse_route, plain
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.split import Batch

Point = tuple[float, float]
_POINTING = ("det_sr", "det_spl")


def strictly_inside(point: Point, corners: Sequence[Point]) -> bool:
    """Say whether a point is inside a polygon, and on none of its sides."""
    (x, y), inside = point, False
    for (ax, ay), (bx, by) in pairwise([*corners, corners[0]]):
        side = (bx - ax) * (y - ay) - (by - ay) * (x - ax)
        if side == 0 and min(ax, bx) <= x <= max(ax, bx) and min(ay, by) <= y <= max(ay, by):
            return False
        inside ^= (ay > y) != (by > y) and (side > 0) == (by > ay)
    return inside


def _point(walk: Mapping[str, Any], where: str) -> Point | None:
    given = [walk.get(name) for name in ("obj_heading", "obj_elevation")]
    numbers = [value[0] if isinstance(value, list) and value else value for value in given]
    if numbers in ([None, None], [[], []]):
        return None
    if not all(type(number) in (int, float) for number in numbers):
        raise WaywordError(
            f"{where}: obj_heading and obj_elevation are [number], not {excerpt(given)}."
        )
    return cast(Point, tuple(numbers))


class SoonRules(Benchmark):
    """``det_sr`` is the success of localisation, and ``det_spl`` the paper's SFPL."""

    kind = "SOON"
    names = ("pl", "ne", "sr", "osr", "spl", *_POINTING)
    jumps = True

    def own_layout(self, content: Any, source: str) -> Predictions | None:
        """An instruction has a walk from each start, and that start says which path it is for."""
        records = [fields(item, source) for item in content] if isinstance(content, list) else []
        walks = [t if isinstance(t := r.get("trajectory"), list) else [t] for r in records]
        if not (walks and walks[0] and isinstance(walks[0][0], dict)):
            return None
        references, found = (
            self.split.references,
            Predictions(source, {}, {}, "instr_id", "trajectory", {}),
        )
        starts: dict[tuple[str, str], list[str]] = {}
        for name, path in references.instructions.items():
            starts.setdefault(
                (name.rpartition("_")[0], references.episodes[path].path[0]), []
            ).append(name)
        for record, own in zip(records, walks, strict=True):
            where = f"{source}, id {(name := as_id(record.get('instr_id'), source))}"
            for walk in (fields(walk, where) for walk in own):
                steps = parse_route(plain(walk.get("path")), where)
                # A start may stand twice among an instruction's paths.
                choices = starts.get((name, steps[0].viewpoint), [name])
                if (item := next((c for c in choices if c not in found.routes), None)) is None:
                    raise WaywordError(f"{where} has too many walks from {steps[0][0]}. Keep one.")
                found.routes[item], found.records[item] = steps, {"point": _point(walk, where)}
        return found

    def lacking(self, batch: Batch) -> dict[str, str]:
        if not all(extra["boxes"] for extra in self.extras.values()):
            return self.only_length(f"{self.file} holds no goals.")
        points = any(record.get("point") for record in batch.records)
        return {} if points else dict.fromkeys(_POINTING, "The predictions have no obj_heading.")

    def signature(self) -> list[str]:
        return [*super().signature(), f"goals:{fingerprint(self.extras)[:12]}"]

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        path, route = batch.paths[number], batch.routes[number]
        graph, end = self.split.graph(path), self.split.nodes[path][-1]
        box = self.extras[path]["boxes"].get(graph.viewpoints[route[-1]])
        goal, walked = route[-1] if box else end, length(graph, route)
        away = graph.distances[:, goal]
        success = away[route[-1]] < SUCCESS_METRES
        spl = success * efficiency(away[route[0]], walked)
        # As officially: the place nearest the reference's end is tested against the goal.
        nearest = route[int(graph.distances[route, end].argmin())]
        point = batch.records[number].get("point") if batch.records else None
        found = bool(box and point and strictly_inside(point, box))
        values = (
            walked,
            away[route[-1]],
            success,
            away[nearest] < SUCCESS_METRES,
            spl,
            found,
            found * spl,
        )
        return dict(zip(self.names, values, strict=True))

    def columns(self, batch: Batch) -> Columns:
        points = [json.dumps(p) if (p := record.get("point")) else None for record in batch.records]
        return super().columns(batch) | {"answer": points}

    def submission(self, batch: Batch) -> Any:
        walks: dict[str, list[dict[str, Any]]] = {}
        for entry, path, record in zip(
            super().submission(batch), batch.paths, batch.records, strict=True
        ):
            if (point := record.get("point")) is None:
                raise WaywordError(
                    f"SOON's leaderboard needs an obj_heading for {entry['instr_id']}."
                )
            # DUET's paths are <id>-<number>, and ours <id>_<number>.
            walks.setdefault(re.sub(r"[-_]\d+$", "", path), []).append(
                {
                    "path": entry["trajectory"],
                    "obj_heading": [point[0]],
                    "obj_elevation": [point[1]],
                }
            )
        return [{"instr_id": id_as_given(name), "trajectory": own} for name, own in walks.items()]
