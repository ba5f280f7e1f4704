"""Layouts like R2R's, whose files have a record for each path, or a row for each instruction."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import as_id

OWN_FIELDS = ("instruction", "instructions")
"""Where a dataset has its own texts."""
ROUTE_FIELDS = frozenset(
    (
        *("id", "path_id", "instr_id", "instruction_id", "scan", "path", "heading", "distance"),
        *("instruction", "instructions", "instr_encoding", "instr_encodings", "language", "split"),
    )
)


def row_id(record: Mapping[str, Any], where: str) -> str | None:
    """Return the id that a record gives to its one instruction."""
    for name in ("instr_id", "instruction_id"):
        if record.get(name) is not None:
            return as_id(record[name], where)
    return None


def numbered_path(name: str | None) -> str | None:
    """Return the path of an id ``<path_id>_<k>``."""
    path, _, number = (name or "").rpartition("_")
    return path if path and number.isdecimal() else None


def language_of(record: Mapping[str, Any]) -> str:
    return str(record.get("language") or "en").lower()[:2]


def is_row(record: Mapping[str, Any]) -> bool:
    """Say whether a record is one instruction, where others may be for the same path."""
    if "instructions" not in record:
        return "instruction" in record
    if record.get("instr_id") is None and record.get("instruction_id") is None:
        return False
    texts = record["instructions"]
    return "instruction" in record or not isinstance(texts, list) or len(texts) == 1


class RouteLayout(DatasetLayout):
    """Reads both groupings of a dataset's records as the same instructions, with the same ids."""

    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()

    def entry(
        self, record: dict[str, Any], path_id: Any, where: str, extra: Mapping[str, Any]
    ) -> Entry:
        """Read a record of the path ``path_id``. A row with no id is numbered within its path."""
        if "instr_encoding" in record and record.keys().isdisjoint(("instruction", "instructions")):
            raise WaywordError(
                f"{where} holds token ids and no text. Use the split's own or _enc.json file."
            )
        item = dict(record)
        if path_id is not None:
            item["path_id"] = path_id
        row = is_row(record)
        if row and "instruction" in record:
            item["instructions"] = record["instruction"]
        if self.to_score:
            item.setdefault("instructions", [])
        if self.to_score and record.get("heading") is None:
            episode = replace(parse_episode(item | {"heading": 0}, where), heading=math.nan)
        else:
            episode = parse_episode(item, where)
        if not row or len(episode.instructions) != 1:
            return Entry(episode, extra=extra)
        name = row_id(record, where) or str(record.get("id"))
        if not row_id(record, where) and numbered_path(name) != episode.path_id:
            name = f"{episode.path_id}_{self._rows[episode.path_id]}"
        self._rows[episode.path_id] += 1
        return Entry(episode, name, language_of(record), extra)
