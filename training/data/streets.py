"""A world of streets as tensors, by row: its distances, and the places that are in sight."""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.geometry import COLUMNS, Ints, bearing
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.names import ORDINARY, letters, telling_words
from wayword.features.streets.places import Places
from wayword.features.streets.sight import Sight, rearranged
from wayword.features.support.errors import WaywordError
from wayword.training.data.world import World

KINDS = 1021
"""Kinds of places are numbered by a hash, so that a model needs no list of them."""
_PLACE_WORDS = 6
_LOOK_AHEAD = 2
"""The further links along a street that give its direction, where its first may point anywhere."""


@lru_cache(1 << 16)
def spelling(word: str) -> int:
    """Number a word by its first letters, so that "Wendys" is "Wendy's". 0 if it names nothing."""
    plain = letters(word)
    stem = plain.removesuffix("s")[:5]
    return zlib.crc32(stem.encode()) >> 1 if stem and plain not in ORDINARY else 0


def kind_number(kind: str) -> int:
    return zlib.crc32(kind.encode()) % KINDS


def street_scenes(world: World, reader: str) -> dict[str, tuple[StreetGraph, Places, Sight]]:
    """Return each scan's graph and places, and what is seen of them under any perturbation."""
    found = {}
    for scan, graph in world.graphs.items():
        if not isinstance(graph, StreetGraph):
            raise WaywordError(f"{reader} works outdoors only, and this store has no streets.")
        places, sight = graph.known_places(reader), graph.sight
        if world.shown:
            shown, level = world.shown(scan), range(COLUMNS, 2 * COLUMNS)
            views = [shown[scan, name, view] for name in graph.viewpoints for view in level]
            if any(view and view.scan != scan for view in views):
                raise WaywordError(f"{reader} cannot be shown another scan's places.")
            source = [
                COLUMNS * graph.index[v.viewpoint] + v.number % COLUMNS if v else -1 for v in views
            ]
            sight = rearranged(sight, places, np.reshape(source, (-1, COLUMNS)))
        found[scan] = graph, places, sight
    return found


def _nodes(world: World) -> Iterator[tuple[StreetGraph, Ints]]:
    """Yield each graph, with its node at each of its rows."""
    for scan, graph in world.graphs.items():
        assert isinstance(graph, StreetGraph)
        yield graph, np.array([graph.index[name] for own, name in world.rows if own == scan])


def _joined(world: World, parts: list[list[np.ndarray]]) -> Iterator[Tensor]:
    for column in map(np.concatenate, zip(*parts, strict=True)):
        values = column.astype(np.float32) if column.dtype.kind == "f" else column
        yield torch.tensor(values, device=world.features.device)


class StreetDistances(NamedTuple):
    """``features.streets.graph.Junctions`` for the rows of several scans."""

    between: Tensor
    street: Tensor
    starts: Tensor
    """(N, 2): where the distances from each end begin in ``between``."""
    ends: Tensor
    away: Tensor

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        through = self.between[self.starts[a][..., None] + self.ends[b][..., None, :]]
        best = (self.away[a][..., None] + through + self.away[b][..., None, :]).amin(dim=(-2, -1))
        along = (self.away[a, 0] - self.away[b, 0]).abs()
        return torch.where(self.street[a] == self.street[b], along.minimum(best), best)


def street_distances(world: World) -> StreetDistances:
    parts, start = [], 0
    for graph, nodes in _nodes(world):
        between, street, ends, away = graph.junctions
        starts = start + ends[nodes] * len(between)
        parts.append([between.ravel(), street[nodes], starts, ends[nodes], away[nodes]])
        start += between.size
    return StreetDistances(*_joined(world, parts))


class StreetSight(NamedTuple):
    """What is seen from N rows: K places, and along each of A actions, of which 0 is to stop."""

    place: Tensor
    """(N, K): rows of ``kind`` and ``words``, or -1."""
    offset: Tensor
    """(N, K, 2): metres east and north."""
    light: Tensor
    """(N,): whether it stands at a traffic light."""
    street: Tensor
    """(N, A, 4): the street's heading, the links to its next junction, their share of the block,
    and whether that junction has a light."""
    kind: Tensor
    """(P,): each place's :func:`kind_number`."""
    words: Tensor
    """(P, W): the :func:`spelling` of the words of its name and kind, padded with -1."""


def _along_streets(graph: StreetGraph, lights: np.ndarray) -> np.ndarray:
    """Return ``StreetSight.street`` for each move."""
    moves, (junction, links) = graph.moves, graph.junction_ahead.T
    before, here = moves.source, moves.target
    for step in range(1, _LOOK_AHEAD + 1):
        beside = graph.neighbours[here]
        onward = np.where(beside != before[:, None], beside, -1).max(axis=1)
        before, here = here, np.where((links > step) & (onward >= 0), onward, here)
    heading = bearing(graph.positions[here] - graph.positions[moves.source])[0]
    block = np.maximum(graph.junctions.away[moves.source].sum(axis=1), links)
    return np.column_stack([heading, links, links / block, lights[junction]])


def street_sight(world: World) -> StreetSight:
    scenes = street_scenes(world, "This policy")
    parts, count, actions = [], 0, world.neighbour.shape[1]
    for graph, nodes in _nodes(world):
        _, places, (place, offset, _, light) = scenes[graph.scan]
        exits = np.pad(graph.exits, ((0, 0), (1, actions - graph.exits.shape[1])))[nodes]
        words = np.full((len(places.names), _PLACE_WORDS), -1)
        for own, name, kind in zip(words, places.names, places.kinds, strict=True):
            said = list(dict.fromkeys(map(spelling, telling_words(f"{name} {kind}"))))[
                :_PLACE_WORDS
            ]
            own[: len(said)] = said
        parts.append(
            [
                *(np.where(place < 0, -1, place + count)[nodes], offset[nodes], light[nodes]),
                _along_streets(graph, light)[exits],
                *(np.array(list(map(kind_number, places.kinds))), words),
            ]
        )
        count += len(words)
    return StreetSight(*_joined(world, parts))
