"""Which viewpoint on an agent's map it should choose, wherever it has got to."""

import math

import torch
from torch import Tensor

from wayword.training.policy.environment import Environment
from wayword.training.policy.map.chart import Chart


def along_reference(chart: Chart, paths: Tensor) -> Tensor:
    """Return the first unvisited viewpoint past the furthest reached, or else the goal.

    ``paths`` (B, R) is padded with the goals. A viewpoint that the reference passes twice counts as
    reached at its first place. The one chosen follows a visited one, so it is always on the map.
    """
    place = torch.arange(paths.shape[1], device=paths.device)
    visited = (paths[..., None] == chart.rows[:, None]).any(dim=2)
    repeat = (paths[..., None] == paths[:, None]).tril(-1).any(dim=2)
    furthest = (place * (visited & ~repeat)).amax(dim=1, keepdim=True)
    following = torch.where(~visited & (place > furthest), place, place[-1]).amin(dim=1)
    return chart.at(paths, following)


def towards_goal(chart: Chart, reach: Tensor, goal: Tensor, environment: Environment) -> Tensor:
    """Return the goal once it is visited, and before that the frontier's best way to it."""
    known = chart.options
    target = torch.where(known.real, known.target, goal[:, None])
    cost = reach + environment.distance(target, goal[:, None])
    best = chart.at(target, cost.masked_fill(known.stop, math.inf).argmin(dim=1))
    return torch.where((chart.rows == goal[:, None]).any(dim=1), goal, best)
