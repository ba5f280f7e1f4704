"""The speaker's objective (KEFA Eq. 12)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.features.text import PAD
from wayword.training.models.decoder import InstructionDecoder
from wayword.training.settings import SpeakerSettings
from wayword.training.speaker.alignment import align_words, contrastive_loss, coverage_loss
from wayword.training.speaker.texts import TextBatch


def own_words(
    decoder: InstructionDecoder, memory: Tensor, mask: Tensor, steps: int, draws: Tensor | None
) -> Tensor:
    """Return samples, or without ``draws`` all ``steps`` likeliest words, during an iteration."""
    # Weights that autocast caches without gradients would get none in the pass that follows.
    kind = memory.device.type
    with torch.autocast(
        kind, enabled=torch.is_autocast_enabled(kind), dtype=torch.bfloat16, cache_enabled=False
    ):
        return decoder.write(memory, mask, steps, draws, stop_early=draws is not None)


def speaker_losses(
    decoder: InstructionDecoder,
    memory: Tensor,
    mask: Tensor,
    texts: TextBatch,
    settings: SpeakerSettings,
    align: bool,
) -> dict[str, Tensor]:
    """Return ``loss`` and its terms, each a mean over words, for memory (B, T, H)."""
    inputs = texts.inputs
    if settings.forcing == "student" and inputs.shape[1] > 1:
        # No gradient passes through the choice of a word, so choosing them all first and then
        # reading them in one call gives the gradient of a word-by-word loop.
        own = own_words(decoder, memory, mask, inputs.shape[1] - 1, None)
        inputs = torch.cat([inputs[:, :1], own], dim=1)
    states, _ = decoder.read(inputs, memory.dtype)
    attended, weights = decoder.attention(states, memory, mask, decoder.attention.key(memory))
    logits = decoder.logits(attended).flatten(0, 1).float()
    losses = {"cross_entropy": F.cross_entropy(logits, texts.targets.flatten(), ignore_index=PAD)}
    total = losses["cross_entropy"]
    if align:
        with torch.autocast(memory.device.type, enabled=False):
            targets = align_words(states, memory, mask, texts.chunks, settings.alignment_margin)
        if settings.attention_loss:
            losses["coverage"] = coverage_loss(weights, targets)
            total = total + settings.attention_weight * losses["coverage"]
        if settings.contrastive_loss:
            losses["contrastive"] = contrastive_loss(states, memory, mask, targets)
            total = total + settings.contrastive_weight * losses["contrastive"]
    return {"loss": total, **losses}
