"""An LSTM language model that attends to a route's memory."""

import math

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, PAD, UNK
from wayword.training.models.layers import Dropout

State = tuple[Tensor, Tensor]


class Attention(nn.Module):
    """Unscaled bilinear attention, and the layer that mixes its result with the query."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.key = nn.Linear(size, size, bias=False)
        self.mix = nn.Linear(2 * size, size, bias=False)

    def forward(
        self, states: Tensor, memory: Tensor, mask: Tensor, keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return [context; state] (B, W, 2H) and weights (B, W, T) on memory (B, T, H).

        ``keys`` is ``self.key(memory)``: a route has fewer steps than its text has words.
        """
        scores = torch.bmm(states, keys.mT).float().masked_fill(~mask[:, None], -math.inf)
        weights = scores.softmax(dim=2)
        return torch.cat([torch.bmm(weights.to(memory.dtype), memory), states], dim=2), weights


class InstructionDecoder(nn.Module):
    def __init__(
        self, words: int, embedding: int, hidden: int, dropout: float, dropconnect: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding, padding_idx=PAD)
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.attention = Attention(hidden)
        self.output = nn.Linear(hidden, words)
        self.drop = Dropout(dropout)
        self.dropconnect = dropconnect
        self.lstm.weight_hh_l0.requires_grad_(not dropconnect)

    def read(
        self, tokens: Tensor, dtype: torch.dtype, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Return the LSTM's outputs (B, W, H) after dropout, and its last state."""
        words = self.drop(self.embedding(tokens).to(dtype))
        if self.training and self.dropconnect:
            matrix = nn.functional.dropout(
                self.lstm.get_parameter("weight_hh_l0"), self.dropconnect
            )
            states, last = torch.func.functional_call(
                self.lstm, {"weight_hh_l0": matrix}, (words, state)
            )
        else:
            states, last = self.lstm(words, state)
        return self.drop(states.to(dtype)), last

    def logits(self, attended: Tensor) -> Tensor:
        """Map [context; state] (..., 2H) to scores of words."""
        scores: Tensor = self.output(self.drop(self.attention.mix(attended).tanh()))
        return scores

    @torch.no_grad()
    def greedy(self, memory: Tensor, mask: Tensor, steps: int, stop_early: bool = True) -> Tensor:
        """Return the likeliest word at each step (B, up to ``steps``), never UNK, PAD or BOS."""
        bos = self.output.out_features - 1
        keys = self.attention.key(memory)
        words = memory.new_full((len(memory), steps), EOS, dtype=torch.long)
        live = torch.arange(len(memory), device=memory.device)
        word, state = torch.full_like(words[:, :1], bos), None
        for step in range(steps):
            states, state = self.read(word, memory.dtype, state)
            scores = self.logits(self.attention(states, memory, mask, keys)[0])
            scores[..., PAD] = scores[..., UNK] = scores[..., bos] = -math.inf
            word = scores.argmax(dim=2)
            words[live, step] = word[:, 0]
            if stop_early and not (going := word[:, 0] != EOS).all():
                if not going.any():
                    return words[:, : step + 1]
                live, word, memory, mask, keys = (
                    t[going] for t in (live, word, memory, mask, keys)
                )
                state = state[0][:, going], state[1][:, going]
        return words
