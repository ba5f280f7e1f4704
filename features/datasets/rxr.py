"""The guide files of Room-Across-Room (Ku et al. 2020), with a record for each instruction."""

from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.support.records import as_id


class RxR(DatasetLayout):
    kind = "RxR"
    rank = 20
    joins = True

    def matches(self, record: dict[str, Any]) -> bool:
        return "instruction" in record and "instructions" not in record

    def read(self, record: dict[str, Any], where: str) -> Entry:
        name = as_id(record.get("instruction_id", record.get("instr_id")), where)
        # The test splits hide which instructions share a path.
        item = {"path_id": name, **record, "instructions": [record.get("instruction")]}
        return Entry(
            parse_episode(item, where), name, str(record.get("language", "en")).lower()[:2]
        )
