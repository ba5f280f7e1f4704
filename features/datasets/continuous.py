"""R2R-CE and RxR-CE (Krantz et al. 2020), whose routes are positions in Habitat and no graph's."""

from pathlib import PurePosixPath
from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.datasets.rows import language_of
from wayword.features.episodes import Episode, check_text
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.records import as_id


def position(value: Any, where: object) -> tuple[float, float, float]:
    """Check a point in space, in metres."""
    numbers = isinstance(value, list) and all(type(v) in (int, float) for v in value)
    if not (numbers and len(value) == 3 and all(abs(v) < 1e9 for v in value)):
        raise WaywordError(f"{where}: a position is [x, y, z], not {excerpt(value)}.")
    return float(value[0]), float(value[1]), float(value[2])


class Continuous(DatasetLayout):
    """A record is one instruction. Those of one trajectory are one path's, which has no route."""

    kind = "VLN-CE"
    rank = 12
    joins = True
    goals = ("start",)

    def matches(self, record: dict[str, Any]) -> bool:
        return record.keys() >= {"episode_id", "scene_id"}

    def read(self, record: dict[str, Any], where: str) -> Entry:
        said, episode = record["instruction"], as_id(record["episode_id"], where)
        name = as_id(said.get("instruction_id", episode), where)
        extra = {
            "episode": episode,
            "start": position(record["start_position"], where),
            "rxr": "instruction_id" in said,
        }
        path, scan = (
            as_id(record.get("trajectory_id", name), where),
            PurePosixPath(record["scene_id"]),
        )
        texts = (check_text(said["instruction_text"], where),)
        return Entry(
            Episode(path, scan.stem, (), 0, texts), name, language_of(said), extra, episode
        )
