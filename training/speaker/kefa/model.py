"""The KEFA speaker: from a route to an instruction."""

from typing import Any

from torch import Tensor, nn

from wayword.training.layers.knowledge import FactTable
from wayword.training.speaker.interface import Speaker, State
from wayword.training.speaker.kefa.alignment import align_words
from wayword.training.speaker.kefa.decoder import InstructionDecoder
from wayword.training.speaker.kefa.encoder import RouteEncoder
from wayword.training.speaker.kefa.losses import alignment_costs, grounded_words, speaker_losses
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.texts import TextBatch


class AlignedSpeaker(Speaker):
    """An encoder and a decoder that KEFA's losses train.

    Its context is the route's memory (B, T, H) and its mask.
    """

    encoder: Any
    """Gives the memory, and has ``grounding``."""
    decoder: Any
    """Has ``attend`` and ``logits``, as :class:`InstructionDecoder` does."""

    @property
    def parts(self) -> list[nn.Module]:
        return [self.encoder, self.decoder]

    def encode(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> State:
        return self.encoder(routes, features, facts), routes.mask

    def word_scores(self, context: State, inputs: Tensor) -> Tensor:
        scores: Tensor = self.decoder.logits(self.decoder.attend(inputs, *context)[1])
        return scores

    def losses(self, context: State, texts: TextBatch, align: bool) -> dict[str, Tensor]:
        return speaker_losses(self, context[0], context[1], texts, self.settings, align)

    def explain(self, context: State, texts: TextBatch) -> tuple[Tensor, Tensor]:
        memory, mask = context
        states, _, weights = self.decoder.attend(texts.inputs, memory, mask)
        joint = grounded_words(self, memory, mask, texts)
        cost = alignment_costs(states, memory, joint, texts.chunks)
        return weights, align_words(cost, mask, texts.chunks, margin=0)


class KefaSpeaker(AlignedSpeaker):
    """LSTMs read the route and write the words. Its state is the decoder LSTM's."""

    Settings, replayable = KefaSettings, True

    def __init__(self, settings: KefaSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        self.encoder = RouteEncoder(settings, words, width, glove_width)
        self.decoder = InstructionDecoder(
            words,
            settings.embedding_size,
            settings.hidden_size,
            settings.dropout,
            settings.dropconnect,
            settings.grounding_size if settings.grounding else 0,
        )

    def begin(self, context: State) -> tuple[State, State]:
        return (*context, self.decoder.attention.key(context[0])), ()

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        before = (state[0][None], state[1][None]) if state else None
        states, (hidden, cell) = self.decoder.read(word[:, None], context[0].dtype, before)
        scores = self.decoder.logits(self.decoder.attention(states, *context)[0])
        return scores[:, 0], (hidden[0], cell[0])
