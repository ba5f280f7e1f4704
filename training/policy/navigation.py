"""Following instructions with one policy or several, naming objects, and tracing decisions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.geometry import Ints
from wayword.features.support.devices import Hardware, to_device, upload
from wayword.features.support.progress import progress
from wayword.features.support.records import id_as_given
from wayword.features.text import tokenize
from wayword.training.layers.attention import MASKED
from wayword.training.policy.backtracking import Backtracking
from wayword.training.policy.environment import Environment, Item, routes_of
from wayword.training.policy.examples import Examples, PolicyBatch
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.observation import Decision, Observation
from wayword.training.policy.rollout import RolloutStep, along_references, greedy, rollout
from wayword.training.policy.settings import TeacherName

_OWN_KEYS = ("followed", "step", "viewpoint", "teacher", "chosen")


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


class Trajectory(NamedTuple):
    route: list[int]
    """The rows walked through."""
    decisions: list[Decided]


class Ensemble:
    """Policies as one actor, whose score of an action is their weighted log-probabilities' sum."""

    def __init__(self, members: Sequence[Member], batches: Sequence[PolicyBatch]) -> None:
        self._policies = [member.policy for member in members]
        self._weights, self._batches = [member.weight for member in members], batches

    def begin(self, tokens: Tensor, steps: int, *_: Any) -> tuple[Sequence[Any], Sequence[Any]]:
        """Each member reads its own tokens, and not those given."""
        begun = [own.begin(p, steps) for p, own in zip(self._policies, self._batches, strict=True)]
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
    """Return TENT (B, W) of log-probabilities (B, actions, W), by Eqs. 4-5. NaN for one action."""
    choices = (tokens[..., 0] > -math.inf).sum(dim=1, keepdim=True)
    entropy: Tensor = torch.special.entr(tokens.softmax(dim=1)).sum(dim=1) / choices.log()
    return entropy.clamp(max=1)


def _record(step: RolloutStep, names: Sequence[str], walks: Sequence[Trajectory]) -> None:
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
) -> list[Trajectory]:
    own = [to_device(m.examples.batch(chosen), environment.device) for m in members.values()]
    ensemble, batch = Ensemble(list(members.values()), own), own[0]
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
    walks = [Trajectory(route, []) for route in routes]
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
) -> list[Trajectory]:
    """Follow each instruction of the members' examples, in order. ``quiet`` shows no progress."""
    examples = next(iter(members.values())).examples
    size = min(member.policy.settings.inference_batch_size for member in members.values())
    walks: dict[int, Trajectory] = {}
    bar = progress("navigating", len(examples), "instruction", disable=quiet)
    with hardware.autocast(), bar:
        for chosen in examples.by_length(size):
            walked = _walk_batch(environment, members, chosen, plan)
            walks.update(zip(chosen.tolist(), walked, strict=True))
            bar.update(len(chosen))
    return [walks[i] for i in range(len(examples))]


@torch.no_grad()
def name_objects(
    entries: Sequence[dict[str, Any]],
    member: Member,
    table: ObjectTable,
    walks: Sequence[Trajectory],
    hardware: Hardware,
) -> None:
    """Add to each walk's entry the object that a policy names, or null where none is in sight."""
    for chosen in member.examples.by_length(member.policy.settings.inference_batch_size):
        ends = [walks[number].route[-1] for number in chosen]
        objects = table.at(upload(ends, hardware.device))
        tokens = to_device(member.examples.batch(chosen).tokens, hardware.device)
        with hardware.autocast():
            scores = member.policy.object_scores(tokens, objects).float()
        slots = scores.masked_fill(~objects.valid, MASKED).argmax(dim=1).tolist()
        for number, end, slot in zip(chosen, ends, slots, strict=True):
            entries[number]["predObjId"] = (
                id_as_given(table.ids[end][slot]) if table.ids[end] else None
            )


def _named(decided: Decided, environment: Environment, taught: bool) -> dict[str, str]:
    picks = {"teacher": decided.teacher} if taught else {}
    picks["chosen"] = decided.chosen
    for kind, row in decided.members.items():
        picks[f"policy_{kind}" if kind in _OWN_KEYS else kind] = row
    names = environment.names
    named = {key: "STOP" if row == decided.row else names[row] for key, row in picks.items()}
    return {"viewpoint": names[decided.row], **named}


def trace_row(
    environment: Environment, item: Item, walks: Mapping[str, Trajectory], max_length: int | None
) -> dict[str, Any]:
    """Return one instruction's row for ``scoring.storage.traces.write_traces``.

    Args:
        walks: Its ``own`` walk, and the ``reference``, which a split without goals lacks. Such a
            split has no teacher either.
        max_length: That of the policy that scores tokens, if one does.
    """
    tokens = [*tokenize(item.text)[: max_length - 1], "<EOS>"] if max_length else []
    own = walks["own"]
    return {
        "item": item.id,
        "route": environment.names[own.route].tolist(),
        "decisions": [
            {"followed": followed, "step": step} | _named(made, environment, "reference" in walks)
            for followed, walk in walks.items()
            for step, made in enumerate(walk.decisions)
        ],
        "tent": [made.tent[: len(tokens)] for made in own.decisions if made.tent is not None],
        "tent_tokens": tokens,
    }
