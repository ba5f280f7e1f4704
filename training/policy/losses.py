"""The objective by which any policy imitates a teacher."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wayword.training.engine import distributed
from wayword.training.policy.environment import STOP, Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.settings import PolicySettings
from wayword.training.policy.teachers import Teacher

if TYPE_CHECKING:
    from wayword.training.policy.interface import Policy


def imitation_losses(
    policy: "Policy", environment: Environment, batch: Batch, settings: PolicySettings
) -> dict[str, Tensor]:
    """Cross-entropy to the teacher (Eq. 3), on routes that mix it with the policy (Eq. 6)."""
    text, state = policy.begin(batch.tokens, settings.max_steps)
    teacher = Teacher(settings.teacher, environment, batch.paths, batch.lengths)
    agents, active = batch.agents, torch.ones_like(batch.lengths, dtype=torch.bool)
    losses: list[Tensor] = []
    counts: list[Tensor] = []
    while len(losses) < settings.max_steps:
        seen = environment.observe(agents, active)._replace(gains=batch.gains)
        if not seen.real:
            break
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
    if settings.average_over == "step":
        # Padded, since another process's episodes may have gone on for longer.
        every_step = torch.nn.functional.pad(decisions, (0, settings.max_steps - len(decisions)))
        loss = (summed / distributed.mean_count(every_step)[: len(summed)]).sum()
    else:
        loss = summed.sum() / distributed.mean_count(decisions[0])
    return {
        "loss": loss,
        "cross_entropy": summed.sum() / decisions.sum(),
        "steps": decisions.sum() / len(active),
    }
