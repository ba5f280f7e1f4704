"""Attention over a sequence, as the speaker and the discriminative policy use it."""

import math

import torch
from torch import Tensor, nn

from wayword.training.layers.basic import Linear


class Attention(nn.Module):
    """Unscaled bilinear attention, and the layer that mixes its result with the query."""

    def __init__(self, size: int, extra: int = 0) -> None:
        super().__init__()
        self.key = Linear(size + extra, size, bias=False)
        self.mix = Linear(2 * size + extra, size, bias=False)

    def forward(
        self, states: Tensor, memory: Tensor, mask: Tensor, keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return [context; state] and weights (B, W, T) on memory (B, T, H + extra).

        ``keys`` is ``self.key(memory)``: a route has fewer steps than its text has words.
        """
        scores = torch.bmm(states, keys.mT).float().masked_fill(~mask[:, None], -math.inf)
        weights = scores.softmax(dim=2)
        return torch.cat([torch.bmm(weights.to(memory.dtype), memory), states], dim=2), weights
