"""What a batch of agents know of their houses. It is built from observations and nothing else."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wayword.features.geometry import COLUMNS, STEP
from wayword.training.policy.observation import Observation

GEOMETRY = 22
"""How many numbers describe an option's move and place."""
_SIGNED = 5
"""This many come first, and change sign in a mirror."""


class Options(NamedTuple):
    """What each visit adds: stopping there, and going on to each neighbour not yet visited.

    Every field is (B, L), and then any axis of its own. A viewpoint that was seen from several
    others has an option from each.
    """

    real: Tensor
    visit: Tensor
    """The number of the visit that offered it."""
    stop: Tensor
    target: Tensor
    """The row of the viewpoint that it ends at."""
    length: Tensor
    """Metres from the visit to the target."""
    hops: Tensor
    """Moves from the start to the target."""
    view: Tensor
    """The view that faces the target. For a stop, the one that the agent came in facing."""
    bearing: Tensor
    """The heading of the move. For a stop, that of the move that led there."""
    geometry: Tensor

    def first(self, count: int) -> "Options":
        return Options(*(field[:, :count] for field in self))


def mirrored(geometry: Tensor, sign: Tensor) -> Tensor:
    """Return geometry (C, GEOMETRY) as it is in a mirror, where ``sign`` (C,) is -1."""
    return torch.cat([geometry[:, :_SIGNED] * sign[:, None], geometry[:, _SIGNED:]], dim=1)


