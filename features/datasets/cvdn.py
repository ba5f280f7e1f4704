"""Navigation from Dialog History, of CVDN (Thomason et al. 2019), and HAMT's copy of it."""

from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.datasets.rows import ROUTE_FIELDS
from wayword.features.episodes import parse_episode
from wayword.features.support.records import as_id


class Cvdn(DatasetLayout):
    """An episode's route is the trusted one, and its instruction is the dialogue and the target."""

    kind = "CVDN"
    rank = 15
    goals = ("planner_path", "player_path", "end_panos")
    fields = ROUTE_FIELDS | {
        *goals,
        *("inst_idx", "game_idx", "target", "start_pano", "start_heading", "dialog_history"),
        *("nav_history", "nav_camera", "nav_steps", "nav_idx"),
    }

    def matches(self, record: dict[str, Any]) -> bool:
        return record.keys() >= {"start_pano", "scan"}

    def read(self, record: dict[str, Any], where: str) -> Entry:
        start = record["start_pano"]
        name = as_id(record.get("inst_idx", record.get("instr_id")), where)
        if not isinstance(start, dict):
            start = {"pano": start, "heading": record.get("start_heading")}
        extra = {
            key: [as_id(v, where) for v in record[key]] for key in self.goals if record.get(key)
        }
        path = extra.get("planner_path", [start["pano"]])
        # The player is trusted if they found the place that the planner led to.
        if path[-1] in extra.get("player_path", [])[1:]:
            path = extra["player_path"]
        # The baseline's tags, <NAV> and <ORA>, are how the two roles' names begin.
        turns = record.get("dialog_history", ())
        said = [f"<{turn['role'].strip()[:3].upper()}> {turn['message']}" for turn in turns]
        text = " ".join([*said, f"<TAR> {record.get('target', '')}"])
        item = {"path_id": name, "path": path, "heading": start["heading"], "instructions": [text]}
        return Entry(parse_episode(record | item, where), name, extra=extra)
