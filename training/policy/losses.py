"""The policies' objectives."""

import torch
from torch import Tensor

from wayword.features.text import PAD
from wayword.training.models.generative import GenerativePolicy
from wayword.training.models.policy import Policy
from wayword.training.policy.environment import STOP, Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.teachers import Teacher
from wayword.training.settings import PolicySettings


def imitation_losses(
    policy: Policy, environment: Environment, batch: Batch, settings: PolicySettings
) -> dict[str, Tensor]:
    """Cross-entropy to the teacher (Eq. 3), on routes that mix it with the policy (Eq. 6)."""
    text, state = policy.begin(batch.tokens, settings.max_steps)
    teacher = Teacher(settings.teacher, environment, batch.paths, batch.lengths)
    agents, active = batch.agents, torch.ones_like(batch.lengths, dtype=torch.bool)
    losses: list[Tensor] = []
    counts: list[Tensor] = []
    while len(losses) < settings.max_steps and active.any():
        seen = environment.observe(agents, active)._replace(gains=batch.gains)
        decision = policy.decide(text, state, seen)
        label = teacher(agents.row) * active
        losses.append(-decision.log_probabilities.gather(1, label[:, None]).sum())
        counts.append(active.sum())
        # The Gumbel trick samples without raising on a diverged policy, which the loop reports.
        noise = torch.empty_like(decision.log_probabilities).exponential_().log()
        sampled = (decision.log_probabilities.detach() - noise).argmax(dim=1)
        action = torch.where(
            torch.rand(len(label), device=label.device) < settings.eta, sampled, label
        )
        state, agents = policy.advance(decision.pending, action), environment.move(agents, action)
        active = active & (action != STOP)
    summed, decisions = torch.stack(losses), torch.stack(counts)
    loss = (
        (summed / decisions).sum()
        if settings.average_over == "step"
        else summed.sum() / len(active)
    )
    return {
        "loss": loss,
        "cross_entropy": summed.sum() / decisions.sum(),
        "steps": decisions.sum() / len(active),
    }


def language_losses(
    policy: GenerativePolicy, environment: Environment, batch: Batch
) -> dict[str, Tensor]:
    """Cross-entropy of each instruction, given its whole reference route and its STOP."""
    steps = batch.paths.shape[1]
    text, state = policy.begin(batch.tokens, steps)
    agents, everyone = batch.agents, torch.ones_like(batch.lengths, dtype=torch.bool)
    hidden, cell = state[:2]
    for step in range(steps):
        action = environment.toward(agents.row, batch.paths[:, min(step + 1, steps - 1)])
        seen = environment.observe(agents, everyone, only=action)._replace(gains=batch.gains)
        state = policy.advance(policy.pending(state, seen, policy.extend(state, seen)), action)
        agents = environment.move(agents, action)
        real = (step < batch.lengths)[:, None]
        hidden, cell = torch.where(real, state[0], hidden), torch.where(real, state[1], cell)
    mask = torch.arange(state[2].shape[1], device=hidden.device) < batch.lengths[:, None]
    agent = torch.arange(len(hidden), device=hidden.device)
    total = -policy.token_scores(text, agent, hidden, cell, state[2], mask).sum()
    return {"loss": total / len(hidden), "cross_entropy": total / (text[1] != PAD).sum()}
