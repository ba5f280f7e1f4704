"""REVERIE (Qi et al. 2020). Its objects share paths, so each item goes by its own id."""

from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.support.records import as_id


class Reverie(DatasetLayout):
    kind = "REVERIE"
    rank = 30
    id_field = "id"

    def matches(self, record: dict[str, Any]) -> bool:
        # The test split names no object and no path.
        return record.keys() >= {"id", "scan"} and ("objid" in record or "path_id" not in record)

    def read(self, record: dict[str, Any], where: str) -> Entry:
        extra = {
            "object": as_id(record["objid"], where) if "objid" in record else None,
            "first_release": not record.keys().isdisjoint(("distance", "instructions_l", "ix")),
        }
        return Entry(parse_episode(record | {"path_id": record.get("id")}, where), extra=extra)
