"""The transformer speaker: from a route to an instruction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.text import UNK, Vocabulary
from wayword.training.data.texts import mirrored_words
from wayword.training.engine.losses import Losses
from wayword.training.layers.attention import (
    MASKED,
    Attention,
    Block,
    KeyValueCache,
    attention_mask,
    sinusoids,
)
from wayword.training.layers.basic import Dropout, Linear
from wayword.training.layers.panorama import EgoViewEncoder, normalised
from wayword.training.speaker.alignment import AlignedSpeaker, Grounding
from wayword.training.speaker.interface import State
from wayword.training.speaker.knowledge import FactTable, KnowledgeSummary
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch
from wayword.training.speaker.transformer.settings import TransformerSettings

_MOVE, _PLACE, _FREQUENCIES = 10, 6, 4


def geometry(routes: RouteBatch, sign: Tensor) -> Tensor:
    """Return (B, T, ...): each step's move, those before and after it, and its place on the route.

    ``sign`` (B,) is -1 for a route in a mirror.
    """
    real = routes.mask.float()
    sine, cosine, rise, _ = routes.padded(routes.action_angles).unbind(dim=2)
    metres, moving = routes.padded(routes.action_metres) * real, routes.padded(routes.moving) * real
    turn, climb = torch.atan2(sine * sign[:, None], cosine) * moving, metres * rise
    angles = [f(k * turn) for k in (1, 2, 3) for f in (torch.sin, torch.cos)]
    move = torch.stack([*angles, metres / 2, 2 * climb, (8 * climb).tanh(), real], dim=2)
    beside = F.pad(move * moving[..., None], (0, 0, 1, 1))
    count, number, swung = real.sum(dim=1, keepdim=True), real.cumsum(dim=1), turn.cumsum(dim=1)
    gone, whole = metres.cumsum(dim=1), metres.sum(dim=1, keepdim=True)
    place = [
        swung.sin(),
        swung.cos(),
        gone / 8,
        (whole - gone) / 8,
        climb.cumsum(1),
        count / 6 * real,
    ]
    moves = beside[:, :-2], beside[:, 1:-1], beside[:, 2:]
    return torch.cat(
        [*moves, torch.stack(place, dim=2), sinusoids(number / count, _FREQUENCIES)], dim=2
    )


class StepEncoder(nn.Module):
    """Each step is a token: its geometry, what it sees, and the facts about its objects."""

    def __init__(
        self, settings: TransformerSettings, words: int, width: int, glove_width: int
    ) -> None:
        super().__init__()
        size, self.feature_dropout = settings.hidden_size, settings.feature_dropout
        self.geometry = Linear(3 * _MOVE + _PLACE + 2 * _FREQUENCIES, size)
        self.sight = EgoViewEncoder(width, settings.projection_size, size, settings.feature_scale)
        self.knowledge = None
        if settings.knowledge != "none":
            self.knowledge = KnowledgeSummary(settings, glove_width)
            self.known = Linear(settings.knowledge_size, size, bias=False)
        self.blocks = nn.ModuleList(
            Block(size, settings.heads, settings.dropout) for _ in range(settings.encoder_layers)
        )
        self.norm, self.drop = nn.LayerNorm(size), Dropout(settings.dropout)
        self.grounding = None
        if settings.grounding:
            self.grounding = Grounding(
                size + _MOVE, settings.grounding_size, words, settings.dropout
            )

    def forward(
        self,
        routes: RouteBatch,
        features: Tensor,
        facts: FactTable | None,
        sign: Tensor | None = None,
    ) -> Tensor:
        """Return the memory (B, T, size), followed by any grounding's channels."""
        count, device = len(routes.mask), features.device
        sign = torch.ones(count, device=device) if sign is None else sign
        route = routes.slot[0] % count
        gains = None
        if self.training and self.feature_dropout:
            gains = torch.ones((count, features.shape[2]), device=device)
            gains = F.dropout(gains, self.feature_dropout)[route]
        ahead = normalised(features[routes.row, routes.action_view], gains)
        if self.training:
            rows, which = routes.row, torch.arange(len(ahead), device=device)
        else:  # Without dropout, a viewpoint looks the same to all the routes that pass it.
            rows, which = routes.row.unique(return_inverse=True)
        panoramas = self.sight.panoramas(features, rows, gains)
        seen = self.sight(ahead, panoramas, which, routes.action_view, sign[route])
        if self.knowledge is not None:
            seen = seen + self.known(self.knowledge(facts, routes.labels, routes.present))
        seen, moves = routes.padded(seen), geometry(routes, sign)
        states = self.drop(seen + self.geometry(moves))
        bias = attention_mask(routes.mask)[:, None, None]
        for block in self.blocks:
            states = block(states, bias)
        memory: Tensor = self.drop(self.norm(states))
        if self.grounding is None:
            return memory
        alone = self.grounding(torch.cat([seen, moves[..., _MOVE : 2 * _MOVE]], dim=2))
        return torch.cat([memory, alone], dim=2)


class WordDecoder(nn.Module):
    """A causal transformer that reads a route's steps as a prefix to its words.

    KEFA's attention follows the last layer, so that its losses have one alignment to teach.
    """

    slopes: Tensor

    def __init__(self, settings: TransformerSettings, words: int) -> None:
        super().__init__()
        assert settings.max_length
        self.size = size = settings.hidden_size
        self.word_dropout = settings.word_dropout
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
        return tuple(map(KeyValueCache, self._steps(memory)))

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


class TransformerSpeaker(AlignedSpeaker):
    """Its state is each layer's keys and values, so a new word costs one word's work."""

    Settings = TransformerSettings
    settings: TransformerSettings
    images: Tensor

    def __init__(
        self, settings: TransformerSettings, words: int, width: int, glove_width: int
    ) -> None:
        super().__init__(settings, words, width, glove_width)
        self.encoder = StepEncoder(settings, words, width, glove_width)
        self.decoder = WordDecoder(settings, words)
        self.register_buffer("images", torch.arange(words))

    def prepare(self, vocabulary: Vocabulary) -> None:
        if self.settings.mirror:
            self.images.copy_(torch.tensor(mirrored_words(vocabulary)))

    def begin(self, context: State) -> tuple[State, State]:
        return (*context, self.decoder.attention.key(context[0])), self.decoder.begin(context[0])

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        attended, _ = self.decoder.attention(self.decoder.step(word, context[1], state), *context)
        return self.decoder.logits(attended)[:, 0], state

    def select(self, state: State, texts: Tensor) -> State:
        return tuple(cache.select(texts) for cache in state)

    def forward(
        self,
        routes: RouteBatch,
        texts: TextBatch,
        features: Tensor,
        facts: FactTable | None = None,
        align: bool = False,
    ) -> Losses:
        if not (self.training and self.settings.mirror):
            return super().forward(routes, texts, features, facts, align)
        turned = torch.rand(len(routes.mask), device=features.device) < 0.5
        inputs, targets = (
            torch.where(turned[:, None], self.images[t], t) for t in (texts.inputs, texts.targets)
        )
        memory = self.encoder(routes, features, facts, torch.where(turned, -1.0, 1.0))
        return self.losses((memory, routes.mask), TextBatch(inputs, targets, texts.chunks), align)
