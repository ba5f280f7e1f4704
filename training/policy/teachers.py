"""What an agent should do from wherever it has got to (section 4.3 and appendix D.1)."""

import math

import torch
from torch import Tensor

from wayword.training.policy.environment import STOP, Agents, Environment
from wayword.training.policy.settings import TeacherName


class Teacher:
    """Call it once at each step. It gives each agent's action (B,), or STOP for one that is done.

    ``shortest`` heads for the goal. ``supervised`` heads for the reference's viewpoint of the next
    step number. ``fidelity`` follows the reference from where the agent last was on it.

    ``paths`` (B, R) holds the references' rows, padded with their goals.
    """

    def __init__(
        self, kind: TeacherName, environment: Environment, paths: Tensor, lengths: Tensor
    ) -> None:
        self._kind, self._environment = kind, environment
        self._paths, self._last = paths, lengths - 1
        self._places = torch.arange(paths.shape[1], device=paths.device)
        self._step = 0
        self._visits = torch.zeros_like(paths)
        """How often the agent has stood at each place of its reference."""
        self._reached = torch.zeros_like(lengths)
        """The place at which it last was on the reference."""
        self._since = torch.zeros_like(lengths)
        """The steps that it has taken since."""

    def _at(self, place: Tensor) -> Tensor:
        return self._paths.gather(1, torch.minimum(place, self._last)[:, None])[:, 0]

    def _supervised(self, row: Tensor) -> Tensor:
        place = torch.full_like(row, self._step)
        # An agent that strayed may be ahead of the step count, and must not be told to stop.
        return torch.where(self._at(place) == row, self._at(place + 1), self._at(place))

    def _fidelity(self, row: Tensor) -> Tensor:
        here = (self._paths == row[:, None]) & (self._places <= self._last[:, None])
        on_path = here.any(dim=1)
        self._visits = self._visits + here
        # The n-th visit to a viewpoint stands for its n-th occurrence, or its last.
        occurrence = here.cumsum(dim=1)
        place = torch.where(here & (occurrence <= self._visits), self._places, 0).amax(dim=1)
        self._reached = torch.where(on_path, place, self._reached)
        self._since = (self._since + 1).masked_fill(on_path, 0)
        ahead = self._places - self._reached[:, None]
        outside = (ahead < 0) | (ahead > self._since[:, None] + 1)
        metres = self._environment.distance(row[:, None], self._paths)
        nearest = metres.masked_fill(outside, math.inf).argmin(dim=1)
        return self._at(torch.where(on_path, self._reached + 1, nearest))

    def __call__(self, agents: Agents) -> Tensor:
        self._step += 1
        if self._kind == "shortest":
            goal = self._paths[:, -1]
        elif self._kind == "supervised":
            goal = self._supervised(agents.row)
        else:
            goal = self._fidelity(agents.row)
        return self._environment.toward(agents.row, goal).masked_fill(agents.done, STOP)
