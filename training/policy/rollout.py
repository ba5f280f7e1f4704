"""The loop that steps agents, for training, validation, navigating and reranking."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from wayword.training.engine.shapes import fixed_shapes
from wayword.training.policy.environment import STOP, Environment, EnvState
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.observation import Decision, Observation
from wayword.training.policy.settings import TeacherName


class Teacher:
    """What an agent should do from wherever it has got to (section 4.3 and appendix D.1).

    Call it once at each step. It gives each agent's action (B,), or STOP for one that is done.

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

    def __call__(self, agents: EnvState) -> Tensor:
        self._step += 1
        if self._kind == "shortest":
            goal = self._paths[:, -1]
        elif self._kind == "supervised":
            goal = self._supervised(agents.row)
        else:
            goal = self._fidelity(agents.row)
        return self._environment.toward(agents.row, goal).masked_fill(agents.done, STOP)


class Actor(Protocol):
    """What a rollout asks of a policy, or of several as one. See ``BasePolicy``."""

    def begin(self, tokens: Tensor, steps: int) -> tuple[Any, Any]: ...

    def decide(self, text: Any, state: Any, seen: Observation) -> Decision: ...

    def advance(self, pending: Any, action: Tensor) -> Any: ...


class NoOpActor:
    """An actor with no opinion, for a walk that the teacher alone leads."""

    def begin(self, tokens: Tensor, steps: int, *_: Any) -> tuple[None, None]:
        return None, None

    def decide(self, text: None, state: None, seen: Observation) -> Decision:
        return Decision(seen.log_probabilities(torch.zeros_like(seen.agent)), None)

    def advance(self, pending: None, action: Tensor) -> None:
        return None


class Choice(NamedTuple):
    """What the agents do about a decision."""

    action: Tensor
    """(B,)"""
    origin: EnvState | None = None
    """Where they take it, if they first go back to a viewpoint that they have visited."""
    pending: Any = None
    """What the policy had pending there, if it goes back too."""


class RolloutStep(NamedTuple):
    """The record of one step of a rollout."""

    seen: Observation
    decision: Decision
    label: Tensor | None
    """(B,): the teacher's action, if there is a teacher."""
    action: Tensor
    """(B,): the action that was taken."""
    moved: EnvState
    """The agents afterwards."""

    def log_probability(self, action: Tensor) -> Tensor:
        """Return the policy's, of an action (B,) of each agent. A done agent's STOP has 0."""
        return self.decision.log_probabilities.gather(1, action[:, None])[:, 0]


Chooser = Callable[[Observation, Decision, Tensor | None], Choice]
"""Maps an observation, the policy's decision and the teacher's action to a choice."""


def rollout(
    policy: Actor,
    environment: Environment,
    batch: PolicyBatch,
    choose: Chooser,
    steps: int,
    teacher: TeacherName | None = None,
) -> list[RolloutStep]:
    """Walk a batch until all its agents are done, or have taken ``steps`` actions.

    Under fixed shapes it never asks whether they are done, and takes all the steps.
    """
    advise = Teacher(teacher, environment, batch.paths, batch.lengths) if teacher else None
    text, state = batch.begin(policy, steps)
    agents, walk = batch.agents, []
    for number in range(steps):
        seen = Observation(
            environment, agents, number, batch.perturbation, batch.blocked, batch.spelling
        )
        decision = policy.decide(text, state, seen)
        label = advise(agents) if advise else None
        action, origin, pending = choose(seen, decision, label)
        state = policy.advance(decision.pending if pending is None else pending, action)
        agents = environment.move(origin or agents, action)
        walk.append(RolloutStep(seen, decision, label, action, agents))
        if not fixed_shapes(environment.device) and agents.done.all():
            break
    return walk


def greedy(seen: Observation, decision: Decision, label: Tensor | None) -> Choice:
    """Take the likeliest action."""
    return Choice(decision.log_probabilities.argmax(dim=1))


def teacher_forcing(seen: Observation, decision: Decision, label: Tensor | None) -> Choice:
    """Take the teacher's action, whatever the policy decides."""
    assert label is not None
    return Choice(label)


def student_or_teacher(scores: Tensor, label: Tensor, eta: float) -> Tensor:
    """Return (B,): with chance ``eta`` a sample of softmax(scores), or else the label (Eq. 6)."""
    # The Gumbel trick samples without raising on a diverged policy, which the loop reports.
    noise = torch.empty_like(scores).exponential_().log()
    sampled = (scores.detach() - noise).argmax(dim=1)
    return torch.where(torch.rand(len(label), device=label.device) < eta, sampled, label)


def along_references(
    policy: Actor, environment: Environment, batch: PolicyBatch
) -> list[RolloutStep]:
    """Walk each reference to its STOP, whatever the policy would choose."""
    return rollout(policy, environment, batch, teacher_forcing, batch.paths.shape[1], "supervised")
