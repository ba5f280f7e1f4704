"""Which viewpoint on an agent's map it should choose, wherever it has got to."""

import math

import torch
from torch import Tensor

from wayword.training.layers.transformer import MASKED
from wayword.training.policy.environment import Environment
from wayword.training.policy.map.topological_map import Candidates, TopologicalMap, own

_STOPPING_SHORT = 1.5
"""What a metre from the goal costs an agent that stops. It costs 1 if the agent walks on."""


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
    """Return (B, T, L): each viewpoint's share of the label, in its first candidate's slot.

    The shares are softmax(-cost / tolerance). A viewpoint's cost is its ``reach`` (B, T, L) plus
    the metres from there to the goal (B,).
    """
    left = _metres_left(candidates, goal, environment)
    cost = reach + torch.where(candidates.stop, _STOPPING_SHORT * left, left)[:, None]
    group = candidates.group[:, None].expand_as(reach)
    least = torch.full_like(cost, math.inf).scatter_reduce_(2, group, cost, "amin")
    return (-least / tolerance).clamp(min=MASKED).softmax(dim=2)
