"""The guide files of Room-Across-Room (Ku et al. 2020), with a record for each instruction."""

from typing import Any

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.rows import ROUTE_FIELDS, RouteLayout, is_row, numbered_path
from wayword.features.support.records import as_id

_OWN_FIELDS = ("timed_instruction", "edit_distance", "annotator_id")


class RxR(RouteLayout):
    kind = "RxR"
    rank = 20
    joins = True
    fields = ROUTE_FIELDS | {*_OWN_FIELDS}

    def matches(self, record: dict[str, Any]) -> bool:
        """Its instructions have ids of their own, which do not show their paths."""
        name = record.get("instruction_id")
        if not is_row(record) or name is None or numbered_path(str(name)):
            return False
        return "instr_id" not in record or not record.keys().isdisjoint(("language", *_OWN_FIELDS))

    def read(self, record: dict[str, Any], where: str) -> Entry:
        name = as_id(record.get("instruction_id", record.get("instr_id")), where)
        # The test splits hide which instructions share a path.
        return self.entry(record | {"instr_id": name}, record.get("path_id", name), where, {})
