"""Finding a speaker's words: greedily, by sampling, or by beam search."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.features.support.devices import uncached_autocast
from wayword.training.engine.shapes import round_up
from wayword.training.speaker.interface import Speaker, State, repeated, selected

_STEPS_BETWEEN_WAITS = 8
_BLOCK = 32


def _may_look(device: torch.device, step: int) -> bool:
    """Say whether to ask which texts have ended. Off the CPU, the host waits for the answer."""
    return device.type == "cpu" or (step + 1) % _STEPS_BETWEEN_WAITS == 0


def _sample(scores: Tensor, draws: Tensor, temperature: float) -> Tensor:
    """Return the word (B,) at which each distribution's sum passes 1 - its uniform draw (B,).

    A running sum is not vectorised, so this finds a block of words first, and then a word in it.
    """
    count, words = scores.shape
    odds = scores.new_empty((count, round_up(words, _BLOCK)), dtype=torch.float32)
    odds[:, :words], odds[:, words:] = scores, -math.inf
    # torch's exp2 is several times as fast as its exp on AMD's processors.
    odds.sub_(odds.amax(dim=1, keepdim=True)).mul_(math.log2(math.e) / temperature).exp2_()
    blocks = odds.view(count, -1, _BLOCK)
    running = F.pad(blocks.sum(dim=2), (1, 0)).cumsum_(dim=1)
    sought = (1 - draws[:, None]) * running[:, -1:]
    block = torch.searchsorted(running, sought) - 1
    within = blocks[torch.arange(count, device=odds.device), block[:, 0]].cumsum_(dim=1)
    # The two sums round differently, which must not lead past the block's last possible word.
    rest = torch.minimum(sought - running.gather(1, block), within[:, -1:])
    return (_BLOCK * block + torch.searchsorted(within, rest))[:, 0]


def _packed(ended: Tensor, size: int) -> Tensor:
    """Return ``size`` rows that hold all that have not ended, moving as few as possible."""
    kept, late = torch.arange(size, device=ended.device), size + (~ended[size:]).nonzero()[:, 0]
    kept[ended.nonzero()[: len(late), 0]] = late
    return kept


@torch.no_grad()
def decode(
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
    words = live.new_full((len(live), steps), speaker.eos)
    word = torch.full_like(live, speaker.bos)
    ended = torch.zeros_like(live, dtype=torch.bool)
    for step in range(steps):
        scores, state = speaker.step(context, state, word)
        scores = speaker.speakable(scores)
        if draws is None:
            word = scores.max(dim=1).indices
        else:
            word = _sample(scores, draws[live, step], temperature)
        words[live, step] = word
        ended |= word == speaker.eos
        if not (stop_early and _may_look(live.device, step)):
            continue
        left = len(live) - int(ended.sum())
        if not left:
            return words[:, : step + 1]
        # Dropping rows copies the context, and each new shape compiles a kernel on a CPU.
        size = round_up(left, 64 if left > 64 else 16)
        if size < len(live):
            kept = _packed(ended, size)
            live, ended, word = selected((live, ended, word), kept)
            context, state = selected(context, kept), speaker.select(state, kept)
    return words


def own_words(
    speaker: Speaker, context: State, steps: int, draws: Tensor | None, temperature: float = 1
) -> Tensor:
    """Return samples, or without ``draws`` all ``steps`` likeliest words, during an iteration."""
    with uncached_autocast(context[0].device):
        return decode(speaker, context, steps, draws, temperature, stop_early=draws is not None)


@torch.no_grad()
def beam_search(speaker: Speaker, context: State, steps: int, width: int, power: float) -> Tensor:
    """Return (B, width, ``steps``) words, best first, for the context of B routes.

    Texts compete by log-probability / length ** ``power``, the length counting EOS.
    """
    count, device = len(context[0]), context[0].device
    context, state = speaker.begin(repeated(context, width))
    beams = torch.arange(count * width, device=device).view(count, width)
    words = beams.new_full((count * width, steps), speaker.eos)
    totals = torch.where(beams % width == 0, 0, -math.inf).flatten()
    # The rows of ``words`` and ``totals`` whose routes still have a beam that has not ended.
    live = beams.flatten()
    word = torch.full_like(live, speaker.bos)
    lengths = torch.zeros_like(live)
    for step in range(steps):
        scores, state = speaker.step(context, state, word)
        ended = (word == speaker.eos) & (lengths > 0)  # BOS may have the id of EOS
        logs = speaker.speakable(scores.float()).log_softmax(dim=1)
        # A text that has ended goes on in one way only, at no cost.
        logs.masked_fill_(ended[:, None], -math.inf)
        logs[:, speaker.eos].masked_fill_(ended, 0)
        lengths = torch.where(ended, lengths, lengths + 1)
        extended = totals[live, None] + logs
        ranked = (extended / lengths[:, None] ** power).view(len(beams), -1)
        best = ranked.topk(width, dim=1).indices
        source = (beams[:, :1] + best // logs.shape[1]).flatten()
        word = (best % logs.shape[1]).flatten()
        totals[live] = extended[source, word]
        words[live, :step] = words[live[source], :step]
        words[live, step] = word
        if _may_look(device, step):
            kept = beams[(word != speaker.eos).view(-1, width).any(dim=1)].flatten()
            if not len(kept):
                break
            if len(kept) < len(live):
                live, source, word = selected((live, source, word), kept)
                context, beams = selected(context, kept), beams[: len(kept) // width]
        lengths, state = lengths[source], speaker.select(state, source)
    words = words.view(count, width, steps)
    # A beam wider than the number of possible texts repeats the best.
    return torch.where(totals.view(count, width, 1) > -math.inf, words, words[:, :1])


def until_eos(words: Tensor, eos: int) -> list[list[int]]:
    """Return each row of words (B, W) as the ids before its first EOS."""
    words = words.cpu()
    lengths = ((words == eos).cumsum(dim=1) == 0).sum(dim=1).tolist()
    rows = words[:, : max(lengths)].tolist()
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]
