"""Connectivity files as the simulator sees them.

This uses only the standard library: importing NumPy takes longer than the first episode.
"""

import gzip
import json
import math
from array import array
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple


class Link(NamedTuple):
    """A neighbour as seen from a viewpoint, in the world's radians and in metres."""

    node: "Node"
    heading: float
    elevation: float
    distance: float
    across: float
    """The distance on the floor plan."""


class Node:
    """One viewpoint of a scan. Its position has the simulator's 32 bits."""

    def __init__(self, entry: dict[str, Any], ix: int, scan: list["Node"]) -> None:
        self.name, self.ix, self.pose = str(entry["image_id"]), ix, entry["pose"]
        self.x, self.y, self.z = array("f", self.pose[3:12:4])
        self.included, self._open, self._scan = entry["included"], entry["unobstructed"], scan

    @cached_property
    def links(self) -> list[Link]:
        found = []
        for other, unobstructed in zip(self._scan, self._open, strict=True):
            if unobstructed and other.included and other is not self:
                dx, dy, dz = array("f", (other.x - self.x, other.y - self.y, other.z - self.z))
                across = math.hypot(dx, dy)
                angles = math.atan2(dx, dy), math.atan2(dz, across)
                found.append(Link(other, *angles, math.hypot(across, dz), across))
        return found


@cache
def read_scan(folder: str, scan: str) -> dict[str, Node] | None:
    """Return a scan's viewpoints by id, or None if the folder has no such scan."""
    if not Path(folder).is_dir():
        raise ValueError(f"MatterSim: there is no folder {folder}. Name it with setNavGraphPath.")
    plain = Path(folder, f"{scan}_connectivity.json")
    if not (file := plain if plain.is_file() else Path(f"{plain}.gz")).is_file():
        return None
    nodes: list[Node] = []
    try:
        data = file.read_bytes()
        entries = json.loads(data if file is plain else gzip.decompress(data))
        nodes += (Node(entry, ix, nodes) for ix, entry in enumerate(entries))
    except (EOFError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"MatterSim: {file} is not a whole connectivity file ({error!r}). Fetch it again."
        ) from None
    return {node.name: node for node in nodes}
