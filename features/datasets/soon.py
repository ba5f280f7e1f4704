"""SOON (Zhu et al. 2021): the leaderboard's files, and DUET's, which have a line for each path."""

import math
from dataclasses import replace
from itertools import count
from typing import Any

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.rows import ROUTE_FIELDS, RouteLayout, numbered_path, row_id
from wayword.features.episodes import parse_episode
from wayword.features.support.records import leaves

_FULL_TEXT = 4
"""An instruction lists attributes, relations, a room, its neighbours, and then the full text."""
_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")


def _corners(target: dict[str, Any]) -> list[tuple[float, float]]:
    """Scale a box as a submission scales its point: a whole turn is 1, and level is a half."""
    return [
        (target[name]["heading"] / math.tau, (target[name]["elevation"] + math.pi) / math.tau)
        for name in _CORNERS
    ]


def _full_texts(given: Any) -> list[Any]:
    """Return the full text of one instruction, or of each in a list."""
    if isinstance(given, dict):
        return [given["full"]]
    if not isinstance(given, list):
        return [given]
    if len(given) > _FULL_TEXT and all(isinstance(part, str) for part in given):
        return [given[_FULL_TEXT]]
    return [text for instruction in given for text in _full_texts(instruction)]


def _nests(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


class Soon(RouteLayout):
    """An item with several starts gives a path for each, named ``<instr_id>_<number>``.

    An item with no id goes by its place in the file, from 0.
    """

    kind = "SOON"
    rank = 14
    goals = ("boxes",)
    fields = ROUTE_FIELDS | {"bboxes"}

    def __init__(self) -> None:
        super().__init__()
        self._places = count()

    def matches(self, record: dict[str, Any]) -> bool:
        # A list of single words is one instruction's tokens, and not its parts.
        texts = record.get("instructions")
        in_parts = _nests(texts) and any(" " in str(part) for part in leaves(texts))
        in_parts = in_parts or _nests(record.get("path"))
        return "path" in record and ("bboxes" in record or in_parts)

    def read(self, record: dict[str, Any], where: str) -> list[Entry]:
        boxes = record.get("bboxes") or []
        extra = {"boxes": {box["image_id"]: _corners(box["target"]) for box in boxes}}
        item = {"heading": 0, **record}
        if boxes and not record.get("scan"):
            item["scan"] = boxes[0]["scan"]
        for field in record.keys() & {"instruction", "instructions"}:
            item[field] = _full_texts(record[field])
        name, place = row_id(record, where), next(self._places)
        if not _nests(record["path"]):
            return [self.entry(item, record.get("path_id", numbered_path(name)), where, extra)]
        if "instruction" in item:
            item["instructions"] = item["instruction"]
        entries = []
        for number, path in enumerate(record["path"]):
            path_id = f"{name or place}_{number}"
            episode = parse_episode(item | {"path_id": path_id, "path": path}, where)
            for text in episode.instructions:
                # The leaderboard takes one walk from each start, however many texts there are.
                k = self._rows[path_id]
                self._rows[path_id] += 1
                own = f"{path_id}_{k}" if k else path_id
                one = replace(episode, instructions=(text,))
                entries.append(Entry(one, own, extra=extra, optional=k > 0))
        return entries
