"""Room-to-Room (Anderson et al. 2018), whose layout R4R, FGR2R and ``_enc.json`` files share."""

from typing import Any

from wayword.features.datasets.interface import Entry
from wayword.features.datasets.rows import ROUTE_FIELDS, RouteLayout, numbered_path, row_id


class R2R(RouteLayout):
    kind = "R2R"
    # The other layouts add to these fields, so they are asked first.
    rank = 1000
    fourth_optional = True
    fields = ROUTE_FIELDS | {"new_instructions", "chunk_view", "shortest_path"}

    def matches(self, record: dict[str, Any]) -> bool:
        return "scan" in record or "path" in record

    def read(self, record: dict[str, Any], where: str) -> Entry:
        path_id = record.get("path_id")
        if path_id is None:
            name = row_id(record, where)
            path_id = numbered_path(name) or name or record.get("id")
        return self.entry(record, path_id, where, {})
