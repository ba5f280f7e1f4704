"""Beam search over the speaker's decoder."""

import math

import torch
from torch import Tensor

from wayword.features.text import EOS
from wayword.training.models.decoder import InstructionDecoder


@torch.no_grad()
def beam_search(
    decoder: InstructionDecoder, memory: Tensor, mask: Tensor, steps: int, width: int, power: float
) -> Tensor:
    """Return (B, width, up to ``steps``) words, best first, for memory (B, T, H).

    Texts compete by log-probability / length ** ``power``, the length counting EOS.
    """
    count = len(memory)
    memory, mask, keys = (
        t.repeat_interleave(width, dim=0) for t in (memory, mask, decoder.attention.key(memory))
    )
    first = width * torch.arange(count, device=memory.device)[:, None]
    words = memory.new_full((count * width, 1), decoder.bos, dtype=torch.long)
    totals = torch.full((count, width), -math.inf, device=memory.device)
    totals[:, 0] = 0
    lengths, state = torch.zeros_like(totals).flatten(), None
    for _ in range(steps):
        if (ended := words[:, -1] == EOS).all():
            break
        scores, state = decoder.next_scores(words[:, -1:], state, memory, mask, keys)
        logs = scores.log_softmax(dim=1).masked_fill(ended[:, None], -math.inf)
        logs[ended, EOS] = 0
        lengths = lengths + ~ended
        extended = totals.view(-1, 1) + logs
        best = (extended / lengths[:, None] ** power).view(count, -1).topk(width, dim=1).indices
        totals = extended.view(count, -1).gather(1, best)
        source = (first + best // logs.shape[1]).flatten()
        words = torch.cat([words[source], (best % logs.shape[1]).view(-1, 1)], dim=1)
        lengths, state = lengths[source], (state[0][:, source], state[1][:, source])
    words = words[:, 1:].view(count, width, -1)
    # A beam wider than the number of possible texts repeats the best.
    return torch.where(totals[..., None] > -math.inf, words, words[:, :1])