class Chart:
    """The visited viewpoints, the distances among them, and the options that they offer.

    Distances use only edges that leave a visited viewpoint. A visit is understood as if the agent
    had come by the shortest such way from the start, so a detour does not change what "left" means.
    Each table has one spare place at its end, to which writes that must not count are sent. That
    keeps shapes independent of the data, so that a GPU is never waited for.
    """

    def __init__(self, seen: Observation, visits: int) -> None:
        count, self._actions = seen.valid.shape
        assert seen.position is not None
        self.capacity, self._origin = visits * self._actions, seen.position
        self._heading = STEP * seen.column
        self._agents = torch.arange(count, device=seen.row.device)
        self.rows = seen.row.new_full((count, visits + 1), -1)
        self.metres = seen.position.new_full((count, visits + 1, visits + 1), math.inf)
        """From each visit to each other."""
        self.behind = self.metres.new_zeros((count, visits + 1, visits + 1, 2))
        """At each visit: how far each earlier one was, and how far off the way from the start."""
        self.visits, self.here, self._filled = (torch.zeros_like(seen.row) for _ in range(3))
        whole, real, flag = torch.long, torch.float32, torch.bool
        kinds = flag, whole, flag, whole, real, whole, whole, real
        shape = count, self.capacity + 1
        tables = [seen.row.new_zeros(shape, dtype=kind) for kind in kinds]
        self._options = Options._make([*tables, self.metres.new_zeros((*shape, GEOMETRY))])
        self.options = self._options.first(1)

    def at(self, table: Tensor, index: Tensor) -> Tensor:
        """Return each agent's own entry of a table (B, N, ...)."""
        return table[self._agents, index]

    def _connect(self, visit: Tensor, row: Tensor, targets: Tensor, lengths: Tensor) -> None:
        """Add a visit to the distances: one round of Floyd and Warshall's algorithm."""
        known, metres = self.options, self.metres
        edge_in = known.length.masked_fill(~known.real | (known.target != row[:, None]), math.inf)
        edges_in = torch.full_like(metres[:, 0], math.inf)
        edges_in.scatter_reduce_(1, known.visit, edge_in, "amin")
        leads = targets[..., None] == self.rows[:, None]
        edges_out = torch.where(leads, lengths[..., None], math.inf).amin(dim=1)
        arriving = (metres + edges_in[:, None]).amin(dim=2).scatter_(1, visit[:, None], 0)
        leaving = (edges_out[..., None] + metres).amin(dim=1).scatter_(1, visit[:, None], 0)
        counts = (visit < self.rows.shape[1] - 1)[:, None, None]
        through = torch.minimum(metres, arriving[..., None] + leaving[:, None])
        self.metres = metres = torch.where(counts, through, metres)
        aside = metres[:, 0] + arriving - arriving[:, :1]
        self.behind[self._agents, visit] = torch.stack([arriving, aside], 2).nan_to_num(0, 0, 0)

    def _geometry(
        self, turn: Tensor, step: Tensor, bearing: Tensor, place: Tensor, others: list[Tensor]
    ) -> Tensor:
        """Describe moves (B, A) by angles, and by lengths that are scaled to about 1."""
        turns = turn[..., None] * torch.arange(1, 4, device=turn.device)
        swung = bearing - self._heading[:, None]
        x, y, z = (place - self._origin[:, None]).unbind(dim=2)
        length = step.norm(dim=2)
        signed = [swung.sin(), (x * bearing.cos() - y * bearing.sin()) / 4]
        plain = [
            swung.cos(),
            (x * bearing.sin() + y * bearing.cos()) / 6,
            z / 1.5,
            torch.hypot(x, y) / 6,
            length / 2,
            length.clamp(min=0.3).log(),
            2 * step[..., 2],
            (8 * step[..., 2]).tanh(),
        ]
        parts = turns.sin(), torch.stack(signed + plain, 2), turns.cos(), torch.stack(others, 2)
        return torch.cat(parts, dim=2)

    def enter(self, seen: Observation) -> Tensor:
        """Take in where the agents stand. Return the new options' places (B, actions).

        The place is the spare one for an action that adds no option.
        """
        assert seen.position is not None and seen.neighbours is not None
        (targets, views, places), known = seen.neighbours, self.options
        been = self.rows[:, :-1] == seen.row[:, None]
        spare = been.shape[1]
        fresh = seen.valid[:, 0] & ~been.any(dim=1) & (self.visits < spare)
        visit = torch.where(fresh, self.visits, spare)
        self.here = torch.where(been.any(dim=1), been.long().argmax(dim=1), visit)
        step = places - seen.position[:, None]
        length = step.norm(dim=2)
        self._connect(visit, seen.row, targets, length.masked_fill(~seen.valid, math.inf))
        self.rows[self._agents, visit] = torch.where(fresh, seen.row, -1)

        from_start = self.metres[:, 0].gather(1, known.visit) + known.length
        same = known.real[:, None] & (known.target[:, None] == targets[..., None])
        before, way = torch.where(same, from_start[:, None], math.inf).min(dim=2)
        came, started = way[:, 0], self.visits > 0
        facing = torch.where(started, self.at(known.bearing, came), self._heading)[:, None]
        stop = (torch.arange(self._actions, device=visit.device) == 0).expand_as(targets)
        bearing = torch.where(stop, facing, torch.atan2(step[..., 0], step[..., 1]))
        travelled = torch.where(fresh, self.at(self.metres[:, 0], visit), 0)[:, None] + length
        others = [
            travelled / 8,
            (travelled - before).clamp(-1, 1) * before.isfinite(),
            (travelled > before + 1e-3).float(),
            before.isfinite().float(),
            seen.valid.sum(dim=1, keepdim=True).expand_as(stop) / 5,
            stop.float(),
        ]
        geometry = self._geometry(bearing - facing, step, bearing, places, others)
        # But for the last two numbers, a stop keeps those of the move that led there.
        geometry[:, 0, :-2] = self.at(known.geometry, came)[:, :-2]
        hops = self.at(known.hops, came)[:, None] + ~stop
        ahead = COLUMNS + (facing / STEP).round().long() % COLUMNS

        unvisited = (targets[..., None] != self.rows[:, None]).all(dim=2)
        added = seen.valid & fresh[:, None] & (stop | unvisited)
        slots = torch.where(added, self._filled[:, None] + added.cumsum(dim=1) - 1, self.capacity)
        numbers, views = visit[:, None].expand_as(stop), torch.where(stop, ahead, views)
        new = Options(added, numbers, stop, targets, length, hops, views, bearing, geometry)
        for table, values in zip(self._options, new, strict=True):
            table[self._agents[:, None], slots] = values
        self._filled, self.visits = self._filled + added.sum(dim=1), self.visits + fresh
        # Padding costs a CPU time, and a GPU less than waiting to learn the true width would.
        bound = min(known.real.shape[1] + self._actions, self.capacity)
        self.options = self._options.first(
            max(int(self._filled.max()), 1) if step.is_cpu else bound
        )
        return slots

    def reach(self, visit: Tensor) -> Tensor:
        """Return (B, L): metres from a visit to each option's end, infinite once it is spent."""
        known = self.options
        metres = self.at(self.metres, visit).gather(1, known.visit) + known.length
        visited = (known.target[..., None] == self.rows[:, None]).any(dim=2)
        return metres.masked_fill(~known.real | (visited & ~known.stop), math.inf)

    def first_moves(self, seen: Observation) -> Tensor:
        """Return (B, L): the action that starts the shortest known way to each option's end."""
        assert seen.position is not None and seen.neighbours is not None
        (targets, _, places), known = seen.neighbours, self.options
        length = (places - seen.position[:, None]).norm(dim=2)
        been, visit = (targets[..., None] == self.rows[:, None]).max(dim=2)
        onward = self.metres[self._agents[:, None], visit]
        onward = onward.gather(2, known.visit[:, None].expand(-1, self._actions, -1))
        onward = (onward + known.length[:, None]).masked_fill(~been[..., None], math.inf)
        onward = onward.masked_fill(targets[..., None] == known.target[:, None], 0)
        cost = (length[..., None] + onward).masked_fill(~seen.valid[..., None], math.inf)
        cost[:, 0] = torch.where(known.target == seen.row[:, None], -1, math.inf)
        least, action = cost.masked_fill(~known.real[:, None], math.inf).min(dim=1)
        # All the options that end at one viewpoint take the best way that any of them has.
        same = known.target[..., None] == known.target[:, None]
        return torch.gather(action, 1, torch.where(same, least[:, None], math.inf).argmin(dim=2))
