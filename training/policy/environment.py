"""Many agents in the store's graphs at once. A step is a pure function of tensors."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import BlockedEpisode, Episode
from wayword.features.geometry import VIEWS, snap, view_angles
from wayword.features.streets.graph import StreetGraph
from wayword.features.support.errors import WaywordError, listing
from wayword.training.data.streets import (
    StreetDistances,
    StreetSight,
    street_distances,
    street_sight,
)
from wayword.training.data.world import World

STOP = 0
"""Action a, from 1, moves to the viewpoint's a-th neighbour."""


class EnvState(NamedTuple):
    """All that the environment keeps of B agents."""

    row: Tensor
    """(B,): the viewpoint at which each stands, as a row of the environment's tables."""
    view: Tensor
    """(B,): the view that each faces."""
    done: Tensor
    """(B,): whether each has stopped."""


class Item(NamedTuple):
    """One instruction of an episode."""

    id: str
    """As ``<path_id>_<k>``, unless the store keeps the dataset's own ids."""
    text: str
    episode: Episode


class Environment:
    """The viewpoints of some scans. Each table has a row for each, and a column for each action.

    ``objects`` counts the candidate objects at each scan and viewpoint, if the store has any.
    ``captions`` maps a scan to the words for each viewpoint's views.
    """

    def __init__(
        self,
        world: World,
        objects: Counter[tuple[str, str]] | None = None,
        captions: Callable[[str], Mapping[str, Sequence[str]]] | None = None,
    ) -> None:
        self.captions = captions and cache(captions)
        if world.features.shape[1] != VIEWS:
            raise WaywordError(
                "A policy chooses among a panorama's views, and this store has single frames."
            )
        self.world, self.device = world, world.features.device
        rows = np.arange(len(world.neighbour))
        places, starts = np.zeros_like(rows), np.zeros_like(rows)
        positions, distances, start = np.zeros((len(rows), 3)), [np.zeros(0)], 0
        for scan, graph in world.graphs.items():
            if lost := [name for name in graph.index if (scan, name) not in world.rows]:
                raise WaywordError(
                    f"A policy may walk anywhere, and the view features of scan {scan} lack "
                    f"{listing(lost)}. Use features that cover the whole graph."
                )
            here = [world.rows[scan, name] for name in graph.index]
            places[here] = list(graph.index.values())
            starts[here] = start + places[here] * len(graph.viewpoints)
            positions[here] = graph.positions[places[here]]
            if not isinstance(graph, StreetGraph):
                distances.append(graph.distances.ravel())
                start += graph.distances.size
        self.scans, self.names = np.array(list(world.rows), dtype=object).T
        """Each row's scan and viewpoint, by id."""

        def table(values: np.ndarray, dtype: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=self.device)

        def by_action(stop: np.ndarray | float, moves: np.ndarray, dtype: torch.dtype) -> Tensor:
            return table(np.column_stack([np.broadcast_to(stop, len(rows)), moves]), dtype)

        exists = world.neighbour >= 0
        self.valid = by_action(True, exists, torch.bool)
        self.target = by_action(rows, np.where(exists, world.neighbour, rows[:, None]), torch.long)
        self.view = by_action(0, world.view, torch.long)
        self.heading = by_action(0, world.heading, torch.float32)
        self.elevation = by_action(0, world.elevation, torch.float32)
        self.metres = by_action(0, world.metres, torch.float32)
        self.position = table(positions, torch.float32)
        self.object_count = None
        if objects is not None:
            self.object_count = table(np.array([objects[at] for at in world.rows]), torch.long)
        self._distances = table(np.concatenate(distances), torch.float32)
        self._places, self._starts = table(places, torch.long), table(starts, torch.long)
        self.outdoors = not start

    @cached_property
    def streets(self) -> StreetSight:
        """The places and junctions that are in sight, outdoors."""
        return street_sight(self.world)

    @cached_property
    def _junctions(self) -> StreetDistances:
        return street_distances(self.world)

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        """Return shortest-path metres between rows of one scan. On streets, they are links."""
        if self.outdoors:
            return self._junctions.distance(a, b)
        return self._distances.take(self._starts.take(a) + self._places.take(b))

    def toward(self, row: Tensor, goal: Tensor) -> Tensor:
        """Return the first action of the shortest path, which is STOP at the goal."""
        target, goal = self.target.index_select(0, row), goal[:, None]
        cost = self.distance(row[:, None], target) + self.distance(target, goal)
        # Of two ways that are as short, take the edge that ends at the goal.
        cost.masked_fill_(target == goal, -1)
        cost.masked_fill_(~self.valid.index_select(0, row), math.inf)
        cost[:, STOP].fill_(math.inf).masked_fill_(row == goal[:, 0], -2)
        return cost.argmin(dim=1)

    def move(self, agents: EnvState, action: Tensor) -> EnvState:
        """Return the agents after their actions (B,). Those that are done stay as they are.

        After a move, an agent faces the centre of the view that it went through.
        """
        done = agents.done | (action == STOP)
        row = torch.where(done, agents.row, self.target[agents.row, action])
        return EnvState(row, torch.where(done, agents.view, self.view[agents.row, action]), done)

    def references(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        """Return paths as rows (E, longest), padded with their goals, and their lengths."""
        lengths = np.array([len(episode.path) for episode in episodes])
        flat = np.fromiter((row for e in episodes for row in self.world.path_rows(e)), np.int32)
        steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return flat[(np.cumsum(lengths) - lengths)[:, None] + steps], lengths

    def blocked_edges(self, episodes: Sequence[Episode]) -> np.ndarray | None:
        """Return the rows (E, 2) at the ends of each blocked edge, or -1, if any is blocked."""
        rows = np.full((len(episodes), 2), -1)
        for number, episode in enumerate(episodes):
            if isinstance(episode, BlockedEpisode):
                rows[number] = [self.world.rows[episode.scan, name] for name in episode.blocked]
        return rows if (rows >= 0).any() else None

    def submission(
        self, items: Sequence[Item], routes: Sequence[Sequence[int]]
    ) -> list[dict[str, Any]]:
        """Return routes of rows in the leaderboard's layout."""
        entries = []
        for item, route in zip(items, routes, strict=True):
            rows, first = np.array(route), snap(item.episode.heading)
            edge = self.world.neighbour[rows[:-1]] == rows[1:, None]
            # A step back along a one-way edge has no view of its own.
            views = np.where(edge.any(axis=1), self.world.view[rows[:-1], edge.argmax(1)], first)
            headings, elevations = view_angles(np.append(first, views))
            steps = zip(self.names[rows], headings.tolist(), elevations.tolist(), strict=True)
            entries.append({"instr_id": item.id, "trajectory": [list(step) for step in steps]})
        return entries


def items_of(
    episodes: Sequence[Episode], ids: Mapping[str, Sequence[str]] | None = None
) -> list[Item]:
    """List some episodes' instructions, in order. ``ids`` are a dataset's own, by path."""
    items = [
        Item(ids[episode.path_id][k] if ids else f"{episode.path_id}_{k}", text, episode)
        for episode in episodes
        for k, text in enumerate(episode.instructions)
    ]
    if not items:
        raise WaywordError("These routes have no instruction to follow.")
    return items


def routes_of(history: Sequence[EnvState]) -> list[list[int]]:
    """Return the rows that each agent walked through, from where all stood at each step."""
    rows = torch.stack([agents.row for agents in history], dim=1).tolist()
    return [[row for row, _ in groupby(walked)] for walked in rows]
