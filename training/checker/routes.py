"""Routes as the checker reads them: how each step turns and climbs, and what is seen from it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, STEP, Floats, Ints, wrap
from wayword.features.navgraph import NavGraph
from wayword.features.store.scan_views import caption_words, read_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.support.errors import WaywordError
from wayword.training.checker.claims import mentioned, sense
from wayword.training.data.verbaliser import view_texts

MAX_VIEWPOINTS = 100
"""The longest route that is checked. R4R's longest has 17 viewpoints."""
GEOMETRY = 68
SECTORS = 5
"""Ahead, right, behind, left, and dead ahead."""
_MIRRORED_SECTORS = [0, 3, 2, 1, 4]
_KEPT_SCANS = 100


class Steps(NamedTuple):
    """A route of T viewpoints. Its last step is the stop."""

    geometry: NDArray[np.float32]
    """(2, T, GEOMETRY): as it is, and in a mirror."""
    sights: NDArray[np.float16]
    """(T, SECTORS, D)"""
    mentioned: Sequence[frozenset[str]] = ()
    """At each viewpoint, the senses of all the words of its captions."""


@dataclass(frozen=True)
class StepBatch:
    geometry: Tensor
    """(B, T, GEOMETRY)"""
    sights: Tensor
    """(B, T, SECTORS, D)"""
    mask: Tensor
    """(B, T): true at real steps."""


def places_of_senses(words: Sequence[str]) -> dict[str, int]:
    """Return, for each sense, the place of the first word that has it."""
    return {sense(word): place for place, word in reversed(list(enumerate(words)))}


def _sectors(angles: Floats) -> Floats:
    """Return (..., SECTORS): how far each angle from the way ahead lies in each sector."""
    quarters = np.cos(angles[..., None] - np.arange(4) * np.pi / 2).clip(0) ** 2
    ahead = (1 - abs(wrap(angles)) / (1.5 * STEP)).clip(0)
    return np.concatenate([quarters, ahead[..., None]], axis=-1)


def _geometry(graph: NavGraph, nodes: Ints, facing: Floats, start: Floats) -> NDArray[np.float32]:
    """Return (R, 2, T, GEOMETRY): :attr:`Steps.geometry` of R routes that have T viewpoints each.

    ``nodes`` is (T, R), ``facing`` (T, R) is the heading in which each step is left, and ``start``
    (R,) is the first heading.
    """
    positions = graph.positions[nodes]
    offsets = np.diff(positions, axis=0, append=positions[-1:])
    metres, climb = np.linalg.norm(offsets, axis=2), offsets[..., 2]
    arrived = np.concatenate([[start], facing[:-1]])
    turn, number = wrap(facing - arrived), np.indices(nodes.shape)[0]
    # Which other ways there were says whether a bend was a choice, and so worth a word.
    step, route, other = np.nonzero(graph.adjacent[nodes])
    ways = graph.bearings(nodes[step, route], other)[0] - arrived[step, route]
    exits = np.zeros((*nodes.shape, SECTORS))
    np.add.at(exits, (step, route), _sectors(ways))
    exits = np.log1p(exits).transpose(2, 0, 1)
    gone, rest = metres.cumsum(axis=0) - metres, metres[::-1].cumsum(axis=0)[::-1]
    padded = np.pad(turn, ((1, 1), (0, 0)))
    bends = np.stack([turn + padded[:-2], turn + padded[2:], turn.cumsum(axis=0)])
    odd = np.array([*(np.sin(k * turn) for k in (1, 2, 3, 4)), np.tanh(turn)])
    sides = np.concatenate([np.sin(bends), np.sin(2 * bends), np.tanh(bends)])
    even = [
        *(np.cos(k * turn) for k in (1, 2, 3)),
        np.minimum(metres, 6) / 2,
        np.tanh(2 * climb),
        np.tanh(8 * climb),
        number == 0,
        number == len(nodes) - 1,
    ]
    place = [
        *np.cos(bends),
        *(np.tanh(distance / scale) for distance in (gone, rest) for scale in (4, 12)),
        np.tanh(climb.cumsum(axis=0) - climb),
        np.tanh(climb[::-1].cumsum(axis=0)[::-1]),
        number / len(nodes),
        number == len(nodes) - 3,
        number == 2,
    ]
    both = []
    for sign, sectors in ((1, range(SECTORS)), (-1, _MIRRORED_SECTORS)):
        moves = np.pad(np.concatenate([sign * odd, even]), ((0, 0), (1, 1), (0, 0)))
        before, now, after = moves[:, :-2], moves[:, 1:-1], moves[:, 2:]
        parts = before, now, after, sign * sides, place, exits[sectors], now[:3] * exits[4]
        both.append(np.concatenate(parts))
    return np.ascontiguousarray(np.transpose(both, (3, 0, 2, 1)), np.float32)


