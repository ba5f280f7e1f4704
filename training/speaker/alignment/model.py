"""The speaker's objective (KEFA Eq. 12)."""

from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, PAD
from wayword.training.engine import distributed
from wayword.training.layers.knowledge import FactTable
from wayword.training.speaker.alignment.settings import AlignedSettings
from wayword.training.speaker.alignment.warping import (
    align_words,
    contrastive_loss,
    coverage_loss,
    state_costs,
    step_prior,
    word_costs,
)
from wayword.training.speaker.decoding.search import own_words
from wayword.training.speaker.interface import Speaker, State, cross_entropy
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch


def _words(texts: TextBatch) -> Tensor:
    return (texts.targets != PAD) & (texts.targets != EOS)


def grounded_words(
    model: "AlignedSpeaker", memory: Tensor, mask: Tensor, texts: TextBatch
) -> Tensor | None:
    """Return log p(word, step) as (B, W, T), if the model has grounding."""
    if (grounding := model.encoder.grounding) is None:
        return None
    scores: Tensor = grounding.word_scores(memory, texts.targets)
    return scores + step_prior(_words(texts), mask)


def alignment_costs(states: Tensor, memory: Tensor, joint: Tensor | None, chunks: Tensor) -> Tensor:
    """Return what warping minimises: by grounded words if there are any, and else as in KEFA."""
    return state_costs(states, memory, chunks) if joint is None else word_costs(joint, chunks)


def speaker_losses(
    model: "AlignedSpeaker",
    memory: Tensor,
    mask: Tensor,
    texts: TextBatch,
    settings: AlignedSettings,
    align: bool,
) -> dict[str, Tensor]:
    """Return ``loss`` and its terms, each a mean over words, for memory (B, T, H)."""
    inputs, decoder = texts.inputs, model.decoder
    if settings.forcing == "student" and inputs.shape[1] > 1:
        # No gradient passes through the choice of a word, so choosing them all first and then
        # reading them in one call gives the gradient of a word-by-word loop.
        own = own_words(model, (memory, mask), inputs.shape[1] - 1, None)
        inputs = torch.cat([inputs[:, :1], own], dim=1)
    states, attended, weights = decoder.attend(inputs, memory, mask)
    losses = {"cross_entropy": cross_entropy(decoder.logits(attended), texts.targets)}
    total = losses["cross_entropy"]
    if (joint := grounded_words(model, memory, mask, texts)) is not None:
        # Each word comes from some step, as in IBM's second translation model.
        words = _words(texts)
        losses["grounding"] = -(joint.logsumexp(dim=2) * words).sum() / distributed.mean_count(
            words.sum()
        ).clamp(min=1)
        total = total + settings.grounding_weight * losses["grounding"]
    if align:
        with torch.autocast(memory.device.type, enabled=False):
            cost = alignment_costs(states, memory, joint, texts.chunks)
            targets = align_words(cost, mask, texts.chunks, settings.alignment_margin)
        if settings.attention_loss:
            losses["coverage"] = coverage_loss(weights, targets)
            total = total + settings.attention_weight * losses["coverage"]
        if settings.contrastive_loss:
            steps = memory[..., : states.shape[2]]
            losses["contrastive"] = contrastive_loss(states, steps, mask, targets)
            total = total + settings.contrastive_weight * losses["contrastive"]
    return {"loss": total, **losses}


class AlignedSpeaker(Speaker):
    """An encoder and a decoder that KEFA's losses train.

    Its context is the route's memory (B, T, H) and its mask.
    """

    encoder: Any
    """Gives the memory, and has ``grounding``."""
    decoder: Any
    """Has ``attend`` and ``logits``, as :class:`InstructionDecoder` does."""

    @property
    def parts(self) -> list[nn.Module]:
        return [self.encoder, self.decoder]

    def encode(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> State:
        return self.encoder(routes, features, facts), routes.mask

    def word_scores(self, context: State, inputs: Tensor) -> Tensor:
        scores: Tensor = self.decoder.logits(self.decoder.attend(inputs, *context)[1])
        return scores

    def losses(self, context: State, texts: TextBatch, align: bool) -> dict[str, Tensor]:
        return speaker_losses(self, context[0], context[1], texts, self.settings, align)

    def explain(self, context: State, texts: TextBatch) -> tuple[Tensor, Tensor]:
        memory, mask = context
        states, _, weights = self.decoder.attend(texts.inputs, memory, mask)
        joint = grounded_words(self, memory, mask, texts)
        cost = alignment_costs(states, memory, joint, texts.chunks)
        return weights, align_words(cost, mask, texts.chunks, margin=0)
