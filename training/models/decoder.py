"""An LSTM language model that attends to a route's memory."""

import math

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, PAD, UNK
from wayword.training.batches import round_up
from wayword.training.models.layers import Dropout, Lstm

State = tuple[Tensor, Tensor]


class Attention(nn.Module):
    """Unscaled bilinear attention, and the layer that mixes its result with the query."""

    def __init__(self, size: int, extra: int = 0) -> None:
        super().__init__()
        self.key = nn.Linear(size + extra, size, bias=False)
        self.mix = nn.Linear(2 * size + extra, size, bias=False)

    def forward(
        self, states: Tensor, memory: Tensor, mask: Tensor, keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return [context; state] and weights (B, W, T) on memory (B, T, H + extra).

        ``keys`` is ``self.key(memory)``: a route has fewer steps than its text has words.
        """
        scores = torch.bmm(states, keys.mT).float().masked_fill(~mask[:, None], -math.inf)
        weights = scores.softmax(dim=2)
        return torch.cat([torch.bmm(weights.to(memory.dtype), memory), states], dim=2), weights


class InstructionDecoder(nn.Module):
    """The memory's last ``grounded`` channels, which say what a step shows, also reach the output
    layer directly. That lets the decoder name a thing that its own state has no room for.
    """

    def __init__(
        self,
        words: int,
        embedding: int,
        hidden: int,
        dropout: float,
        dropconnect: float,
        grounded: int = 0,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding, padding_idx=PAD)
        self.lstm = Lstm(embedding, hidden, batch_first=True)
        self.attention = Attention(hidden, grounded)
        self._grounded = slice(hidden, hidden + grounded) if grounded else None
        self.output = nn.Linear(hidden + grounded, words)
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
        """Map [context; state] to scores of words."""
        mixed = self.drop(self.attention.mix(attended).tanh())
        if self._grounded:
            mixed = torch.cat([mixed, attended[..., self._grounded]], dim=-1)
        scores: Tensor = self.output(mixed)
        return scores

    @property
    def bos(self) -> int:
        return self.output.out_features - 1

    def speakable(self, scores: Tensor) -> Tensor:
        """Rule out PAD, UNK and BOS in scores (..., words), in place."""
        scores[..., PAD] = scores[..., UNK] = scores[..., self.bos] = -math.inf
        return scores

    def next_scores(
        self, word: Tensor, state: State | None, memory: Tensor, mask: Tensor, keys: Tensor
    ) -> tuple[Tensor, State]:
        """Read one word (B, 1), and return the next one's scores (B, words) and the state."""
        states, state = self.read(word, memory.dtype, state)
        scores = self.logits(self.attention(states, memory, mask, keys)[0])
        return self.speakable(scores[:, 0].float()), state

    @torch.no_grad()
    def write(
        self,
        memory: Tensor,
        mask: Tensor,
        steps: int,
        draws: Tensor | None = None,
        temperature: float = 1,
        stop_early: bool = True,
    ) -> Tensor:
        """Return words (B, up to ``steps``): the likeliest at each step, or else samples.

        ``draws`` (B, steps) are uniform numbers that choose the samples, so that a text depends
        on its own and not on the batch. What follows a text's EOS has no meaning.
        """
        keys = self.attention.key(memory)
        words = memory.new_full((len(memory), steps), EOS, dtype=torch.long)
        live = torch.arange(len(memory), device=memory.device)
        word, state = torch.full_like(words[:, :1], self.bos), None
        going = torch.ones_like(live, dtype=torch.bool)
        for step in range(steps):
            scores, state = self.next_scores(word, state, memory, mask, keys)
            if draws is None:
                word = scores.argmax(dim=1, keepdim=True)
            else:
                running = (scores / temperature).softmax(dim=1).cumsum(dim=1)
                word = torch.searchsorted(running, (1 - draws[live, step, None]) * running[:, -1:])
            words[live, step] = word[:, 0]
            if not stop_early:
                continue
            going &= word[:, 0] != EOS
            if not (left := int(going.sum())):
                return words[:, : step + 1]
            # Dropping rows copies the memory, and each new shape compiles a kernel on a CPU.
            if (size := round_up(left, 64)) <= 0.8 * len(live):
                kept = (~going).to(torch.uint8).argsort(stable=True)[:size]
                live, going, word, memory, mask, keys = (
                    t[kept] for t in (live, going, word, memory, mask, keys)
                )
                state = state[0][:, kept], state[1][:, kept]
        return words
