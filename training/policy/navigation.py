"""Following instructions with one policy, or with several combined."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.geometry import Ints
from wayword.features.support.devices import Hardware, to_device
from wayword.features.support.progress import progress
from wayword.training.policy.backtracking import Backtracking
from wayword.training.policy.environment import Environment, routes_of
from wayword.training.policy.examples import Examples
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.observation import Decision, Observation
from wayword.training.policy.rollout import Step, along_references, greedy, rollout
from wayword.training.policy.settings import TeacherName

BATCH = 128
"""How many instructions are followed at once."""


class Member(NamedTuple):
    """One policy of an ensemble."""

    policy: BasePolicy[Any, Any]
    examples: Examples
    """The instructions, in the policy's own vocabulary."""
    weight: float = 1


class Plan(NamedTuple):
    """How instructions are followed."""

    max_steps: int
    """Decisions for each instruction. An agent that never stops is scored where it stands."""
    backtrack: bool = False
    teacher: TeacherName | None = None
    """Records each decision beside this teacher's."""
    on_reference: bool = False
    """Walks the reference path, whatever the policies choose, and records each decision."""


class Decided(NamedTuple):
    """One agent's decision. Each pick is the row that it leads to, and STOP leads to ``row``."""

    row: int
    teacher: int
    chosen: int
    members: dict[str, int]
    tent: np.ndarray | None
    """(W,): each token's entropy, by the last member that scores tokens."""


class Walk(NamedTuple):
    route: list[int]
    """The rows walked through."""
    decisions: list[Decided]


class Ensemble:
    """Policies as one actor, whose score of an action is their weighted log-probabilities' sum."""

    def __init__(self, members: Sequence[Member], tokens: Sequence[Tensor]) -> None:
        self._policies = [member.policy for member in members]
        self._weights, self._tokens = [member.weight for member in members], tokens

    def begin(self, tokens: Tensor, steps: int) -> tuple[Sequence[Any], Sequence[Any]]:
        """Each member reads its own tokens, and not those given."""
        begun = [p.begin(own, steps) for p, own in zip(self._policies, self._tokens, strict=True)]
        return [text for text, _ in begun], [state for _, state in begun]

    def decide(self, text: Sequence[Any], state: Sequence[Any], seen: Observation) -> Decision:
        each = zip(self._policies, text, state, strict=True)
        decisions = [policy.decide(read, own, seen) for policy, read, own in each]
        weighted = zip(self._weights, decisions, strict=True)
        scores = [weight * decision.log_probabilities for weight, decision in weighted if weight]
        return Decision(torch.stack(scores).sum(dim=0), decisions)

    def advance(self, pending: Sequence[Decision], action: Tensor) -> list[Any]:
        each = zip(self._policies, pending, strict=True)
        return [policy.advance(decision.pending, action) for policy, decision in each]


def token_entropy(tokens: Tensor) -> Tensor:
    """Return TENT (B, W) from log-probabilities (B, actions, W), by Eqs. 4 and 5.

    It is NaN where there is only one action.
    """
    choices = (tokens[..., 0] > -math.inf).sum(dim=1, keepdim=True)
    entropy: Tensor = torch.special.entr(tokens.softmax(dim=1)).sum(dim=1) / choices.log()
    return entropy.clamp(max=1)


def _record(step: Step, names: Sequence[str], walks: Sequence[Walk]) -> None:
    """Add a step's decisions to the walks of the agents that made one."""
    assert step.label is not None
    members: Sequence[Decision] = step.decision.pending
    picks = [decision.log_probabilities.argmax(dim=1) for decision in (step.decision, *members)]
    ends = step.seen.neighbours.row.gather(1, torch.stack([step.label, *picks], dim=1)).tolist()
    scored = [decision.tokens for decision in members if decision.tokens is not None]
    tent = token_entropy(scored[-1]).cpu().numpy() if scored else [None] * len(walks)
    rows = step.seen.row.tolist()
    for i in (~step.seen.done).nonzero()[:, 0].tolist():
        teacher, chosen, *own = ends[i]
        by_name = dict(zip(names, own, strict=True))
        walks[i].decisions.append(Decided(rows[i], teacher, chosen, by_name, tent[i]))


def _walk_batch(
    environment: Environment, members: Mapping[str, Member], chosen: Ints, plan: Plan
) -> list[Walk]:
    own = [to_device(m.examples.batch(chosen), environment.device) for m in members.values()]
    ensemble, batch = Ensemble(list(members.values()), [each.tokens for each in own]), own[0]
    search = None
    if plan.backtrack:
        forgets = [member.policy.forgets for member in members.values()]
        search = Backtracking(batch.agents.row.tolist(), plan.max_steps, forgets)
    if plan.on_reference:
        steps = along_references(ensemble, environment, batch)
    else:
        choose = search or greedy
        steps = rollout(ensemble, environment, batch, choose, plan.max_steps, plan.teacher)
    if search:
        routes = [each.route for each in search.searches]
    else:
        routes = routes_of([batch.agents, *(step.moved for step in steps)])
    walks = [Walk(route, []) for route in routes]
    for step in steps:
        if step.label is not None:
            _record(step, list(members), walks)
    return walks


@torch.no_grad()
def navigate(
    environment: Environment,
    members: Mapping[str, Member],
    plan: Plan,
    hardware: Hardware,
    quiet: bool = False,
) -> list[Walk]:
    """Follow each instruction of the members' examples, in order. ``quiet`` shows no progress."""
    examples = next(iter(members.values())).examples
    walks: dict[int, Walk] = {}
    bar = progress("navigating", len(examples), "instruction", disable=quiet)
    with hardware.autocast(), bar:
        for chosen in examples.by_length(BATCH):
            walked = _walk_batch(environment, members, chosen, plan)
            walks.update(zip(chosen.tolist(), walked, strict=True))
            bar.update(len(chosen))
    return [walks[i] for i in range(len(examples))]
