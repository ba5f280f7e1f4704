"""The topological maps of a batch of agents, built from observations and nothing else."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from wayword.features.geometry import COLUMNS, STEP
from wayword.training.engine.shapes import largest
from wayword.training.policy.environment import STOP
from wayword.training.policy.observation import Observation

GEOMETRY = 22
"""How many numbers describe a candidate's move and place."""
_SIGNED = 5
"""This many come first, and change sign in a mirror."""


class Candidates(NamedTuple):
    """What each visit adds: stopping there, and going on to each neighbour not yet visited.

    Every field is (B, L), and then any axis of its own. A viewpoint that was seen from several
    others is the target of a candidate from each.
    """

    real: Tensor
    """False at padding."""
    offered: Tensor
    """Whether it can still be chosen: it is a stop, or its target has not been visited since."""
    visit: Tensor
    """The number of the visit that added it."""
    action: Tensor
    """The action that it is at that visit."""
    target: Tensor
    """The row of the viewpoint that it ends at."""
    group: Tensor
    """The slot of the first candidate that has the same target."""
    length: Tensor
    """Metres from the visit to the target."""
    hops: Tensor
    """Moves from the start to the target."""
    view: Tensor
    """The view that faces the target. For a stop, the one that the agent came in facing."""
    bearing: Tensor
    """The heading of the move. For a stop, that of the move that led there."""
    geometry: Tensor
    """(B, L, GEOMETRY): the move and its end, as the network reads them."""

    @property
    def stop(self) -> Tensor:
        return self.action == STOP


def mirrored(geometry: Tensor, sign: Tensor) -> Tensor:
    """Return geometry (C, GEOMETRY) as it is in a mirror, where ``sign`` (C,) is -1."""
    return torch.cat([geometry[:, :_SIGNED] * sign[:, None], geometry[:, _SIGNED:]], dim=1)


def own(table: Tensor, index: Tensor) -> Tensor:
    """Return each agent's own entry (B,) of a table (B, N)."""
    return table.gather(1, index[:, None])[:, 0]


