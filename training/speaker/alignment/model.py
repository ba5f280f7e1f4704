"""A speaker that is trained by KEFA's objective (Eq. 12), whatever its network."""

from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, PAD
from wayword.training.engine.losses import Losses, Mean
from wayword.training.layers.basic import without_autocast
from wayword.training.layers.knowledge import FactTable
from wayword.training.speaker.alignment.settings import AlignedSettings
from wayword.training.speaker.alignment.warping import (
    align_words,
    contrastive_loss,
    coverage_loss,
    mean_over,
    state_costs,
    step_prior,
    word_costs,
)
from wayword.training.speaker.decoding.search import own_words
from wayword.training.speaker.interface import Speaker, State, cross_entropy
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch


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
    """An encoder and a decoder. Its context is the route's memory (B, T, H) and its mask."""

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
