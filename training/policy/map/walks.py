"""The map policy's training walks, which go straight to whichever viewpoint is chosen.

Its teachers say which viewpoint on an agent's map it should choose, wherever it has got to.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.features.navgraph import way_to_nearest
from wayword.training.layers.attention import MASKED
from wayword.training.policy.environment import STOP, Environment, EnvState
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.map.topological_map import Candidates, TopologicalMap, own
from wayword.training.policy.observation import Decision, Observation
from wayword.training.policy.rollout import Choice, NoOpActor, rollout, student_or_teacher

_STOPPING_SHORT = 1.5
"""What a metre from the goal costs an agent that stops. It costs 1 if the agent walks on."""
Scorer = Callable[[TopologicalMap, Observation, Tensor, Tensor], Tensor]
"""Scores a map's candidates (B, L), given the observation, the new visits and the reach."""


def along_reference(known: TopologicalMap, paths: Tensor) -> Tensor:
    """Return the first unvisited viewpoint past the furthest reached, or else the goal.

    ``paths`` (B, R) is padded with the goals. A viewpoint that the reference passes twice counts as
    reached at its first place. The one chosen follows a visited one, so it is always on the map.
    """
    place = torch.arange(paths.shape[1], device=paths.device)
    visited = (paths[..., None] == known.rows[:, None]).any(dim=2)
    repeat = (paths[..., None] == paths[:, None]).tril(-1).any(dim=2)
    furthest = torch.where(visited & ~repeat, place, 0).amax(dim=1, keepdim=True)
    following = torch.where(~visited & (place > furthest), place, len(place) - 1).amin(dim=1)
    return own(paths, following)


def _metres_left(candidates: Candidates, goal: Tensor, environment: Environment) -> Tensor:
    """Return (B, L): from each candidate's end to the goal (B,), or 0 at padding."""
    target = torch.where(candidates.real, candidates.target, goal[:, None])
    return environment.distance(target, goal[:, None])


def towards_goal(
    known: TopologicalMap, reach: Tensor, goal: Tensor, environment: Environment
) -> Tensor:
    """Return the goal once it is visited, and before that the frontier's best way to it."""
    candidates = known.candidates
    cost = reach + _metres_left(candidates, goal, environment)
    best = own(candidates.target, cost.masked_fill(candidates.stop, math.inf).argmin(dim=1))
    return torch.where((known.rows == goal[:, None]).any(dim=1), goal, best)


def shared_label(
    candidates: Candidates, reach: Tensor, goal: Tensor, environment: Environment, tolerance: float
) -> Tensor:
    """Return (B, T, L): each viewpoint's soft label, in its first candidate's slot.

    Soft labels are softmax(-cost / tolerance). A viewpoint's cost is its ``reach`` (B, T, L) plus
    the metres from there to the goal (B,).
    """
    left = _metres_left(candidates, goal, environment)
    cost = reach + torch.where(candidates.stop, _STOPPING_SHORT * left, left)[:, None]
    group = candidates.group[:, None].expand_as(reach)
    least = torch.full_like(cost, math.inf).scatter_reduce_(2, group, cost, "amin")
    return (-least / tolerance).clamp(min=MASKED).softmax(dim=2)


class Walks(NamedTuple):
    """B finished walks, of T visits and L candidates at most."""

    map: TopologicalMap
    reach: Tensor
    """(B, T, L): metres to each candidate at each visit, or infinity where it was not on offer."""
    label: Tensor
    """(B, T): the row that the teacher chose."""
    chosen: Tensor
    """(B, T): the row that the agent chose."""
    decided: Tensor
    """(B, T): whether the agent made that visit."""


class _Explorer(NoOpActor):
    """An actor that chooses among the map's candidates, and not among its neighbours.

    The way to a candidate's visit shows nothing new, so the agent is simply put there.
    """

    def __init__(
        self,
        environment: Environment,
        batch: PolicyBatch,
        settings: MapSettings,
        score: Scorer | None,
        spare: int | None,
    ) -> None:
        self._environment, self._batch, self._score = environment, batch, score
        self._teacher, self._last = batch.teacher or settings.teacher, settings.max_visits - 1
        self._allowed = None if spare is None else batch.lengths + spare
        self.map = TopologicalMap(Observation(environment, batch.agents), settings.max_visits)
        self.reach: list[Tensor] = []
        self.labels: list[Tensor] = []
        self.chosen: list[Tensor] = []

    def decide(self, text: None, state: None, seen: Observation) -> Decision:
        fresh = self.map.enter(seen)
        self.reach.append(reach := self.map.reach(self.map.here))
        return Decision(self._score(self.map, seen, fresh, reach) if self._score else -reach, None)

    def choose(self, seen: Observation, decision: Decision, _: Tensor | None) -> Choice:
        candidates, paths = self.map.candidates, self._batch.paths
        if self._teacher == "fidelity":
            label = along_reference(self.map, paths)
        else:
            label = towards_goal(self.map, self.reach[-1], paths[:, -1], self._environment)
        self.labels.append(label)
        _, slot = (candidates.offered & (candidates.target == label[:, None])).max(dim=1)
        if self._score:
            scores = decision.log_probabilities
            if seen.step == self._last:
                scores = scores.masked_fill(~candidates.stop, MASKED)
            slot = student_or_teacher(scores, slot, self._batch.eta)
        self.chosen.append(own(candidates.target, slot))
        row = torch.where(seen.done, seen.row, own(self.map.rows, own(candidates.visit, slot)))
        action = own(candidates.action, slot)
        if self._allowed is not None:
            action = action.masked_fill(self._allowed <= seen.step + 1, STOP)
        return Choice(action, EnvState(row, seen.view, seen.done))


@torch.no_grad()
def walk(
    environment: Environment,
    batch: PolicyBatch,
    settings: MapSettings,
    score: Scorer | None,
    spare: int | None = None,
) -> Walks:
    """Walk a batch as the teacher does, or given ``score`` with the batch's share of samples.

    A walk is broken off once it has made ``spare`` more visits than its reference has viewpoints.
    """
    explorer = _Explorer(environment, batch, settings, score, spare)
    steps = rollout(explorer, environment, batch, explorer.choose, settings.max_visits)
    width = explorer.map.width
    reach = [F.pad(each, (0, width - each.shape[1]), value=math.inf) for each in explorer.reach]
    decided = ~torch.stack([step.seen.done for step in steps], dim=1)
    label, chosen = torch.stack(explorer.labels, dim=1), torch.stack(explorer.chosen, dim=1)
    return Walks(explorer.map, torch.stack(reach, dim=1), label, chosen, decided)


def routes_walked(environment: Environment, walks: Walks) -> list[list[int]]:
    """Return the rows along each walk, which takes the shortest known way to each choice."""
    world, routes = environment.world, []

    def known_edges(visited: set[int], here: int) -> list[tuple[int, float]]:
        if here not in visited:
            return []
        edges = zip(world.neighbour[here].tolist(), world.metres[here], strict=True)
        return [(there, metres) for there, metres in edges if there >= 0]

    tables = walks.map.rows[:, 0], walks.chosen, walks.decided.sum(dim=1)
    for start, chosen, count in zip(*(table.tolist() for table in tables), strict=True):
        route = [start]
        for goal in chosen[:count]:
            way = way_to_nearest(route[-1], [goal], partial(known_edges, set(route)))
            assert way, "An agent chooses only what it has seen."
            route += way[1:]
        routes.append(route)
    return routes
