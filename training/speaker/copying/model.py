"""The copying speaker. It says a name by pointing at a place, so any name will do."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from wayword.features.support.devices import upload
from wayword.features.text import UNK, Vocabulary
from wayword.training.data.streets import KINDS
from wayword.training.data.texts import mirrored_words
from wayword.training.engine.losses import Losses
from wayword.training.layers.attention import MASKED, Block, attention_mask
from wayword.training.layers.basic import Dropout
from wayword.training.layers.recurrent import AttendingLstms
from wayword.training.speaker.copying.reader import FEATURES, SLOTS, RouteTokens
from wayword.training.speaker.copying.settings import CopyingSettings
from wayword.training.speaker.interface import Speaker, State
from wayword.training.speaker.knowledge import FactTable
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch

_HEADS = 4


class CopyingSpeaker(Speaker):
    """Its vocabulary ends in the slots and BOS."""

    Settings = CopyingSettings
    images: Tensor

    def __init__(self, settings: CopyingSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        size, self.first_slot = settings.hidden_size, words - SLOTS - 1
        self.features, self.kinds = nn.Linear(FEATURES, size), nn.Embedding(KINDS + 1, size)
        self.encoder, self.norm = Block(size, _HEADS, settings.dropout), nn.LayerNorm(size)
        self.embedding, self.drop = nn.Embedding(words, size), Dropout(settings.dropout)
        self.named = nn.Linear(size, size)
        self.decoder = AttendingLstms(size, settings.layers, _HEADS, settings.dropout)
        self.pointer, self.output = nn.Linear(size, size), nn.Linear(size, self.first_slot)
        self.register_buffer("images", torch.arange(words))
        nn.init.zeros_(self.kinds.weight)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def prepare(self, vocabulary: Vocabulary) -> None:
        if self.settings.mirror:
            self.images.copy_(torch.tensor(mirrored_words(vocabulary)))

    def _encode(self, routes: RouteBatch, signs: Sequence[int]) -> State:
        tokens = cast(Sequence[RouteTokens], routes.text)
        shape = len(tokens), max(len(route.even) for route in tokens)
        features, kinds = np.zeros((*shape, FEATURES), np.float32), np.full(shape, KINDS)
        real, named = np.zeros((2, *shape), bool)
        for i, (route, sign) in enumerate(zip(tokens, signs, strict=True)):
            count, places = len(route.even), len(route.kind)
            features[i, :count], real[i, :count] = route.even + sign * route.odd, True
            kinds[i, :places], named[i, :places] = route.kind, route.named
        given, kind, mask, has_name = (
            upload(a, self.images.device) for a in (features, kinds, real, named)
        )
        states = self.features(2 * given) + self.drop(self.kinds(kind))
        memory = self.norm(self.encoder(states, attention_mask(mask)[:, None, None]))
        return memory, mask, has_name

    def encode(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> State:
        return self._encode(routes, [1] * len(routes.text))

    def begin(self, context: State) -> tuple[State, State]:
        memory, mask, has_name = context
        pointing = self.pointer(memory[:, :SLOTS]), attention_mask(has_name[:, :SLOTS])
        shared = mask, self.named(memory), *pointing, *self.decoder.keys_values(memory)
        return shared, (self.decoder.first_state(memory),)

    def _read(self, context: State, state: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores (B, W, words) that follow words (B, W). A slot reads as its place."""
        mask, named, keys, unnamed, *keys_values = context
        slot = words - self.first_slot
        is_name = (slot >= 0) & (slot < SLOTS)
        place = named.take_along_dim(torch.where(is_name, slot, 0)[..., None], dim=1)
        if self.training:
            lost = torch.rand(words.shape, device=words.device) < self.settings.word_dropout
            words = words.masked_fill(lost, UNK)
        inputs = self.drop(torch.where(is_name[..., None], place, self.embedding(words)))
        states, state = self.decoder(inputs, state, mask, tuple(keys_values))
        pointed = (states.to(keys.dtype) @ keys.mT).float() / keys.shape[2] ** 0.5 + unnamed[
            :, None
        ].float()
        pointed = nn.functional.pad(pointed, (0, SLOTS + 1 - pointed.shape[2]), value=MASKED)
        return torch.cat([self.output(self.drop(states)).float(), pointed], dim=2), state

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        scores, after = self._read(context, state[0], word[:, None])
        return scores[:, 0], (after,)

    def word_scores(self, context: State, inputs: Tensor) -> Tensor:
        context, (state,) = self.begin(context)
        return self._read(context, state, inputs)[0]

    def forward(
        self,
        routes: RouteBatch,
        texts: TextBatch,
        features: Tensor,
        facts: FactTable | None = None,
        align: bool = False,
    ) -> Losses:
        signs = torch.where(
            torch.rand(len(routes.text)) < 0.5 * (self.training and self.settings.mirror), -1, 1
        )
        turned = signs.to(self.images.device)[:, None] < 0
        inputs, targets = (
            torch.where(turned, self.images[t], t) for t in (texts.inputs, texts.targets)
        )
        context = self._encode(routes, signs.tolist())
        return self.losses(context, TextBatch(inputs, targets, texts.chunks), align)
