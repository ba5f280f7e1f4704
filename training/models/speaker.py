"""The KEFA speaker: from a route to an instruction."""

from torch import nn

from wayword.training.models.decoder import InstructionDecoder
from wayword.training.models.encoder import RouteEncoder
from wayword.training.models.standardiser import Standardiser
from wayword.training.settings import SpeakerSettings


class Speaker(nn.Module):
    """``width`` is that of a view's features, and ``glove_width`` that of a word's vector."""

    def __init__(self, settings: SpeakerSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(width) if settings.standardise else None
        self.encoder = RouteEncoder(settings, words, width, glove_width)
        self.decoder = InstructionDecoder(
            words,
            settings.embedding_size,
            settings.hidden_size,
            settings.dropout,
            settings.dropconnect,
            settings.grounding_size if settings.grounding else 0,
        )
