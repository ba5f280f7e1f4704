"""Attention over a sequence, and a transformer's layer.

That layer is split around its attention, so that callers can cache keys and values.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.training.layers.basic import Dropout, Linear, without_autocast

MASKED = -1e9
"""Added to a hidden key's score. It is finite, so that a padded query has a finite result."""
_ROOM = 32
"""A cache grows by so many positions. Room for the longest text would spread it over many pages."""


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


def attention_mask(visible: Tensor) -> Tensor:
    """Turn a mask of the keys that may be read into a term for attention's scores."""
    return torch.where(visible, 0, MASKED)


def sinusoids(values: Tensor, count: int) -> Tensor:
    """Return (..., 2 count): sines and cosines of shares, at 1 to ``count`` half turns."""
    angles = values[..., None] * torch.arange(1, count + 1, device=values.device) * torch.pi
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _short_attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Attend by plain products. At these lengths a CPU's fused kernel is several times slower.

    Queries are (B, heads, Q, size). Keys and values are (B, heads or 1, K, size): heads that share
    them are the rows of one product.
    """
    count, heads, length, size = queries.shape
    rows = queries.reshape(count * keys.shape[1], -1, size)
    scores = torch.bmm(rows, keys.flatten(0, 1).mT).view(count, heads, length, keys.shape[2])
    weights = torch.add(bias, scores, alpha=size**-0.5).softmax(dim=3).to(values.dtype)
    return torch.bmm(weights.view(*rows.shape[:2], -1), values.flatten(0, 1)).view(queries.shape)


class KeyValueCache:
    """The keys and values that one layer has read so far, for all its heads.

    It holds float32, in which a CPU multiplies such small matrices fastest and without a copy.
    """

    def __init__(self, first: Tensor) -> None:
        """Begin with keys beside values (B, K, 2 x head size)."""
        self.length = first.shape[1]
        self._buffer = self._with_room(first)

    @staticmethod
    def _with_room(filled: Tensor) -> Tensor:
        count, length, width = filled.shape
        buffer = filled.new_empty((count, length + _ROOM, width), dtype=torch.float32)
        buffer[:, :length] = filled
        return buffer

    def select(self, texts: Tensor) -> "KeyValueCache":
        """Keep the texts of these numbers, in place."""
        rows = torch.arange(len(texts), device=texts.device)
        if texts.is_cpu:  # elsewhere, the host would wait to learn which rows move
            rows = rows[rows != texts]
        filled = self._buffer[:, : self.length]
        filled.index_copy_(0, rows, filled.index_select(0, texts[rows]))
        self._buffer = self._buffer[: len(texts)]
        return self

    def attend(self, query: Tensor, key_value: Tensor, bias: Tensor) -> Tensor:
        """Add one position (B, 2 x head size), and return what its query (B, size) finds.

        ``bias`` is (B, heads, K). A text's heads are the rows of one small product.
        """
        if self.length == self._buffer.shape[1]:
            self._buffer = self._with_room(self._buffer)
        self._buffer[:, self.length] = key_value
        self.length += 1
        keys, values = self._buffer[:, : self.length].chunk(2, dim=2)
        heads = query.unflatten(1, (-1, keys.shape[2]))
        with without_autocast(query.device):
            scores = torch.baddbmm(bias, heads.float(), keys.mT, alpha=keys.shape[2] ** -0.5)
            return torch.bmm(scores.softmax(dim=2), values).flatten(1)


class Block(nn.Module):
    """A pre-norm layer with a gated feed-forward part (Shazeer, 2020).

    Its one attention reads both its own sequence and another, such as an instruction. With
    ``shared``, all heads read one set of keys and values, which makes a cache that much smaller.
    """

    def __init__(self, size: int, heads: int, dropout: float, shared: bool = False) -> None:
        super().__init__()
        self.heads, self.head_size = heads, size // heads
        self.key_value_size = 2 * (self.head_size if shared else size)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(2))
        self.query = Linear(size, size, bias=False)
        self.pair = Linear(size, self.key_value_size, bias=False)
        self.mix = Linear(size, size, bias=False)
        self.widen = Linear(size, 4 * size)
        self.narrow = Linear(2 * size, size, bias=False)
        self.drop = Dropout(dropout)

    def project(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Map (..., size) to queries (..., size), and keys beside values (..., key_value_size)."""
        normal = self.norms[0](states)
        return self.query(normal), self.pair(normal)

    def attend(self, queries: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
        """Return (B, Q, size) for queries (B, Q, size) and keys beside values (B, K, ...).

        ``bias`` is added to the scores, which are (B, heads, Q, K).
        """
        keys, values = keys_values.unflatten(2, (2, -1, self.head_size)).permute(2, 0, 3, 1, 4)
        heads = queries.unflatten(2, (self.heads, -1)).transpose(1, 2)
        if queries.is_cpu:
            found = _short_attention(heads, keys, values, bias)
        else:
            keys, values = (part.expand(-1, self.heads, -1, -1) for part in (keys, values))
            found = F.scaled_dot_product_attention(heads, keys, values, bias.to(heads))
        return found.transpose(1, 2).flatten(2)

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        """Add the attention's result, and then the feed-forward part's."""
        states = states + self.drop(self.mix(attended))
        gate, value = self.widen(self.norms[1](states)).chunk(2, dim=-1)
        result: Tensor = states + self.drop(self.narrow(F.silu(gate) * value))
        return result

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """Let a sequence (B, L, size) read only itself."""
        return self.finish(states, self.attend(*self.project(states), bias))
