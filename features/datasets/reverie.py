"""REVERIE (Qi et al. 2020). Its objects share paths, so each item goes by its own id."""

from typing import Any

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.rows import (
    ROUTE_FIELDS,
    RouteLayout,
    is_row,
    numbered_path,
    row_id,
)
from wayword.features.support.records import as_id

_TARGETS = ("objid", "obj_id")
_FIRST_RELEASE = ("distance", "instructions_l", "ix")


class Reverie(RouteLayout):
    kind = "REVERIE"
    rank = 18
    goals = ("object",)
    # The last two are DUET's lists of the viewpoints that see the target.
    fields = ROUTE_FIELDS | {*_TARGETS, *_FIRST_RELEASE, "end_vps", "pos_vps"}

    def matches(self, record: dict[str, Any]) -> bool:
        if "scan" not in record:
            return False
        if not record.keys().isdisjoint(_TARGETS):
            return True
        # The test split names no object and no path, and shows only the start.
        if "id" not in record or "path_id" in record:
            return False
        path = record.get("path")
        if not (isinstance(path, list) and len(path) == 1) and not numbered_path(str(record["id"])):
            return False
        return not is_row(record) or numbered_path(row_id(record, "")) == str(record["id"])

    def read(self, record: dict[str, Any], where: str) -> Entry:
        given = (record[name] for name in _TARGETS if record.get(name) is not None)
        target = next((as_id(value, where) for value in given), None)
        name = record.get("id")
        # A row's `id` may be its instruction's, or its number.
        if name is None or is_row(record):
            if path := numbered_path(row_id(record, where)):
                name = path
            elif target and "path_id" in record:
                name = f"{as_id(record['path_id'], where)}_{target}"
        extra = {"object": target, "first_release": not record.keys().isdisjoint(_FIRST_RELEASE)}
        return self.entry(record, name, where, extra)
