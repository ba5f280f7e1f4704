"""HEAR (Zhao et al. 2024): R2R's routes, each with a speaker's text that people have labelled."""

from typing import Any

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.rows import ROUTE_FIELDS, RouteLayout

GENERATED = "original_instr"
MARKS = frozenset((GENERATED, "id2label"))
"""The fields by which its files are known."""
ANNOTATIONS = frozenset(
    ("id2label", "id2gold_alternative", "numbered_instruction", "success_locations")
)


class Hear(RouteLayout):
    """A record is one generated text, and repeats its path's instructions by people."""

    kind = "HEAR"
    instructions_of = "R2R"
    rank = 16
    fields = ROUTE_FIELDS | MARKS | ANNOTATIONS

    def matches(self, record: dict[str, Any]) -> bool:
        return record.keys() >= MARKS

    def read(self, record: dict[str, Any], where: str) -> list[Entry]:
        entry = self.entry(record | {"instr_id": None}, record.get("path_id"), where, {})
        self._rows[entry.episode.path_id] += 1
        return [entry] if self._rows[entry.episode.path_id] == 1 else []
