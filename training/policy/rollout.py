"""Following instructions with one policy, or with the two combined."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.support.devices import Hardware, upload
from wayword.features.support.progress import progress
from wayword.training.policy.environment import STOP, Agents, Environment
from wayword.training.policy.examples import Examples
from wayword.training.policy.interface import Policy
from wayword.training.policy.observation import Decision, State
from wayword.training.policy.search import Choice, Search
from wayword.training.policy.settings import TeacherName
from wayword.training.policy.teachers import Teacher

_BATCH = 64


class Voter(NamedTuple):
    policy: Policy
    examples: Examples
    """In the policy's own vocabulary."""
    weight: float


class Plan(NamedTuple):
    max_steps: int
    """Decisions for each instruction. An agent that never stops is scored where it stands."""
    backtrack: bool = False
    teacher: TeacherName | None = None
    """Records each decision beside this teacher's."""
    on_reference: bool = False
    """Walks the reference path, whatever the policies choose."""


@dataclass
class Walk:
    """Viewpoints are given as rows, and STOP as the row where the agent stands."""

    route: list[int]
    decisions: list[dict[str, Any]] = field(default_factory=list)


def token_entropy(tokens: Tensor) -> Tensor:
    """Return TENT (B, W) from log-probabilities (B, actions, W), by Eqs. 4 and 5.

    It is NaN where there is only one action.
    """
    choices = (tokens[..., 0] > -math.inf).sum(dim=1, keepdim=True)
    entropy: Tensor = torch.special.entr(tokens.softmax(dim=1)).sum(dim=1) / choices.log()
    return entropy.clamp(max=1)


def _restore(history: Sequence[State], expansion: Tensor, earlier: set[int]) -> State:
    """Give each agent what it had at its own choice (B,) among some ``earlier`` decisions."""
    restored = history[-1]
    for number in earlier - {len(history) - 1}:
        restored = tuple(
            torch.where((expansion == number).view(-1, *[1] * (part.ndim - 1)), old, part)
            for part, old in zip(restored, history[number], strict=True)
        )
    return restored


def _record(
    walks: Sequence[Walk],
    active: np.ndarray,
    places: Mapping[str, Tensor],
    decisions: Mapping[str, Decision],
) -> None:
    columns: dict[str, Any] = {name: rows.tolist() for name, rows in places.items()}
    for decision in decisions.values():
        if decision.tokens is not None:
            columns["tent"] = token_entropy(decision.tokens).cpu().numpy()
    for i in np.flatnonzero(active).tolist():
        walks[i].decisions.append({name: values[i] for name, values in columns.items()})


def _walk_batch(
    environment: Environment, voters: Mapping[str, Voter], chosen: np.ndarray, plan: Plan
) -> list[Walk]:
    batches = {name: voter.examples.batch(chosen, environment) for name, voter in voters.items()}
    agents, _, paths, lengths, _ = next(iter(batches.values()))
    steps = paths.shape[1] if plan.on_reference else plan.max_steps
    begun = {
        name: voter.policy.begin(batches[name].tokens, steps) for name, voter in voters.items()
    }
    states = {name: state for name, (_, state) in begun.items()}
    teacher = plan.teacher and Teacher(
        "supervised" if plan.on_reference else plan.teacher, environment, paths, lengths
    )
    examples = next(iter(voters.values())).examples
    starts = examples.paths[examples.route[chosen], 0]
    searches = [Search(start, plan.backtrack) for start in starts.tolist()]
    walks = [Walk(search.route) for search in searches]
    forgetful = (name for name, voter in voters.items() if voter.policy.forgets)
    history: dict[str, list[State]] = {name: [] for name in ("agents", *forgetful)}
    for step in range(steps):
        active = np.array([not search.done for search in searches])
        if not active.any():
            break
        rows = np.array([search.route[-1] for search in searches])
        seen = environment.observe_known(agents, rows, active)
        decisions = {
            name: v.policy.decide(begun[name][0], states[name], seen) for name, v in voters.items()
        }
        logs = {name: decision.log_probabilities for name, decision in decisions.items()}
        scores = torch.stack([v.weight * logs[name] for name, v in voters.items() if v.weight]).sum(
            dim=0
        )
        if teacher:
            label, targets = teacher(agents.row), environment.target[agents.row]
            picks = {
                name: values.argmax(dim=1) for name, values in (logs | {"chosen": scores}).items()
            }
            places = {
                n: targets.gather(1, a[:, None])[:, 0]
                for n, a in (picks | {"teacher": label}).items()
            }
            _record(walks, active, places | {"viewpoint": agents.row}, decisions)
            if plan.on_reference:
                scores = torch.zeros_like(scores).scatter_(1, label[:, None], 1)
        choices = [
            Choice(step, STOP) if search.done else search.choose(values, ends, step == steps - 1)
            for search, values, ends in zip(
                searches, scores.tolist(), environment.host_target[rows].tolist(), strict=True
            )
        ]
        expansion, action = upload(choices, environment.device).unbind(dim=1)
        latest = {"agents": tuple(agents), **{name: d.pending for name, d in decisions.items()}}
        if plan.backtrack:
            for name, kept in history.items():
                kept.append(latest[name])
                latest[name] = _restore(kept, expansion, {c.expansion for c in choices})
        agents = environment.move(Agents(*latest["agents"]), action)
        states = {
            name: voter.policy.advance(latest[name], action) for name, voter in voters.items()
        }
    return walks


def like_lengths(examples: Examples) -> Iterator[np.ndarray]:
    order = np.argsort(examples.length, kind="stable")
    return (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))


@torch.no_grad()
def navigate(
    environment: Environment, voters: Mapping[str, Voter], plan: Plan, hardware: Hardware
) -> list[Walk]:
    """Walk each instruction, choosing by the weighted sum of the policies' log-probabilities."""
    examples = next(iter(voters.values())).examples
    walks: dict[int, Walk] = {}
    with hardware.autocast(), progress("navigating", len(examples), "instruction") as bar:
        for chosen in like_lengths(examples):
            walks.update(
                zip(chosen.tolist(), _walk_batch(environment, voters, chosen, plan), strict=True)
            )
            bar.update(len(chosen))
    return [walks[i] for i in range(len(examples))]


def walk_metrics(
    environment: Environment, examples: Examples, walks: Sequence[Walk]
) -> dict[str, float]:
    """Return the scorer's route metrics, as means."""
    from wayword.scoring.metrics.routes import route_metrics

    by_scan: dict[str, list[tuple[list[int], list[int]]]] = {}
    for walk, route in zip(walks, examples.route, strict=True):
        reference = examples.paths[route, : examples.steps[route]]
        pair = environment.places[walk.route].tolist(), environment.places[reference].tolist()
        by_scan.setdefault(environment.scans[walk.route[0]], []).append(pair)
    found = [
        route_metrics(
            environment.world.graphs[scan].distances, [a for a, _ in pairs], [b for _, b in pairs]
        )
        for scan, pairs in by_scan.items()
    ]
    return {
        name: float(np.concatenate([f[name] for f in found]).mean())
        for name in ("sr", "spl", "cls", "sdtw")
    }
