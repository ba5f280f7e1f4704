"""Map2seq (Schumann and Riezler 2021) and Touchdown (Chen et al. 2019), which walk the streets."""

import math
from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import parse_episode
from wayword.features.navgraph import STREETS
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.records import fields


def _entry(name: Any, path: Any, degrees: Any, text: Any, where: str) -> Entry:
    try:
        heading = math.radians(float(degrees)) % math.tau
    except (TypeError, ValueError, OverflowError):
        heading = math.nan
    if math.isnan(heading):
        raise WaywordError(f"{where}: the first heading must be degrees, not {excerpt(degrees)}.")
    item = {"path_id": name, "scan": STREETS, "path": path, "heading": heading}
    episode = parse_episode(item | {"instructions": text}, where)
    return Entry(episode, episode.path_id)


class Touchdown(DatasetLayout):
    """An item is one route with one instruction. The search for the bear is left out."""

    kind = "Touchdown"
    rank = 12
    id_field = "route_id"

    def matches(self, record: dict[str, Any]) -> bool:
        return record.keys() >= {"route_panoids", self.id_field}

    def read(self, record: dict[str, Any], where: str) -> Entry:
        keys = self.id_field, "route_panoids", "start_heading", "navigation_text"
        name, path, degrees, text = (record[key] for key in keys)
        return _entry(name, path, degrees, text, where)


class Map2seq(Touchdown):
    """ORAR's files have Touchdown's layout. The first release nests each item's route."""

    kind = "Map2seq"
    rank = 13
    id_field = "id"

    def matches(self, record: dict[str, Any]) -> bool:
        nested = isinstance(record.get("route"), dict) and "instructions_id" in record
        return nested or "route_panoids" in record

    def read(self, record: dict[str, Any], where: str) -> Entry:
        if "route_panoids" in record:
            return super().read(record, where)
        route = fields(record["route"], where)
        path, degrees = route["pano_path"], route["initial_heading"]
        return _entry(record["instructions_id"], path, degrees, record["instructions"], where)
