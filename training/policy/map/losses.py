"""The map policy's objective: the demonstrator's choices, along its walks or the policy's own."""

import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.features.support.devices import uncached_autocast
from wayword.training.engine import distributed
from wayword.training.layers.transformer import attention_mask
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.map import MapSettings
from wayword.training.policy.map.chart import Chart
from wayword.training.policy.map.demonstrator import along_reference, towards_goal
from wayword.training.policy.observation import State

if TYPE_CHECKING:
    from wayword.training.policy.map.model import MapPolicy


class Walks(NamedTuple):
    chart: Chart
    reach: Tensor
    """(B, T, L): metres to each option at each visit, or infinity where it was not on offer."""
    label: Tensor
    """(B, T): the row that the demonstrator chose."""
    active: Tensor
    """(B, T)"""


@torch.no_grad()
def walk(
    policy: "MapPolicy", text: State, environment: Environment, batch: Batch, eta: float
) -> Walks:
    """Walk a batch. A choice is the policy's sample with chance ``eta``, or the demonstrator's.

    The way to a chosen viewpoint shows nothing new, so here the agent is simply put there.
    """
    settings: MapSettings = policy.settings
    agents, active = batch.agents, torch.ones_like(batch.lengths, dtype=torch.bool)
    memory, steps = None, []
    seen = environment.observe(agents, active)
    chart = Chart(seen, settings.max_visits)
    while seen.real:
        if eta:
            memory = policy.remember(text, memory, seen._replace(gains=batch.gains))
            chart = memory.chart
        else:
            chart.enter(seen)
        reach = chart.reach(chart.here)
        if settings.teacher == "fidelity":
            row = label = along_reference(chart, batch.paths)
        else:
            row = label = towards_goal(chart, reach, batch.paths[:, -1], environment)
        steps.append((reach, label, active))
        if len(steps) == settings.max_visits:
            break
        if memory:
            # The Gumbel trick samples without raising on a diverged policy, which the loop reports.
            noise = torch.empty_like(reach).exponential_().log()
            chosen = (policy.current_scores(memory, reach) - noise).argmax(dim=1)
            own = torch.rand(len(label), device=label.device) < eta
            row = torch.where(own, chart.at(chart.options.target, chosen), label)
        active = active & (row[:, None] != chart.rows).all(dim=1)
        agents = agents._replace(row=torch.where(active, row, agents.row))
        seen = environment.observe(agents, active)
    width = chart.options.real.shape[1]
    padded = [(F.pad(r, (0, width - r.shape[1]), value=math.inf), *rest) for r, *rest in steps]
    return Walks(chart, *(torch.stack(part, dim=1) for part in zip(*padded, strict=True)))


def demonstrator_losses(
    policy: "MapPolicy", environment: Environment, batch: Batch, settings: MapSettings
) -> dict[str, Tensor]:
    """Return the cross-entropy of the demonstrator's viewpoints, summed along each walk."""
    text, _ = policy.begin(batch.tokens, settings.max_steps)
    eta = settings.eta * (torch.rand(()).item() < settings.own_walks)
    with uncached_autocast(environment.device):
        chart, reach, label, active = walk(policy, text, environment, batch, eta)
    heads = policy.encode(text, chart, environment.world.features, batch.gains)
    visits = torch.arange(label.shape[1], device=label.device).expand_as(label)
    scores = policy.scores(heads, chart.options, visits, reach)
    right = (chart.options.target[:, None] == label[..., None]) & reach.isfinite()
    # Past a one-way edge, the demonstrator's choice may be out of reach.
    active = active & right.any(dim=2)
    total = (
        (scores.logsumexp(dim=2) - (scores + attention_mask(right)).logsumexp(dim=2)) * active
    ).sum()
    return {
        "loss": total / distributed.mean_count(active[:, 0].sum()),
        "cross_entropy": total / active.sum(),
        "steps": active.sum() / len(active),
    }
