"""Finding a speaker's words: greedily, by sampling, or by beam search."""

import math

import torch
from torch import Tensor

from wayword.features.support.devices import uncached_autocast
from wayword.features.text import EOS
from wayword.training.engine.batches import round_up
from wayword.training.speaker.interface import Speaker, State, chosen, repeated


@torch.no_grad()
def write(
    speaker: Speaker,
    context: State,
    steps: int,
    draws: Tensor | None = None,
    temperature: float = 1,
    stop_early: bool = True,
) -> Tensor:
    """Return words (B, up to ``steps``): the likeliest at each step, or else samples.

    ``draws`` (B, steps) are uniform numbers that choose the samples, so that a text depends on its
    own and not on the batch. What follows a text's EOS has no meaning.
    """
    live = torch.arange(len(context[0]), device=context[0].device)
    context, state = speaker.begin(context)
    words, word = live.new_full((len(live), steps), EOS), torch.full_like(live, speaker.bos)
    going = torch.ones_like(live, dtype=torch.bool)
    for step in range(steps):
        scores, state = speaker.step(context, state, word)
        scores = speaker.speakable(scores.float())
        if draws is None:
            word = scores.argmax(dim=1)
        else:
            running = (scores / temperature).softmax(dim=1).cumsum(dim=1)
            drawn = (1 - draws[live, step, None]) * running[:, -1:]
            word = torch.searchsorted(running, drawn)[:, 0]
        words[live, step] = word
        if not stop_early:
            continue
        going &= word != EOS
        if not (left := int(going.sum())):
            return words[:, : step + 1]
        # Dropping rows copies the context, and each new shape compiles a kernel on a CPU.
        if (size := round_up(left, 64)) <= 0.8 * len(live):
            kept = (~going).to(torch.uint8).argsort(stable=True)[:size]
            live, going, word = chosen((live, going, word), kept)
            context, state = chosen(context, kept), chosen(state, kept)
    return words


def own_words(
    speaker: Speaker, context: State, steps: int, draws: Tensor | None, temperature: float = 1
) -> Tensor:
    """Return samples, or without ``draws`` all ``steps`` likeliest words, during an iteration."""
    with uncached_autocast(context[0].device):
        return write(speaker, context, steps, draws, temperature, stop_early=draws is not None)


@torch.no_grad()
def beam_search(speaker: Speaker, context: State, steps: int, width: int, power: float) -> Tensor:
    """Return (B, width, up to ``steps``) words, best first, for the context of B routes.

    Texts compete by log-probability / length ** ``power``, the length counting EOS.
    """
    count, device = len(context[0]), context[0].device
    context, state = (repeated(parts, width) for parts in speaker.begin(context))
    first = width * torch.arange(count, device=device)[:, None]
    words = first.new_full((count * width, 1), speaker.bos)
    totals = torch.full((count, width), -math.inf, device=device)
    totals[:, 0] = 0
    lengths = torch.zeros_like(totals).flatten()
    for _ in range(steps):
        if (ended := words[:, -1] == EOS).all():
            break
        scores, state = speaker.step(context, state, words[:, -1])
        logs = speaker.speakable(scores.float()).log_softmax(dim=1)
        logs = logs.masked_fill(ended[:, None], -math.inf)
        logs[ended, EOS] = 0
        lengths = lengths + ~ended
        extended = totals.view(-1, 1) + logs
        best = (extended / lengths[:, None] ** power).view(count, -1).topk(width, dim=1).indices
        totals = extended.view(count, -1).gather(1, best)
        source = (first + best // logs.shape[1]).flatten()
        words = torch.cat([words[source], (best % logs.shape[1]).view(-1, 1)], dim=1)
        lengths, state = lengths[source], chosen(state, source)
    words = words[:, 1:].view(count, width, -1)
    # A beam wider than the number of possible texts repeats the best.
    return torch.where(totals[..., None] > -math.inf, words, words[:, :1])
