"""OpenStreetMap's places: shops, parks, traffic lights and the like."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wayword.features.geometry import Floats, Ints

NEAR_METRES = 40
"""A route passes the places within this of one of its nodes."""
FAR_METRES = 70
"""No place is seen from further away."""
LIGHT = "traffic light"

_KIND_TAGS = ("highway", "railway", "amenity", "shop", "leisure", "tourism", "historic", "landuse")
_AS_PEOPLE_SAY = {
    "traffic signals": LIGHT,
    "bicycle rental": "bike rental",
    "place of worship": "church",
    "parking": "parking lot",
    "pitch": "sports court",
    "yes": "shop",
}
_TILE_METRES = 150


def kind_of(tags: Mapping[str, object]) -> str:
    """Return what a place is, in an instruction's words, from its OpenStreetMap tags."""
    value = next((str(tags[key]) for key in _KIND_TAGS if tags.get(key)), "place")
    kind = value.partition(";")[0].replace("_", " ").lower()
    return _AS_PEOPLE_SAY.get(kind, kind)


class Sightings(NamedTuple):
    """Pairs of a position and a place near it, sorted by position and then by distance."""

    position: Ints
    place: Ints
    offset: Floats
    """(n, 2): metres east and north, to the place's nearest point."""


@dataclass(frozen=True, eq=False)
class Places:
    """Each place has one point, or several along its outline."""

    names: tuple[str, ...]
    """Empty for a place that has none."""
    kinds: tuple[str, ...]
    points: Floats
    """(n, 2): metres east and north, as the graph's positions are."""
    owner: Ints
    """(n,): the place of each point, in order."""

    @cached_property
    def _from_south(self) -> tuple[Floats, Ints]:
        order = np.argsort(self.points[:, 1], kind="stable")
        return self.points[order].T.copy(), self.owner[order]

    def _within(self, positions: Floats, metres: float) -> tuple[Ints, Ints, Floats]:
        """Return every pair of a position and a point. The positions must lie close together."""
        (east, north), owner = self._from_south
        low, high = positions.min(axis=0) - metres - 1, positions.max(axis=0) + metres + 1
        band = np.arange(*np.searchsorted(north, [low[1], high[1]]))
        band = band[(low[0] <= east[band]) & (east[band] <= high[0])]
        x, y = east[band] - positions[:, :1], north[band] - positions[:, 1:]
        close = np.hypot(x, y) <= metres
        position, point = np.nonzero(close)
        return position, owner[band[point]], np.column_stack([x[close], y[close]])

    def around(self, positions: Floats, metres: float = NEAR_METRES) -> Sightings:
        """Return the places within ``metres`` of each of some positions (N, 2 or 3)."""
        positions = positions[:, :2]
        tile = (positions // _TILE_METRES) @ (1, 1 << 20)
        order = np.argsort(tile, kind="stable")
        found = []
        for members in np.split(order, np.flatnonzero(np.diff(tile[order])) + 1):
            position, place, offset = self._within(positions[members], metres)
            found.append((members[position], place, offset))
        position, place, offset = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((np.hypot(*offset.T), position))
        _, first = np.unique((position * len(self.names) + place)[order], return_index=True)
        kept = order[np.sort(first)]
        return Sightings(position[kept], place[kept], offset[kept])

    def only(self, places: Ints) -> "Places":
        """Keep some places, whose numbers are given in order and once each."""
        kept = np.isin(self.owner, places)
        names, kinds = (tuple(texts[i] for i in places) for texts in (self.names, self.kinds))
        return Places(names, kinds, self.points[kept], np.searchsorted(places, self.owner[kept]))