def _read_scan(
    snapshot: Snapshot, scan: str
) -> tuple[NavGraph, dict[str, int], NDArray[np.float16]]:
    """Return a graph, each viewpoint's row, and (rows, 12, D): what lies in each direction."""
    graph = load_graph(snapshot.open("graphs", scan), scan)
    names, stored = read_views(snapshot, scan)
    views = torch.from_numpy(stored)
    if views.shape[1] == 1:  # a street frame is all that there is to see
        views = views.expand(-1, COLUMNS, -1)
    columns = views.unflatten(1, (-1, COLUMNS)).sum(dim=1, dtype=torch.float32)
    if (words := caption_words(snapshot)) is None:
        columns = torch.nn.functional.layer_norm(columns, columns.shape[2:])
    else:
        # Plurals and synonyms are counted in the channel of the commonest of them.
        places = places_of_senses(words)
        channels = torch.tensor([places[sense(word)] for word in words])
        columns = torch.zeros_like(columns).index_add_(2, channels, columns)
    return graph, {name: row for row, name in enumerate(names)}, columns.half().numpy()


def _read_mentions(snapshot: Snapshot, scan: str) -> dict[str, frozenset[str]]:
    texts = view_texts(snapshot, scan)
    return {name: frozenset[str]().union(*map(mentioned, own)) for name, own in texts.items()}


class RouteFeatures:
    """Reads each scan of a snapshot when a route first visits it.

    With ``mentions``, it also reads the captions' text, if the views are made of their words.
    """

    def __init__(self, snapshot: Snapshot, mentions: bool = False) -> None:
        self._scan = lru_cache(_KEPT_SCANS)(partial(_read_scan, snapshot))
        self._has_words = caption_words(snapshot) is not None
        self._mentions = None
        if mentions and self._has_words:
            self._mentions = lru_cache(_KEPT_SCANS)(partial(_read_mentions, snapshot))

    def _nodes(self, episode: Episode) -> list[int]:
        """Return a route's places in its graph, or refuse it."""
        where = f"Path {episode.path_id}"
        if len(episode.path) > MAX_VIEWPOINTS:
            raise WaywordError(
                f"{where} has {len(episode.path):,} viewpoints, and a checker reads at most "
                f"{MAX_VIEWPOINTS}. Cut it into parts."
            )
        if not math.isfinite(episode.heading):
            raise WaywordError(f"{where} has no heading, which the first turn needs. Add it.")
        graph, rows, _ = self._scan(episode.scan)
        nodes = graph.walk(episode.path, where)
        if unseen := [name for name in episode.path if name not in rows]:
            raise WaywordError(
                f"{where} visits {episode.scan}/{unseen[0]}, which has no view features. Build "
                "the store with features that cover it."
            )
        return nodes

    def _alike(self, episodes: Sequence[Episode]) -> list[Steps]:
        """Read routes of one scan that have as many viewpoints."""
        graph, rows, columns = self._scan(episodes[0].scan)
        nodes = np.array([self._nodes(episode) for episode in episodes]).T
        start = np.array([episode.heading for episode in episodes])
        headings = graph.bearings(nodes[:-1], nodes[1:])[0]
        facing = np.concatenate([headings, headings[-1:] if len(headings) else [start]])
        # Routes that leave a viewpoint in the same way see the same.
        visited = np.array([[rows[name] for name in episode.path] for episode in episodes])
        poses, which = np.unique(visited + 1j * facing.T, return_inverse=True)
        weights = torch.from_numpy(_sectors(np.arange(COLUMNS) * STEP - poses.imag[:, None]))
        seen = weights.float().mT @ torch.from_numpy(columns[poses.real.astype(int)]).float()
        sights = (seen.add_(1).log_() if self._has_words else seen / 3).half().numpy()[which]
        senses = self._mentions(episodes[0].scan) if self._mentions else None
        said = ([senses[name] for name in e.path] if senses else () for e in episodes)
        return list(map(Steps, _geometry(graph, nodes, facing, start), sights, said))

    def steps(self, episodes: Sequence[Episode]) -> list[Steps]:
        groups = defaultdict(list)
        for i, episode in enumerate(episodes):
            groups[episode.scan, len(episode.path)].append(i)
        found: dict[int, Steps] = {}
        for group in groups.values():
            found.update(zip(group, self._alike([episodes[i] for i in group]), strict=True))
        return [found[i] for i in range(len(episodes))]


def route_batch(
    routes: Sequence[Steps], mirrored: Sequence[bool] | None = None, length: int | None = None
) -> StepBatch:
    """Pad routes to ``length`` steps, or to the longest."""
    lengths = np.array([len(route.sights) for route in routes])
    shape = len(routes), length or int(lengths.max())
    geometry = np.zeros((*shape, GEOMETRY), np.float32)
    sights = np.zeros((*shape, *routes[0].sights.shape[1:]), np.float16)
    for i, route in enumerate(routes):
        turned = mirrored is not None and mirrored[i]
        geometry[i, : lengths[i]] = route.geometry[int(turned)]
        sights[i, : lengths[i]] = route.sights[:, _MIRRORED_SECTORS] if turned else route.sights
    mask = np.arange(shape[1]) < lengths[:, None]
    return StepBatch(*map(torch.from_numpy, (geometry, sights, mask)))
