"""The storeys of a scan, found from the heights of its viewpoints."""

from typing import NamedTuple

import numpy as np

from wayword.features.geometry import Floats, Ints
from wayword.features.navgraph import NavGraph

_LEVEL_METRES = 0.4
"""Viewpoints within this of one height stand on one floor."""
_STOREY_METRES = 1.9
"""The least that two floors lie apart."""
_LEAST_VIEWPOINTS = 3
_SLOPE = 0.17
"""Radians, which is about 10 degrees. A steeper move climbs."""


class Floors(NamedTuple):
    heights: Floats
    """(F,): the cameras' height on each floor, from the lowest up."""
    nearest: Ints
    """(V,): each viewpoint's floor."""
    on_stairs: np.ndarray
    """(V,): whether it stands off that floor, and most of its moves climb or descend."""


def find_floors(graph: NavGraph) -> Floors:
    """Take the height that most viewpoints share as a floor, and then the next far from it."""
    every = graph.positions[:, 2]
    left = np.sort(every[graph.included] if graph.included.any() else every)
    crowd = np.searchsorted(left, left + _LEVEL_METRES, "right")
    crowd -= np.searchsorted(left, left - _LEVEL_METRES)
    heights: list[float] = []
    while len(left):
        # A lone viewpoint is a landing, unless it is a whole storey from any floor.
        best = crowd.argmax()
        level = float(np.median(left[abs(left - left[best]) <= _LEVEL_METRES]))
        gap = min((abs(level - height) for height in heights), default=np.inf)
        if crowd[best] >= _LEAST_VIEWPOINTS or gap > 1.3 * _STOREY_METRES:
            heights.append(level)
            kept = abs(left - level) > _STOREY_METRES
        else:
            kept = left != left[best]
        left, crowd = left[kept], crowd[kept]
    levels = np.sort(heights)
    away = abs(every[:, None] - levels)
    # A terrace also lies off the floors, but its viewpoints have level neighbours.
    moves = graph.moves
    level_moves = np.bincount(moves.source, abs(moves.elevation) < _SLOPE, len(every))
    steep = level_moves < np.bincount(moves.source, minlength=len(every)) / 2
    return Floors(levels, away.argmin(axis=1), steep & (away.min(axis=1) > _LEVEL_METRES))
