"""What an agent should do from wherever it has got to (section 4.3 and appendix D.1)."""

import math

import torch
from torch import Tensor

from wayword.training.policy.environment import Environment
from wayword.training.policy.settings import TeacherName


class Teacher:
    """Call it once at each step, with where the agents stand.

    ``shortest`` heads for the goal. ``supervised`` heads for the reference's viewpoint of the next
    step number. ``fidelity`` follows the reference from where the agent last was on it.

    ``paths`` (B, R) holds the references' rows, padded with their goals.
    """

    def __init__(
        self, kind: TeacherName, environment: Environment, paths: Tensor, lengths: Tensor
    ) -> None:
        self._kind, self._environment, self._paths, self._last = (
            kind,
            environment,
            paths,
            lengths - 1,
        )
        self._positions = torch.arange(paths.shape[1], device=paths.device)
        self._visited: list[Tensor] = []
        self._reached, self._since = torch.zeros_like(lengths), torch.zeros_like(lengths)

    def _at(self, index: Tensor) -> Tensor:
        return self._paths.gather(1, torch.minimum(index, self._last)[:, None])[:, 0]

    def _supervised(self, row: Tensor) -> Tensor:
        index = torch.full_like(row, len(self._visited))
        # An agent that strayed may be ahead of the step count, and must not be told to stop.
        return self._at(index + (self._at(index) == row))

    def _fidelity(self, row: Tensor) -> Tensor:
        here = (self._paths == row[:, None]) & (self._positions <= self._last[:, None])
        on_path = here.any(dim=1)
        # The n-th visit to a viewpoint stands for its n-th occurrence, or its last.
        visit = torch.minimum((torch.stack(self._visited) == row).sum(dim=0), here.sum(dim=1))
        occurrence = (here.cumsum(dim=1) < visit[:, None]).sum(dim=1)
        self._reached = torch.where(on_path, occurrence, self._reached)
        self._since = torch.where(on_path, 0, self._since + 1)
        ahead = self._positions - self._reached[:, None]
        outside = (ahead < 0) | (ahead > self._since[:, None] + 1)
        nearest = self._environment.distance(row[:, None], self._paths).masked_fill(
            outside, math.inf
        )
        return self._at(torch.where(on_path, self._reached + 1, nearest.argmin(dim=1)))

    def __call__(self, row: Tensor) -> Tensor:
        self._visited.append(row)
        if self._kind == "shortest":
            return self._environment.toward(row, self._paths[:, -1])
        heading_for = self._supervised(row) if self._kind == "supervised" else self._fidelity(row)
        return self._environment.toward(row, heading_for)
