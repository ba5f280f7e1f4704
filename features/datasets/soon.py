"""SOON (Zhu et al. 2021): the leaderboard's files, and DUET's, which have a line for each path."""

import math
from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import as_id

_FULL_TEXT = 4
_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")


def _corners(target: dict[str, Any]) -> list[tuple[float, float]]:
    """Scale a box as a submission scales its point: a whole turn is 1, and level is a half."""
    return [
        (target[name]["heading"] / math.tau, (target[name]["elevation"] + math.pi) / math.tau)
        for name in _CORNERS
    ]


class Soon(DatasetLayout):
    """An item with several starts gives a path for each, named ``<instr_id>_<number>``."""

    kind = "SOON"
    rank = 14

    def matches(self, record: dict[str, Any]) -> bool:
        texts = record.get("instructions")
        structured = isinstance(texts, list) and texts and isinstance(texts[0], list | dict)
        return "bboxes" in record or bool(structured and "path" in record)

    def read(self, record: dict[str, Any], where: str) -> list[Entry]:
        boxes = record.get("bboxes", [])
        extra = {"boxes": {box["image_id"]: _corners(box["target"]) for box in boxes}}
        texts = [t["full" if isinstance(t, dict) else _FULL_TEXT] for t in record["instructions"]]
        scan = record.get("scan") or boxes[0]["scan"]
        item = {"heading": 0, **record, "scan": scan, "instructions": texts}
        if not isinstance(record["path"][0], list):
            return [Entry(parse_episode(item, where), extra=extra)]
        if "instr_id" not in record:
            raise WaywordError(f"{where} has no instr_id. Use the leaderboard's copy of the split.")
        names = (f"{as_id(record['instr_id'], where)}_{n}" for n in range(len(record["path"])))
        return [
            Entry(parse_episode(item | {"path_id": name, "path": path}, where), name, extra=extra)
            for name, path in zip(names, record["path"], strict=True)
        ]
