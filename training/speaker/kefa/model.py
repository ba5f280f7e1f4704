"""The KEFA speaker: from a route to an instruction."""

from torch import Tensor

from wayword.training.speaker.alignment.model import AlignedSpeaker
from wayword.training.speaker.interface import State
from wayword.training.speaker.kefa.decoder import InstructionDecoder
from wayword.training.speaker.kefa.encoder import RouteEncoder
from wayword.training.speaker.kefa.settings import KefaSettings


class KefaSpeaker(AlignedSpeaker):
    """LSTMs read the route and write the words. Its state is the decoder LSTM's."""

    Settings = KefaSettings

    def __init__(self, settings: KefaSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        self.encoder = RouteEncoder(settings, words, width, glove_width)
        self.decoder = InstructionDecoder(settings, words)

    def begin(self, context: State) -> tuple[State, State]:
        return (*context, self.decoder.attention.key(context[0])), ()

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        before = (state[0][None], state[1][None]) if state else None
        states, (hidden, cell) = self.decoder.read(word[:, None], context[0].dtype, before)
        scores = self.decoder.logits(self.decoder.attention(states, *context)[0])
        return scores[:, 0], (hidden[0], cell[0])
