"""Adaptive Temporal Alignment (KEFA section 3.3), for a whole batch at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.training.engine.losses import Mean

_EPSILON = 1e-6
_SPREAD = 0.25
"""The standard deviation of a word's step about the diagonal, as a share of the route."""


@torch.no_grad()
def warp(cost: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the cheapest monotone paths (B, M, T) through costs (B, M, T): Eqs. 7 and 8.

    Sample b uses its first ``rows[b]`` x ``columns[b]`` cells. A path joins the two corners by
    steps (1, 1), (1, 0) and (0, 1), preferred in that order.
    """
    batch, height, width = cost.shape
    # With a border, so that the first row and column need no case of their own.
    total = cost.new_full((batch, height + 1, width + 1), math.inf)
    total[:, 0, 0] = 0
    running = cost.cumsum(dim=2)
    before = running - cost
    for i in range(height):
        # Entering row i at column k and running along it to j costs running[j] - before[k].
        entry = torch.minimum(total[:, i, :-1], total[:, i, 1:])
        total[:, i + 1, 1:] = running[:, i] + (entry - before[:, i]).cummin(dim=1).values
    ways = [total[:, :-1, :-1], total[:, :-1, 1:], total[:, 1:, :-1]]
    choice = torch.stack(ways, dim=3).argmin(dim=3).flatten(1)
    # How far back the cell is that each way comes from: diagonally, from above or from the left.
    back = torch.where(choice == 0, width + 1, torch.where(choice == 1, width, 1))
    previous = (torch.arange(height * width, device=cost.device) - back).clamp(min=0)
    at = ((rows.clamp(min=1) - 1) * width + columns - 1)[:, None]
    visited = [at]
    for _ in range(height + width - 2):
        visited.append(at := previous.gather(1, at))
    path = torch.zeros_like(previous, dtype=torch.bool).scatter_(1, torch.cat(visited, dim=1), True)
    return path.view(batch, height, width)


@torch.no_grad()
def state_costs(states: Tensor, memory: Tensor, chunks: Tensor) -> Tensor:
    """Return KEFA's costs (B, M, T): 1 less the cosine of a sub-instruction's states to a step.

    Args:
        states: (B, W, H) decoder outputs.
        memory: (B, T, H).
        chunks: (B, M, W) membership of positions in sub-instructions.
    """
    # The cosine to a sum is the cosine to the mean.
    summaries = F.normalize(torch.bmm(chunks, states.float()), dim=2)
    return 1 - torch.bmm(summaries, F.normalize(memory.float(), dim=2).mT)


def step_prior(words: Tensor, mask: Tensor) -> Tensor:
    """Return log p(step | a word's place) as (B, W, T): a wide bell around the diagonal.

    ``words`` (B, W) and ``mask`` (B, T) are true at real words and real steps.
    """
    place, steps = (
        (real.cumsum(dim=1) - 0.5) / real.sum(dim=1, keepdim=True).clamp(min=1)
        for real in (words, mask)
    )
    scores = -((place[..., None] - steps[:, None]) ** 2) / (2 * _SPREAD**2)
    return scores.masked_fill(~mask[:, None], -1e9).log_softmax(dim=2)


@torch.no_grad()
def word_costs(joint: Tensor, chunks: Tensor) -> Tensor:
    """Return costs (B, M, T): -log of the share of a sub-instruction's words that a step explains.

    ``joint`` (B, W, T) is log p(word, step).
    """
    share = torch.bmm(chunks, joint.softmax(dim=2)) / chunks.sum(dim=2, keepdim=True).clamp(min=1)
    return -(share + 1e-3).log()


@torch.no_grad()
def align_words(cost: Tensor, mask: Tensor, chunks: Tensor, margin: int) -> Tensor:
    """Return Eq. 9's targets (B, W, T): the viewpoints that each word's sub-instruction covers.

    ``margin`` viewpoints are added on each side of a sub-instruction's run.
    """
    path = warp(cost, chunks.any(dim=2).sum(dim=1), mask.sum(dim=1)).float()
    widened = F.max_pool1d(path, 2 * margin + 1, stride=1, padding=margin)
    return (torch.bmm(chunks.mT, widened) > 0) & mask[:, None]


def mean_over(losses: Tensor, counted: Tensor) -> Mean:
    """Return the mean of losses (B, W) where ``counted`` is true."""
    return Mean(losses.where(counted, 0).sum(), counted.sum())


def coverage_loss(weights: Tensor, targets: Tensor) -> Mean:
    """Eq. 10 as its authors ran it: -2 log of the attention (B, W, T) on aligned viewpoints.

    The paper's second term is log 0 when every viewpoint is aligned.
    """
    covered = weights.where(targets, 0).sum(dim=2)
    return mean_over(-2 * (covered + _EPSILON).log(), targets.any(dim=2))


def contrastive_loss(states: Tensor, memory: Tensor, mask: Tensor, targets: Tensor) -> Mean:
    """Eq. 11, by log-sum-exp."""
    scores = torch.bmm(states, memory.mT).float()
    # A finite floor keeps the gradient finite at EOS and padding, which have no target.
    aligned = scores.masked_fill(~targets, -1e9).logsumexp(dim=2)
    everything = scores.masked_fill(~mask[:, None], -1e9).logsumexp(dim=2)
    return mean_over(everything - aligned, targets.any(dim=2))
