"""Many agents in the store's graphs at once. Moves and observations are tensor look-ups."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, STEP, VIEWS, snap
from wayword.features.support.devices import upload
from wayword.features.support.errors import WaywordError, listing
from wayword.training.data.world import World
from wayword.training.engine.batches import round_up
from wayword.training.policy.observation import Neighbours, Observation

STOP = 0
"""Action a, from 1, moves to the viewpoint's a-th neighbour."""


class Agents(NamedTuple):
    row: Tensor
    """(B,): where each stands."""
    view: Tensor
    """(B,): the view that each faces."""


class Environment:
    """Each table has a row for each viewpoint and a column for each action."""

    def __init__(self, world: World) -> None:
        if world.features.shape[1] != VIEWS:
            raise WaywordError(
                "A policy chooses among a panorama's views, and this store has single frames."
            )
        self.world, self.device = world, world.features.device
        rows = np.arange(len(world.neighbour))
        self.places, table_start = np.zeros_like(rows), np.zeros_like(rows)
        tables, start = [], 0
        for scan, graph in world.graphs.items():
            if lost := [name for name in graph.index if (scan, name) not in world.rows]:
                raise WaywordError(
                    f"A policy may walk anywhere, and the view features of scan {scan} lack "
                    f"{listing(lost)}. Use features that cover the whole graph."
                )
            here, places = (
                [world.rows[scan, name] for name in graph.index],
                np.array([*graph.index.values()]),
            )
            self.places[here], table_start[here] = places, start + places * len(graph.viewpoints)
            tables.append(graph.distances.ravel())
            start += graph.distances.size
        self.scans = [scan for scan, _ in world.rows]
        self.names = [name for _, name in world.rows]
        standing = zip(self.scans, self.places, strict=True)
        positions = np.array([world.graphs[scan].positions[place] for scan, place in standing])
        self.position = torch.tensor(positions, dtype=torch.float32, device=self.device)

        def actions(moves: np.ndarray, stop: np.ndarray | float, dtype: torch.dtype) -> Tensor:
            columns = np.column_stack([np.broadcast_to(stop, len(rows)), moves])
            return torch.tensor(columns, dtype=dtype, device=self.device)

        self.target = actions(
            np.where(world.neighbour < 0, rows[:, None], world.neighbour), rows, torch.long
        )
        self.valid = actions(world.neighbour >= 0, True, torch.bool)
        self.host_target, self.host_valid = self.target.cpu().numpy(), self.valid.cpu().numpy()
        self.view = actions(world.view, 0, torch.long)
        self.heading = actions(world.heading, 0, torch.float32)
        self.elevation = actions(world.elevation, 0, torch.float32)
        self._metres = torch.tensor(np.concatenate(tables), dtype=torch.float32, device=self.device)
        self._places, self._starts = (
            torch.tensor(a, device=self.device) for a in (self.places, table_start)
        )

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        """Return shortest-path metres between rows of one scan."""
        return self._metres[self._starts[a] + self._places[b]]

    def toward(self, row: Tensor, goal: Tensor) -> Tensor:
        """Return the first action of the shortest path, which is STOP at the goal."""
        target, goal = self.target[row], goal[:, None]
        cost = self.distance(row[:, None], target) + self.distance(target, goal)
        # Of two ways that are as short, take the edge that ends at the goal.
        cost = cost.masked_fill(target == goal, -1).masked_fill(~self.valid[row], math.inf)
        cost[:, STOP] = torch.where(row == goal[:, 0], -2, math.inf)
        return cost.argmin(dim=1)

    def start(self, rows: np.ndarray, headings: np.ndarray) -> Agents:
        return Agents(*(upload(np.array(a), self.device) for a in (rows, snap(headings))))

    def move(self, agents: Agents, action: Tensor) -> Agents:
        """After a move, an agent faces the centre of the view that it went through."""
        view = torch.where(action == STOP, agents.view, self.view[agents.row, action])
        return Agents(self.target[agents.row, action], view)

    def observe(self, agents: Agents, active: Tensor, only: Tensor | None = None) -> Observation:
        """List the actions of the ``active`` agents, or ``only`` one action of every agent.

        The first waits for a GPU, to learn how many there are.
        """
        valid = self.valid[agents.row] & active[:, None]
        if only is not None:
            valid &= only[:, None] == torch.arange(valid.shape[1], device=self.device)
            agent = torch.arange(len(only), device=self.device)
            return self._observation(agents, valid, torch.stack([agent, only], dim=1))
        return self._observation(agents, valid, valid.nonzero())

    def observe_known(self, agents: Agents, rows: np.ndarray, active: np.ndarray) -> Observation:
        """Observe without waiting for a GPU, when the host knows where the agents stand."""
        valid = self.host_valid[rows] & active[:, None]
        return self._observation(
            agents, *(upload(a, self.device) for a in (valid, np.argwhere(valid)))
        )

    def _observation(self, agents: Agents, valid: Tensor, pairs: Tensor) -> Observation:
        count = len(pairs)
        padded = torch.arange(round_up(count, 16), device=self.device) % max(count, 1)
        agent, action = pairs[padded].unbind(dim=1)
        row, column = agents.row[agent], agents.view % COLUMNS
        heading, elevation = (
            self.heading[row, action] - STEP * column[agent],
            self.elevation[row, action],
        )
        angles = torch.stack(
            [heading.sin(), heading.cos(), elevation.sin(), elevation.cos()], dim=1
        )
        features = self.world.features
        moving = (action != STOP)[:, None]
        image = features[row, self.view[row, action]] * moving
        candidates = count, agent, action, image, angles * moving
        target, where = self.target[agents.row], self.position[agents.row]
        beside = Neighbours(target, self.view[agents.row], self.position[target])
        return Observation(features, agents.row, column, valid, *candidates, None, where, beside)

    def references(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        """Return paths as rows (E, longest), padded with their goals, and their lengths."""
        lengths = np.array([len(episode.path) for episode in episodes])
        flat = np.fromiter((row for e in episodes for row in self.world.path_rows(e)), np.int32)
        steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return flat[(np.cumsum(lengths) - lengths)[:, None] + steps], lengths
