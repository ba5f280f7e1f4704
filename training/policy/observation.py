"""What agents are shown at each step, and what a policy answers."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wayword.features.geometry import COLUMNS, STEP, VIEWS
from wayword.features.support.errors import WaywordError
from wayword.training.engine.shapes import Packing
from wayword.training.policy.environment import STOP, Environment, EnvState

State = tuple[Tensor, ...]
"""Tensors whose first axis is the agent. Their shapes never change, so a search can keep them."""


class Perturbation(NamedTuple):
    """How training has changed what each agent sees. It holds for a whole episode."""

    channels: Tensor
    """(B, D): a factor on each channel of the view features."""
    sign: Tensor
    """(B,): -1 in a mirrored scan, where every turn is negated, and otherwise 1."""

    def of(self, agents: Tensor) -> "Perturbation":
        return Perturbation(self.channels[agents], self.sign[agents])


class Neighbours(NamedTuple):
    """Where each action leads. STOP, and an action that an agent lacks, lead to where it stands."""

    row: Tensor
    """(B, A): names the viewpoint, so that one that is seen twice can be recognised."""
    view: Tensor
    """(B, A): the view that faces it."""
    position: Tensor
    """(B, A, 3): in the scan's metres."""


class Observation:
    """What B agents see. Each has up to A actions, of which action 0 is to stop.

    A field is computed when it is first read. Angles are radians, a positive turn is to the right,
    and distances are metres. Agents have 5 actions on average and 14 at most, so ``agent``,
    ``action``, ``image`` and ``angles`` list the C candidate actions with no padding.
    """

    _dtype = torch.float32

    def __init__(
        self,
        environment: Environment,
        agents: EnvState,
        step: int = 0,
        perturbation: Perturbation | None = None,
        blocked: Tensor | None = None,
        spelling: Tensor | None = None,
    ) -> None:
        """``blocked`` (B, 2) has the rows at the ends of each agent's blocked edge, or -1."""
        self._environment, self._agents, self._blocked = environment, agents, blocked
        self.row, self.view, self.done = agents
        self.spelling = spelling
        """On streets, see ``PolicyBatch.spelling``."""
        self.step = step
        """How many actions have been taken."""
        self.perturbation = perturbation
        """In training, the changes that ``image`` and ``angles`` have undergone."""

    @property
    def features(self) -> Tensor:
        """(N, 36, D): the views of all viewpoints, by row. It is the environment's own."""
        return self._environment.world.features

    @property
    def environment(self) -> Environment:
        return self._environment

    def _here(self, table: Tensor) -> Tensor:
        return table.index_select(0, self._agents.row)

    @cached_property
    def _target(self) -> Tensor:
        """(B, A): the row that each action leads to. A blocked one leads to where it stands."""
        target, row = self._here(self._environment.target), self._agents.row[:, None]
        if self._blocked is None:
            return target
        a, b = self._blocked[:, :1], self._blocked[:, 1:]
        return torch.where((row == a) & (target == b) | (row == b) & (target == a), row, target)

    @cached_property
    def viewpoint(self) -> NDArray[np.object_]:
        """(B,): the id of the viewpoint at which each stands."""
        names: NDArray[np.object_] = self._environment.names[self._agents.row.cpu().numpy()]
        return names

    @cached_property
    def scan(self) -> list[str]:
        """The id of the scan that each agent is in."""
        return list(self._environment.scans[self._agents.row.cpu().numpy()])

    @cached_property
    def captions(self) -> list[Sequence[str]]:
        """For each agent, the captions of its 36 views."""
        if (of_scan := self._environment.captions) is None:
            raise WaywordError("To read captions, a policy's Settings need reads_text = True.")
        scans, rows = self._environment.scans, self._agents.row.tolist()
        return [tuple(of_scan(scans[row])[self._environment.names[row]]) for row in rows]

    @cached_property
    def position(self) -> Tensor:
        """(B, 3): x, y and z in the scan."""
        return self._here(self._environment.position)

    @cached_property
    def column(self) -> Tensor:
        """(B,): which of the 12 headings each faces."""
        return self._agents.view % COLUMNS

    @cached_property
    def heading(self) -> Tensor:
        """(B,): that heading."""
        return STEP * self.column

    @cached_property
    def valid(self) -> Tensor:
        """(B, A): which actions each may take. One that is done may only stop."""
        valid = self._here(self._environment.valid)
        valid[:, 1:] &= ~self._agents.done[:, None]
        if self._blocked is not None:
            valid[:, 1:] &= self._target[:, 1:] != self._agents.row[:, None]
        return valid

    @cached_property
    def neighbours(self) -> Neighbours:
        """What a policy needs to draw a map."""
        target = self._target
        return Neighbours(target, self.candidate_view, self._environment.position[target])

    @cached_property
    def candidate_viewpoint(self) -> NDArray[np.object_]:
        """(B, A): the id of the viewpoint that each action leads to."""
        rows = self._target.cpu().numpy()
        names: NDArray[np.object_] = self._environment.names[rows]
        return names

    @cached_property
    def candidate_turn(self) -> Tensor:
        """(B, A): its bearing relative to ``heading``, from -pi to pi."""
        turn = self._here(self._environment.heading) - self.heading[:, None]
        turn = (turn + math.pi) % math.tau - math.pi
        turn[:, STOP].zero_()
        return turn.masked_fill_(~self._here(self._environment.valid), 0)

    @cached_property
    def candidate_elevation(self) -> Tensor:
        """(B, A): its angle above the horizon."""
        return self._here(self._environment.elevation)

    @cached_property
    def candidate_distance(self) -> Tensor:
        """(B, A): how far away it is."""
        return self._here(self._environment.metres)

    @cached_property
    def candidate_view(self) -> Tensor:
        """(B, A): the view that faces it. For the stop, the view that the agent faces."""
        views = self._here(self._environment.view)
        views[:, STOP] = self._agents.view
        return views

    @cached_property
    def panorama(self) -> Tensor | None:
        """(B, 36, D): the features of every view. None in an environment without features."""
        return self._here(self.features).to(self._dtype) if self.features.shape[2] else None

    @cached_property
    def candidate_features(self) -> Tensor | None:
        """(B, A, D): those of each ``candidate_view``."""
        if not self.features.shape[2]:
            return None
        views = VIEWS * self._agents.row[:, None] + self.candidate_view
        found = self.features.flatten(0, 1).index_select(0, views.flatten())
        return found.to(self._dtype).view(*views.shape, -1)

    @cached_property
    def object_count(self) -> Tensor | None:
        """(B,): how many candidate objects each can see. None if the store has no objects."""
        counts = self._environment.object_count
        return None if counts is None else self._here(counts)

    @cached_property
    def _packing(self) -> Packing:
        return Packing(self.valid & ~self.done[:, None], multiple=16)

    @cached_property
    def agent(self) -> Tensor:
        """(C,): the agent that each candidate belongs to."""
        return self._packing.index // self.valid.shape[1]

    @cached_property
    def action(self) -> Tensor:
        """(C,): each candidate's number among its agent's actions."""
        return self._packing.index % self.valid.shape[1]

    @cached_property
    def image(self) -> Tensor:
        """(C, D): the view that faces each candidate. Zeros for STOP."""
        row = self.row[self.agent]
        views = VIEWS * row + self._environment.view[row, self.action]
        image = self.features.flatten(0, 1).index_select(0, views).float()
        if self.perturbation:
            image *= self.perturbation.channels.index_select(0, self.agent)
        return image.masked_fill_((self.action == STOP)[:, None], 0)

    @cached_property
    def angles(self) -> Tensor:
        """(C, 4): sine and cosine of each candidate's turn, then of its elevation. 0 for STOP."""
        row = self.row[self.agent]
        turn = self._environment.heading[row, self.action] - self.heading[self.agent]
        if self.perturbation:
            turn *= self.perturbation.sign[self.agent]
        elevation = self._environment.elevation[row, self.action]
        angles = torch.stack([turn.sin(), turn.cos(), elevation.sin(), elevation.cos()], dim=1)
        return angles.masked_fill_((self.action == STOP)[:, None], 0)

    def spread(self, values: Tensor, fill: float = 0) -> Tensor:
        """Arrange the candidates' values (C, ...) as (B, A, ...)."""
        return self._packing.spread(values, fill)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Normalise the candidates' scores (C,) over each agent's actions, as (B, A)."""
        table = self.spread(scores.float(), -math.inf)
        table[:, STOP].masked_fill_(self.done, 0)
        return table.log_softmax(dim=1)

    def of(self, agents: Tensor) -> "Observation":
        """Return what some of the agents see."""
        kept = EnvState(*(field[agents] for field in self._agents))
        perturbation = self.perturbation.of(agents) if self.perturbation else None
        blocked = None if self._blocked is None else self._blocked[agents]
        spelling = None if self.spelling is None else self.spelling[agents]
        return Observation(self._environment, kept, self.step, perturbation, blocked, spelling)

    def only(self, action: Tensor) -> "Observation":
        """Return an observation whose candidates are one action (B,) of each agent."""
        seen = Observation(
            self._environment,
            self._agents,
            self.step,
            self.perturbation,
            self._blocked,
            self.spelling,
        )
        seen.agent, seen.action = torch.arange(len(action), device=action.device), action
        return seen


class Decision(NamedTuple):
    """A policy's answer to an observation."""

    log_probabilities: Tensor
    """(B, A): of each action, and minus infinity where there is none."""
    pending: Any
    """What ``advance`` needs, whichever action is taken."""
    tokens: Tensor | None = None
    """(B, A, W): under each action, each token's log-probability, if the policy scores tokens."""
