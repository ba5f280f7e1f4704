"""Which viewpoint on an agent's map it should choose, wherever it has got to."""

import math

import torch
from torch import Tensor

from wayword.training.policy.environment import Environment
from wayword.training.policy.map.topological_map import TopologicalMap, own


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


def towards_goal(
    known: TopologicalMap, reach: Tensor, goal: Tensor, environment: Environment
) -> Tensor:
    """Return the goal once it is visited, and before that the frontier's best way to it."""
    candidates = known.candidates
    target = torch.where(candidates.real, candidates.target, goal[:, None])
    cost = reach + environment.distance(target, goal[:, None])
    best = own(target, cost.masked_fill(candidates.stop, math.inf).argmin(dim=1))
    return torch.where((known.rows == goal[:, None]).any(dim=1), goal, best)