class TopologicalMap:
    """The visited viewpoints, the distances among them, and the candidates that they offer.

    Distances use only edges that leave a visited viewpoint. A visit is understood as if the agent
    had come by the shortest such way from the start, so a detour does not change what "left" means.
    Each table has one spare place at its end, to which writes that must not count are sent. That
    keeps shapes independent of the data, so that a GPU is never waited for.
    """

    def __init__(self, seen: Observation, max_visits: int) -> None:
        count, self._actions = seen.valid.shape
        self.capacity = max_visits * self._actions
        self._origin, self._heading = seen.position, seen.heading
        self.rows = seen.row.new_full((count, max_visits + 1), -1)
        """The viewpoint of each visit."""
        self.object_counts = None if seen.object_count is None else torch.zeros_like(self.rows)
        """How many candidate objects could be seen at each visit."""
        self.metres = seen.position.new_full((count, max_visits + 1, max_visits + 1), math.inf)
        """From each visit to each other."""
        self.behind = self.metres.new_zeros((*self.metres.shape, 2))
        """At each visit: how far each earlier one was, and how far off the way from the start."""
        self.visits = torch.zeros_like(seen.row)
        """How many visits each agent has made."""
        self.here = torch.zeros_like(seen.row)
        """The visit at whose viewpoint it stands."""
        self.size = torch.zeros_like(seen.row)
        """How many candidates it has. They fill its first slots."""
        self.width = 1
        """Slots from this one on are empty for all agents."""

        def zeros(dtype: torch.dtype, *more: int) -> Tensor:
            return seen.row.new_zeros((count, self.capacity + 1, *more), dtype=dtype)

        self._table = Candidates(
            real=zeros(torch.bool),
            offered=zeros(torch.bool),
            visit=zeros(torch.long),
            action=zeros(torch.long),
            target=zeros(torch.long),
            group=zeros(torch.long),
            length=zeros(torch.float32),
            hops=zeros(torch.long),
            view=zeros(torch.long),
            bearing=zeros(torch.float32),
            geometry=zeros(torch.float32, GEOMETRY),
        )
        self.candidates = self._trimmed()

    def _trimmed(self) -> Candidates:
        return Candidates(*(field[:, : self.width] for field in self._table))

    def of(self, agents: Tensor) -> "TopologicalMap":
        """Return a copy of some agents' maps."""
        part = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(part, name, value.index_select(0, agents))
        part._table = Candidates(*(field.index_select(0, agents) for field in self._table))
        part.width = largest(part.size, self.width)
        part.candidates = part._trimmed()
        return part

    def at(self, agents: Tensor, slots: Tensor) -> Candidates:
        """Return the candidates in some slots (N, Q) of some agents (N,)."""
        places = (agents[:, None] * (self.capacity + 1) + slots).flatten()
        fields = (field.flatten(0, 1).index_select(0, places) for field in self._table)
        return Candidates(*(field.unflatten(0, slots.shape) for field in fields))

    def _connect(self, visit: Tensor, edge_in: Tensor, edges_out: Tensor) -> None:
        """Add a visit to the distances: one round of Floyd and Warshall's algorithm.

        Args:
            edge_in: (B, L) the length of each candidate that ends there, or else infinity.
            edges_out: (B, visits + 1) the length of its edge to each visit, or else infinity.
        """
        metres, spare = self.metres, self.rows.shape[1] - 1
        edges_in = torch.full_like(edges_out, math.inf)
        edges_in.scatter_reduce_(1, self.candidates.visit, edge_in, "amin")
        arriving = (metres + edges_in[:, None]).amin(dim=2).scatter_(1, visit[:, None], 0)
        leaving = (edges_out[..., None] + metres).amin(dim=1).scatter_(1, visit[:, None], 0)
        leaving.masked_fill_((visit == spare)[:, None], math.inf)
        torch.minimum(metres, arriving[..., None] + leaving[:, None], out=metres)
        aside = metres[:, 0] + arriving - arriving[:, :1]
        agents = torch.arange(len(visit), device=visit.device)
        self.behind[agents, visit] = torch.stack([arriving, aside], dim=2).nan_to_num(0, 0, 0)

    def _geometry(
        self, turn: Tensor, step: Tensor, bearing: Tensor, place: Tensor, others: list[Tensor]
    ) -> Tensor:
        """Describe moves (B, A) by angles, and by lengths that are scaled to about 1."""
        turns = turn * torch.arange(1, 4, device=turn.device)[:, None, None]
        swung, sine, cosine = bearing - self._heading[:, None], bearing.sin(), bearing.cos()
        x, y, z = (place - self._origin[:, None]).unbind(dim=2)
        length, rise = step.norm(dim=2), step[..., 2]
        signed = [*turns.sin(), swung.sin(), (x * cosine - y * sine) / 4]
        plain = [
            swung.cos(),
            (x * sine + y * cosine) / 6,
            z / 1.5,
            torch.hypot(x, y) / 6,
            length / 2,
            length.clamp(min=0.3).log(),
            2 * rise,
            (8 * rise).tanh(),
            *turns.cos(),
        ]
        return torch.stack(signed + plain + others).permute(1, 2, 0)

    def enter(self, seen: Observation) -> Tensor:
        """Take in where the agents stand. Return (B,): whether that is a new visit of each."""
        (targets, views, places), known = seen.neighbours, self.candidates
        agents, spare = torch.arange(len(targets), device=targets.device), self.rows.shape[1] - 1
        been, earlier = (self.rows == seen.row[:, None]).max(dim=1)
        fresh = ~seen.done & ~been & (self.visits < spare)
        visit = torch.where(fresh, self.visits, spare)
        self.here = torch.where(been, earlier, visit)
        new_row = torch.where(fresh, seen.row, -1)[:, None]

        step = places - seen.position[:, None]
        length = step.norm(dim=2)
        arrives = known.real & (known.target == new_row)
        visited, visit_there = (targets[..., None] == self.rows[:, None]).max(dim=2)
        edges_out = torch.full_like(self.metres[:, 0], math.inf)
        edges_out.scatter_(1, torch.where(visited & seen.valid, visit_there, spare), length)
        edges_out[:, spare].fill_(math.inf)
        self._connect(visit, known.length.masked_fill(~arrives, math.inf), edges_out)
        self.rows.scatter_(1, visit[:, None], new_row)
        if self.object_counts is not None and seen.object_count is not None:
            self.object_counts.scatter_(1, visit[:, None], seen.object_count[:, None])
        known.offered.masked_fill_(arrives, False)

        # Each action's best known way from the start. STOP's is the way that led here.
        from_start = self.metres[:, 0].gather(1, known.visit) + known.length
        from_start.masked_fill_(~known.real, math.inf)
        same = known.target[:, None] == targets[..., None]
        before, way = torch.where(same, from_start[:, None], math.inf).min(dim=2)
        came, is_known = way[:, STOP], before < math.inf
        facing = torch.where(self.visits > 0, own(known.bearing, came), self._heading)[:, None]
        action = torch.arange(self._actions, device=visit.device).expand_as(targets)
        stop = action == STOP
        bearing = torch.where(stop, facing, torch.atan2(step[..., 0], step[..., 1]))
        travelled = torch.where(fresh, own(self.metres[:, 0], visit), 0)[:, None] + length
        others = [
            travelled / 8,
            torch.where(is_known, (travelled - before).clamp(-1, 1), 0),
            (travelled > before + 1e-3).float(),
            is_known.float(),
            (seen.valid.sum(dim=1, keepdim=True) / 5).expand_as(stop),
            stop.float(),
        ]
        geometry = self._geometry(bearing - facing, step, bearing, places, others)
        # But for the last two numbers, a stop keeps those of the move that led there.
        geometry[:, STOP, :-2] = known.geometry[agents, came, :-2]

        added = seen.valid & fresh[:, None] & (stop | ~visited)
        slots = torch.where(added, self.size[:, None] + added.cumsum(dim=1) - 1, self.capacity)
        new = Candidates(
            real=added,
            offered=added,
            visit=visit[:, None].expand_as(stop),
            action=action,
            target=targets,
            group=torch.where(is_known, known.group.gather(1, way), slots),
            length=length,
            hops=own(known.hops, came)[:, None] + ~stop,
            view=torch.where(stop, COLUMNS + (facing / STEP).round().long() % COLUMNS, views),
            bearing=bearing,
            geometry=geometry,
        )
        for table, values in zip(self._table[:-1], new[:-1], strict=True):
            table.scatter_(1, slots, values)
        self._table.geometry[agents[:, None], slots] = new.geometry.contiguous()
        self.size, self.visits = self.size + added.sum(dim=1), self.visits + fresh
        self.width = largest(self.size, min((seen.step + 1) * self._actions, self.capacity))
        self.candidates = self._trimmed()
        return fresh

    def reach(self, visit: Tensor) -> Tensor:
        """Return (B, L): metres from a visit to each candidate's end, if it is still offered."""
        known, agents = self.candidates, torch.arange(len(visit), device=visit.device)
        metres = self.metres[agents, visit].gather(1, known.visit) + known.length
        return metres.masked_fill_(~known.offered, math.inf)

    def first_moves(self, seen: Observation) -> Tensor:
        """Return (B, L): the action that starts the shortest known way to each candidate's end."""
        (targets, _, places), known = seen.neighbours, self.candidates
        agents = torch.arange(len(targets), device=targets.device)[:, None]
        length = (places - seen.position[:, None]).norm(dim=2).masked_fill(~seen.valid, math.inf)
        been, visit = (targets[..., None] == self.rows[:, None]).max(dim=2)
        onward = self.metres[agents, visit].masked_fill_(~been[..., None], math.inf)
        onward = onward.gather(2, known.visit[:, None].expand(-1, self._actions, -1))
        onward += known.length[:, None]
        cost = onward.masked_fill_(targets[..., None] == known.target[:, None], 0)
        cost += length[..., None]
        cost[:, STOP].fill_(math.inf).masked_fill_(known.target == seen.row[:, None], -1)
        least, action = cost.min(dim=1)
        # All the candidates that end at one viewpoint take the first of their best ways.
        least.masked_fill_(~known.real, math.inf)
        best = least.scatter_reduce(1, known.group, least, "amin").gather(1, known.group)
        slots = torch.arange(self.width, device=targets.device).expand_as(least)
        tied = slots.masked_fill(least > best, self.width - 1)
        first = tied.scatter_reduce(1, known.group, tied, "amin").gather(1, known.group)
        return action.gather(1, first)
