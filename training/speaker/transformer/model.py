"""The transformer speaker: from a route to an instruction."""

import torch
from torch import Tensor

from wayword.features.text import Vocabulary
from wayword.training.data.mirror import mirrored_words
from wayword.training.engine.losses import Losses
from wayword.training.layers.knowledge import FactTable
from wayword.training.speaker.alignment.model import AlignedSpeaker
from wayword.training.speaker.interface import State
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch
from wayword.training.speaker.transformer.decoder import WordDecoder
from wayword.training.speaker.transformer.encoder import StepEncoder
from wayword.training.speaker.transformer.settings import TransformerSettings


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
