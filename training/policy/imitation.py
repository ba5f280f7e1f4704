"""A policy's training walks, and the objective by which it imitates a teacher along them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.training.engine.losses import Mean
from wayword.training.policy.environment import Environment, routes_of
from wayword.training.policy.examples import Batch
from wayword.training.policy.observation import Decision, Observation
from wayword.training.policy.rollout import Actor, Choice, Step, rollout, sample_or_obey
from wayword.training.policy.settings import BasePolicySettings


class Samples(NamedTuple):
    """B walks that a policy drew."""

    routes: list[list[int]]
    """The rows that each walked through."""
    log_probability: Tensor
    """(B,): of all the choices of each."""
    imitation: Mean
    """The teacher's cross-entropy, summed along a walk."""


def summed_losses(total: Tensor, decided: Tensor) -> dict[str, Mean | Tensor]:
    """Return a cross-entropy's mean over episodes as the ``loss``, and over decisions to log.

    ``decided`` (B, T) says at which steps each agent made a decision.
    """
    episodes, decisions = decided[:, 0].sum(), decided.sum()
    return {
        "loss": Mean(total, episodes),
        "cross_entropy": Mean(total, decisions),
        "steps": Mean(decisions, episodes),
    }


def _walk(
    policy: Actor, environment: Environment, batch: Batch, settings: BasePolicySettings
) -> tuple[list[Step], Tensor, Tensor]:
    """Return the steps, the teacher's total cross-entropy at each, and who decided (B, T)."""

    def choose(seen: Observation, decision: Decision, label: Tensor | None) -> Choice:
        assert label is not None
        return Choice(sample_or_obey(decision.log_probabilities, label, batch.eta))

    walk = rollout(policy, environment, batch, choose, settings.max_steps, settings.teacher)
    totals = -torch.stack([s.log_probability(s.label).sum() for s in walk if s.label is not None])
    return walk, totals, ~torch.stack([step.seen.done for step in walk], dim=1)


def sampled_walks(
    policy: Actor, environment: Environment, batch: Batch, settings: BasePolicySettings
) -> Samples:
    """Walk a batch whose ``eta`` is 1."""
    walk, totals, decided = _walk(policy, environment, batch, settings)
    return Samples(
        routes_of([batch.agents, *(step.moved for step in walk)]),
        torch.stack([step.log_probability(step.action) for step in walk]).sum(dim=0),
        Mean(totals.sum(), decided[:, 0].sum()),
    )


def imitation_losses(
    policy: Actor,
    environment: Environment,
    batch: Batch,
    settings: BasePolicySettings,
    by_step: bool = False,
) -> dict[str, Mean | Tensor]:
    """Return the cross-entropy to the teacher (Eq. 3), on routes that mix in samples (Eq. 6).

    With ``by_step``, each step's loss is averaged over the agents that are still walking.
    """
    walk, totals, decided = _walk(policy, environment, batch, settings)
    losses = summed_losses(totals.sum(), decided)
    if by_step:
        # Another process's episodes may have gone on for longer.
        rest = 0, settings.max_steps - len(walk)
        losses["loss"] = Mean(F.pad(totals, rest), F.pad(decided.sum(dim=0), rest))
    return losses
