"""A causal transformer that reads a route's steps as a prefix to its words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import UNK
from wayword.training.layers.attention import Attention
from wayword.training.layers.basic import Dropout, Linear
from wayword.training.layers.transformer import MASKED, Block, KeyValueCache, attention_mask
from wayword.training.speaker.transformer.settings import TransformerSettings


class WordDecoder(nn.Module):
    """KEFA's attention follows the last layer, so that its losses have one alignment to teach."""

    slopes: Tensor

    def __init__(self, settings: TransformerSettings, words: int) -> None:
        super().__init__()
        assert settings.max_length and settings.max_generated
        self.size = size = settings.hidden_size
        self.word_dropout = settings.word_dropout
        self._most_words = max(settings.max_length, settings.max_generated)
        grounded = settings.grounding_size if settings.grounding else 0
        self.embedding = nn.Embedding(words, size)
        self.places = nn.Embedding(settings.max_length, size)
        nn.init.normal_(self.embedding.weight, std=0.5)
        nn.init.normal_(self.places.weight, std=0.05)
        self.blocks = nn.ModuleList(
            Block(size, settings.heads, settings.dropout, shared=True)
            for _ in range(settings.layers)
        )
        key_value_size = 2 * size // settings.heads
        self.step_pairs = Linear(size, key_value_size * settings.layers, bias=False)
        self.norm, self.drop = nn.LayerNorm(size), Dropout(settings.dropout)
        self.attention = Attention(size, grounded)
        nn.init.normal_(self.attention.key.weight, std=1 / size)
        self.output = Linear(size + grounded, words)
        # Each head prefers recent words by a slope of its own (Press et al., 2022).
        self.register_buffer("slopes", torch.logspace(0, -2, settings.heads), persistent=False)

    def _steps(self, memory: Tensor) -> tuple[Tensor, ...]:
        """Return each layer's keys and values of the route's steps."""
        keys_values: Tensor = self.step_pairs(memory[..., : self.size])
        return keys_values.chunk(len(self.blocks), dim=2)

    def _inputs(self, tokens: Tensor, mask: Tensor, done: int) -> tuple[Tensor, Tensor]:
        """Return the states (B, W, size) of words that follow ``done`` others, and the bias
        (B, heads, W, T + done + W) of their attention to the steps and the words.
        """
        places = torch.arange(done + tokens.shape[1], device=tokens.device)
        if self.training and self.word_dropout:
            lost = torch.rand(tokens.shape, device=tokens.device) < self.word_dropout
            tokens = tokens.masked_fill(lost, UNK)
        place = self.places(places[done:].clamp(max=self.places.num_embeddings - 1))
        back = places[done:, None] - places
        words = (-self.slopes[:, None, None] * back).masked_fill(back < 0, MASKED)
        steps = attention_mask(mask)[:, None, None].expand(-1, *words.shape[:2], -1)
        bias = torch.cat([steps, words.expand(len(mask), -1, -1, -1)], dim=3)
        return self.drop(self.embedding(tokens) + place), bias

    def begin(self, memory: Tensor) -> tuple[KeyValueCache, ...]:
        """Return each layer's cache, which starts with the route's steps."""
        return tuple(KeyValueCache(steps, self._most_words) for steps in self._steps(memory))

    def step(self, word: Tensor, mask: Tensor, caches: Sequence[KeyValueCache]) -> Tensor:
        """Read the words (B,) that follow those in ``caches``, and return states (B, 1, size)."""
        states, bias = self._inputs(word[:, None], mask, caches[0].length - mask.shape[1])
        states = states[:, 0]
        block: Any
        for block, cache in zip(self.blocks, caches, strict=True):
            query, key_value = block.project(states)
            states = block.finish(states, cache.attend(query, key_value, bias[:, :, 0]))
        normal: Tensor = self.norm(states)
        return normal[:, None]

    def logits(self, attended: Tensor) -> Tensor:
        """Map [context; state] to scores of words. A step's grounded channels go straight in."""
        mixed = self.drop(attended[..., -self.size :] + self.attention.mix(attended).tanh())
        scores: Tensor = self.output(torch.cat([mixed, attended[..., self.size : -self.size]], -1))
        return scores

    def attend(self, tokens: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read whole texts, and return the states, [context; state] and the weights on steps."""
        states, bias = self._inputs(tokens, mask, done=0)
        block: Any
        for block, steps in zip(self.blocks, self._steps(memory), strict=True):
            queries, own = block.project(states)
            found = block.attend(queries, torch.cat([steps, own], dim=1), bias)
            states = block.finish(states, found)
        states = self.norm(states)
        attended, weights = self.attention(states, memory, mask, self.attention.key(memory))
        return states, attended, weights
