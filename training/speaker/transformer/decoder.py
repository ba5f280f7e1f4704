"""A causal transformer that reads a route's steps as a prefix to its words."""

from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import UNK
from wayword.training.layers.attention import Attention
from wayword.training.layers.basic import Dropout
from wayword.training.layers.transformer import MASKED, Block, attention_mask
from wayword.training.speaker.interface import State
from wayword.training.speaker.transformer import TransformerSettings


class WordDecoder(nn.Module):
    """KEFA's attention follows the last layer, so that its losses have one alignment to teach."""

    slopes: Tensor

    def __init__(self, settings: TransformerSettings, words: int) -> None:
        super().__init__()
        size, self.word_dropout = settings.hidden_size, settings.word_dropout
        self.size, grounded = size, settings.grounding_size * settings.grounding
        self.embedding, self.places = (
            nn.Embedding(words, size),
            nn.Embedding(settings.max_length, size),
        )
        nn.init.normal_(self.embedding.weight, std=0.5)
        nn.init.normal_(self.places.weight, std=0.05)
        self.blocks = nn.ModuleList(
            Block(size, settings.heads, settings.dropout, shared=True)
            for _ in range(settings.layers)
        )
        key_value_size = 2 * size // settings.heads
        self.step_pairs = nn.Linear(size, key_value_size * settings.layers, bias=False)
        self.norm, self.drop = nn.LayerNorm(size), Dropout(settings.dropout)
        self.attention = Attention(size, grounded)
        nn.init.normal_(self.attention.key.weight, std=1 / size)
        self.output = nn.Linear(size + grounded, words)
        # Each head prefers recent words by a slope of its own (Press et al., 2022).
        self.register_buffer("slopes", torch.logspace(0, -2, settings.heads), persistent=False)

    def begin(self, memory: Tensor) -> State:
        """Return each layer's cache of keys and values, which starts with the route's steps."""
        return tuple(self.step_pairs(memory[..., : self.size]).chunk(len(self.blocks), dim=2))

    def read(self, tokens: Tensor, mask: Tensor, caches: State) -> tuple[Tensor, State]:
        """Read words (B, W) that follow those in ``caches``. Return states and longer caches."""
        done = caches[0].shape[1] - mask.shape[1]
        places = torch.arange(done + tokens.shape[1], device=tokens.device)
        if self.training and self.word_dropout:
            lost = torch.rand(tokens.shape, device=tokens.device) < self.word_dropout
            tokens = tokens.masked_fill(lost, UNK)
        place = self.places(places[done:].clamp(max=self.places.num_embeddings - 1))
        states, back = self.drop(self.embedding(tokens) + place), places[done:, None] - places
        words = (-self.slopes[:, None, None] * back).masked_fill(back < 0, MASKED)
        steps = attention_mask(mask)[:, None, None].expand(-1, *words.shape[:2], -1)
        bias, longer = torch.cat([steps, words.expand(len(mask), -1, -1, -1)], dim=3), []
        block: Any
        for block, cache in zip(self.blocks, caches, strict=True):
            queries, keys_values = block.project(states)
            longer.append(torch.cat([cache, keys_values], dim=1))
            states = block.finish(states, block.attend(queries, longer[-1], bias))
        return self.norm(states), tuple(longer)

    def logits(self, attended: Tensor) -> Tensor:
        """Map [context; state] to scores of words. A step's grounded channels go straight in."""
        mixed = self.drop(attended[..., -self.size :] + self.attention.mix(attended).tanh())
        scores: Tensor = self.output(torch.cat([mixed, attended[..., self.size : -self.size]], -1))
        return scores

    def attend(self, tokens: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read whole texts, and return the states, [context; state] and the weights on steps."""
        states, _ = self.read(tokens, mask, self.begin(memory))
        attended, weights = self.attention(states, memory, mask, self.attention.key(memory))
        return states, attended, weights
