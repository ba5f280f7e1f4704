"""Adaptive Temporal Alignment (KEFA section 3.3), for a whole batch at once.

It aligns sub-instructions with steps, for any network that attends to a route.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.text import EOS, PAD
from wayword.training.engine.losses import Losses, Mean
from wayword.training.layers.basic import Dropout, Linear, without_autocast
from wayword.training.speaker.decoding.search import own_words
from wayword.training.speaker.interface import Speaker, State, cross_entropy
from wayword.training.speaker.knowledge import FactTable
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.settings import AlignedSettings
from wayword.training.speaker.texts import TextBatch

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


def panorama_means(features: Tensor, rows: Tensor) -> Tensor:
    """Return (S, D): the mean view of each of ``rows`` of features (N, V, D), copying no view."""
    count = features.shape[1]
    views = count * rows[:, None] + torch.arange(count, device=rows.device)
    return nn.functional.embedding_bag(views, features.flatten(0, 1), mode="mean")


class Grounding(nn.Module):
    """What each step says on its own: the words that its views, move and objects suggest.

    KEFA's warping compares the decoder's states with the memory. Nothing ties those two spaces
    together, and the easiest thing for them to agree on is position. Here steps and words meet in
    the vocabulary instead: a step gives a distribution over words, from inputs that do not hold
    its place.
    """

    def __init__(self, step_size: int, size: int, words: int, dropout: float) -> None:
        super().__init__()
        self.size = size
        self.describe = Linear(step_size, size)
        self.output = Linear(size, words)
        self.drop = Dropout(dropout)

    def forward(self, steps: Tensor) -> Tensor:
        """Map what is seen and done at each step (S, step_size) to a summary (S, size)."""
        summary: Tensor = self.drop(self.describe(steps).tanh())
        return summary

    def word_scores(self, memory: Tensor, words: Tensor) -> Tensor:
        """Return log p(word | step) (B, W, T). The summaries are ``memory``'s last channels."""
        logs = self.output(memory[..., -self.size :]).float().log_softmax(dim=2)
        return torch.gather(logs, 2, words[:, None].expand(-1, logs.shape[1], -1)).mT


def _is_word(texts: TextBatch) -> Tensor:
    return (texts.targets != PAD) & (texts.targets != EOS)


def _align(
    states: Tensor, context: State, joint: Tensor | None, chunks: Tensor, margin: int
) -> Tensor:
    """Return each word's steps (B, W, T), by grounded words if there are any, else as in KEFA."""
    memory, mask = context
    cost = state_costs(states, memory, chunks) if joint is None else word_costs(joint, chunks)
    return align_words(cost, mask, chunks, margin)


class AlignedSpeaker(Speaker):
    """A speaker that is trained by KEFA's objective (Eq. 12), whatever its encoder and decoder.

    Its context is the route's memory (B, T, H) and its mask.
    """

    replayable = True
    settings: AlignedSettings
    encoder: Any
    """Gives the memory, and has ``grounding``."""
    decoder: Any
    """Has ``attend``, which reads whole texts, and ``logits``."""

    @property
    def parts(self) -> list[nn.Module]:
        return [self.encoder, self.decoder]

    def encode(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> State:
        return self.encoder(routes, features, facts), routes.mask

    def word_scores(self, context: State, inputs: Tensor) -> Tensor:
        _, attended, _ = self.decoder.attend(inputs, *context)
        scores: Tensor = self.decoder.logits(attended)
        return scores

    def _grounded_words(self, context: State, texts: TextBatch) -> Tensor | None:
        """Return log p(word, step) as (B, W, T), if the model has grounding."""
        if self.encoder.grounding is None:
            return None
        memory, mask = context
        scores: Tensor = self.encoder.grounding.word_scores(memory, texts.targets)
        return scores + step_prior(_is_word(texts), mask)

    def losses(self, context: State, texts: TextBatch, align: bool) -> Losses:
        """Return ``loss`` and its terms, each a mean over words."""
        memory, mask = context
        settings, inputs = self.settings, texts.inputs
        if settings.forcing == "student" and inputs.shape[1] > 1:
            # No gradient passes through the choice of a word, so choosing them all first and then
            # reading them in one call gives the gradient of a word-by-word loop.
            own = own_words(self, context, inputs.shape[1] - 1, None)
            inputs = torch.cat([inputs[:, :1], own], dim=1)
        states, attended, weights = self.decoder.attend(inputs, memory, mask)
        total = cross_entropy(self.decoder.logits(attended), texts.targets, PAD)
        terms: dict[str, Mean] = {"cross_entropy": total}
        joint = self._grounded_words(context, texts)
        if joint is not None:
            # Each word comes from some step, as in IBM's second translation model.
            terms["grounding"] = mean_over(-joint.logsumexp(dim=2), _is_word(texts))
            total += terms["grounding"] * settings.grounding_weight
        if align:
            with without_autocast(memory.device):
                targets = _align(states, context, joint, texts.chunks, settings.alignment_margin)
            if settings.attention_loss:
                terms["coverage"] = coverage_loss(weights, targets)
                total += terms["coverage"] * settings.attention_weight
            if settings.contrastive_loss:
                steps = memory[..., : states.shape[2]]
                terms["contrastive"] = contrastive_loss(states, steps, mask, targets)
                total += terms["contrastive"] * settings.contrastive_weight
        return {"loss": total, **terms}

    def explain(self, context: State, texts: TextBatch) -> tuple[Tensor, Tensor]:
        states, _, weights = self.decoder.attend(texts.inputs, *context)
        joint = self._grounded_words(context, texts)
        return weights, _align(states, context, joint, texts.chunks, margin=0)
