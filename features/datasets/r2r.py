"""Room-to-Room (Anderson et al. 2018), whose layout R4R, FGR2R and ``_enc.json`` files share."""

from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.support.errors import WaywordError


class R2R(DatasetLayout):
    kind = "R2R"
    # It comes last and takes any file, so that its message says what a record lacks.
    rank = 1000
    fourth_optional = True

    def matches(self, record: dict[str, Any]) -> bool:
        return True

    def read(self, record: dict[str, Any], where: str) -> Entry:
        if "instr_encoding" in record and "instructions" not in record:
            raise WaywordError(
                f"{where} holds token ids and no text. Use the split's R2R or _enc.json file."
            )
        return Entry(parse_episode(record, where))
