"""The places that a model sees from each node of the streets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import COLUMNS, STEP, Floats, Ints, snap
from wayword.features.streets.places import LIGHT, Places

_IN_SIGHT, _SIGHT_METRES, _LIGHT_METRES = 12, 50, 18


class Sight(NamedTuple):
    """What is seen from each of V nodes: its K nearest places."""

    place: Ints
    """(V, K), padded with -1."""
    offset: Floats
    """(V, K, 2): metres east and north."""
    landmark: NDArray[np.bool_]
    """(V, K): whether there is a place, and it is no traffic light."""
    light: NDArray[np.bool_]
    """(V,): whether the node stands at a traffic light."""


def in_frame(offset: Floats, heading: Floats) -> Floats:
    """Turn metres east and north (..., 2) into metres to the right and ahead."""
    turned = (offset[..., 0] + 1j * offset[..., 1]) * np.exp(1j * heading)
    return np.stack([turned.real, turned.imag], axis=-1)


def _sight(places: Places, count: int, node: Ints, place: Ints, offset: Floats) -> Sight:
    """Arrange sightings that are sorted by node and then by distance."""
    slot = np.arange(len(node)) - np.searchsorted(node, node)
    kept = slot < _IN_SIGHT
    seen, offsets = np.full((count, _IN_SIGHT), -1), np.zeros((count, _IN_SIGHT, 2))
    seen[node[kept], slot[kept]], offsets[node[kept], slot[kept]] = place[kept], offset[kept]
    is_light = np.array([*(kind == LIGHT for kind in places.kinds), False])[seen]
    at_light = is_light & (np.linalg.norm(offsets, axis=2) <= _LIGHT_METRES)
    return Sight(seen, offsets, (seen >= 0) & ~is_light, at_light.any(axis=1))


def nearest_places(places: Places, positions: Floats) -> Sight:
    return _sight(places, len(positions), *places.around(positions, _SIGHT_METRES))


def rearranged(sight: Sight, places: Places, source: Ints) -> Sight:
    """Return what is seen if each node's 12 directions show others, as a perturbation has them.

    ``source`` (V, 12) is 12 x node + direction, or -1 for a blank.
    """
    there, column = np.divmod(source, COLUMNS)
    lies = snap(np.arctan2(sight.offset[..., 0], sight.offset[..., 1])) % COLUMNS
    shown = (lies[there] == column[..., None]) & (sight.place[there] >= 0)
    node, own, slot = np.nonzero(shown & (source >= 0)[..., None])
    at = there[node, own], slot
    offset = in_frame(sight.offset[at], STEP * (column[node, own] - own).astype(np.float64))
    order = np.lexsort((np.hypot(*offset.T), node))
    return _sight(places, len(source), node[order], sight.place[at][order], offset[order])
