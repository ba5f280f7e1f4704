"""SOON: a route succeeds near its goal, and must also point into the object's box."""

import json
import logging
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.files import fingerprint
from wayword.features.support.records import fields, id_as_given
from wayword.scoring.benchmarks.interface import Benchmark, length
from wayword.scoring.inputs.values import PredictedRoute, parse_route, plain
from wayword.scoring.metrics.interface import Columns
from wayword.scoring.metrics.routes import SUCCESS_METRES, efficiency
from wayword.scoring.split import Batch

log = logging.getLogger(__name__)

Point = tuple[float, float]
_POINTING = ("det_sr", "det_spl")
_DUET_ID = re.compile(r"(.+)-(\d+)_(\d+)")
_NOWHERE = (0.0, 0.0)
"""The leaderboard has no null. This point's elevation is -pi, which no box can hold."""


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
    given = [plain(walk.get(name)) for name in ("obj_heading", "obj_elevation")]
    numbers = [value[0] if isinstance(value, list) and value else value for value in given]
    if numbers in ([None, None], [[], []]):
        return None
    if not all(type(number) in (int, float) and 0 <= number <= 1 for number in numbers):
        raise WaywordError(
            f"{where}: obj_heading and obj_elevation are each [a number from 0 to 1], not "
            f"{excerpt(given)}. Divide the heading, and the elevation plus pi, by 2 pi."
        )
    return cast(Point, tuple(numbers))


def _walks_in(value: Any) -> list[dict[str, Any]]:
    """Return the objects that each hold a walk: the leaderboard's list, or DUET's single one."""
    parts = value if isinstance(value, list) else [value]
    if not (parts and isinstance(parts[0], dict) and "path" in fields(parts[0], "")):
        return []
    return [fields(part, "A walk of SOON") for part in parts]


def _item_of(path: str) -> str:
    """Return the leaderboard's id of a path. DUET's are <id>-<number>, and ours <id>_<number>."""
    return re.sub(r"[-_]\d+$", "", path)


def _text_number(instruction: str, path: str) -> int:
    number = instruction.removeprefix(path).lstrip("_")
    return int(number) if number.isdecimal() else 0


class SoonRules(Benchmark):
    """``det_sr`` is the success of localisation, and ``det_spl`` the paper's SFPL."""

    kind = layout = "SOON"
    names = ("pl", "ne", "sr", "osr", "spl", *_POINTING)
    main_metrics = ("det_spl", "spl")
    jumps = True

    @cached_property
    def _starts(self) -> dict[tuple[str, str], list[str]]:
        """The instructions of each of the leaderboard's items that begin at each viewpoint."""
        references = self.split.references
        found: dict[tuple[str, str], list[str]] = {}
        ordered = sorted(references.instruction_paths.items(), key=lambda pair: _text_number(*pair))
        for name, path in ordered:
            found.setdefault((_item_of(path), references.episodes[path].path[0]), []).append(name)
        return found

    def is_route(self, value: Any) -> bool:
        return bool(_walks_in(value)) or super().is_route(value)

    def _instruction(self, item: str, start: str, taken: Container[str], where: str) -> str:
        """Name a walk's instruction, given the leaderboard's id or DUET's. Others stay as given."""
        known = self.split.references.instruction_paths
        if duet := _DUET_ID.fullmatch(item):
            path = f"{duet[1]}_{duet[2]}"
            ours = path if duet[3] == "0" else f"{path}_{duet[3]}"
            if item in known or ours in self._starts.get((duet[1], start), ()):
                return item if item in known else ours
            item = duet[1]
        # A start may stand twice among an item's paths.
        choices = self._starts.get((item, start), [item])
        if (name := next((choice for choice in choices if choice not in taken), None)) is None:
            raise WaywordError(f"{where} has too many walks from {start}. Keep one.")
        return name

    def walks(self, given: Iterable[PredictedRoute], source: str) -> list[PredictedRoute]:
        """An item has a walk from each start, and that start says which path it is for."""
        found, taken = [], set[str]()
        for item, value, record in given:
            where = f"{source}, id {item}"
            for own in _walks_in(value) or [{**record, "path": value}]:
                steps = parse_route(plain(own.get("path")), where)
                name = self._instruction(item, steps[0].viewpoint, taken, where)
                taken.add(name)
                found.append(PredictedRoute(name, steps, {"point": _point(own, where)}))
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
        spl = efficiency(away[route[0]], walked) if success else 0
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
            spl if found else 0,
        )
        return dict(zip(self.names, values, strict=True))

    def columns(self, batch: Batch) -> Columns:
        points = [json.dumps(p) if (p := record.get("point")) else None for record in batch.records]
        return super().columns(batch) | {"answer": points}

    def submission(self, batch: Batch) -> Any:
        if not all(record.get("point") for record in batch.records):
            log.warning("Walks with no obj_heading are written with a point that is in no box.")
        walks: dict[str, list[dict[str, Any]]] = {}
        for entry, path, record in zip(
            super().submission(batch), batch.paths, batch.records, strict=True
        ):
            point = record.get("point") or _NOWHERE
            walks.setdefault(_item_of(path), []).append(
                {
                    "path": entry["trajectory"],
                    "obj_heading": [point[0]],
                    "obj_elevation": [point[1]],
                }
            )
        return [{"instr_id": id_as_given(name), "trajectory": own} for name, own in walks.items()]
