"""What a speaker must provide. Training, decoding and search know speakers only by this."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.support.errors import WaywordError
from wayword.features.text import EOS, PAD, UNK, Vocabulary
from wayword.training.engine.losses import Losses, Mean
from wayword.training.layers.panorama import Standardiser
from wayword.training.speaker.knowledge import FactTable
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.texts import TextBatch

State = tuple[Any, ...]
"""Tensors whose first axis is the text, so that a search can repeat, reorder and drop texts.

The state between two words may hold other things too, if :meth:`Speaker.select` knows them.
"""


class Speaker(nn.Module):
    """A model of p(instruction | route). A subclass needs :meth:`encode` and :meth:`step`.

    Args:
        settings: An instance of the class's ``Settings``.
        words: The size of the vocabulary, whose last id is BOS. An own tokeniser leaves it unused.
        width: The width of a view's features.
        glove_width: The width of a word's vector in the facts, or 0 if it reads none.
    """

    Settings: ClassVar[type[SpeakerSettings]] = SpeakerSettings
    replayable: ClassVar[bool] = False
    """Whether its losses launch the same kernels for all batches of a shape, and never wait."""
    texts_at_once: ClassVar[int | None] = None
    """How many texts are decoded together, if the default would take too much memory."""
    unspoken: Tensor
    bos: int
    eos: int
    pad: int

    def __init__(self, settings: Any, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self.settings = settings
        self.tokenizer = own = settings.tokenizer()
        self.bos, self.eos, self.pad = (own.bos, own.eos, own.pad) if own else (words - 1, EOS, PAD)
        unspoken = {self.bos, self.pad, *(own.unspoken if own else [UNK])} - {self.eos}
        self.register_buffer("unspoken", torch.tensor(sorted(unspoken)), persistent=False)
        self.standardiser = Standardiser(width) if settings.standardise else None

    @property
    def parts(self) -> list[nn.Module]:
        """The modules whose gradients are clipped separately."""
        return [self]

    def prepare(self, vocabulary: Vocabulary) -> None:
        """Set up what depends on the words themselves, before training. Keep it in the weights."""

    def encode(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> State:
        """Return the context of B routes. ``features`` is (N, 36, width), for all viewpoints."""
        raise NotImplementedError

    def begin(self, context: State) -> tuple[State, State]:
        """Return the context with whatever all steps share, and the state before the first word."""
        return context, ()

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        """Read each text's last word (B,), and return the next one's scores (B, words)."""
        raise NotImplementedError

    def select(self, state: State, texts: Tensor) -> State:
        """Return the state of the texts of these numbers, which may repeat, and are no more than
        it had. The old state is not used again.
        """
        return selected(state, texts)

    def word_scores(self, context: State, inputs: Tensor) -> Tensor:
        """Return the scores (B, W, words) that follow each of the words ``inputs`` (B, W)."""
        context, state = self.begin(context)
        found = []
        for word in inputs.unbind(dim=1):
            scores, state = self.step(context, state, word)
            found.append(scores)
        return torch.stack(found, dim=1)

    def losses(self, context: State, texts: TextBatch, align: bool) -> Losses:
        """Return ``loss``, and other values to log. By default it is the mean cross-entropy."""
        scores = self.word_scores(context, texts.inputs)
        return {"loss": cross_entropy(scores, texts.targets, self.pad)}

    def forward(
        self,
        routes: RouteBatch,
        texts: TextBatch,
        features: Tensor,
        facts: FactTable | None = None,
        align: bool = False,
    ) -> Losses:
        """Return a training batch's losses."""
        return self.losses(self.encode(routes, features, facts), texts, align)

    def explain(self, context: State, texts: TextBatch) -> tuple[Tensor, Tensor]:
        """Return each word's attention over the route's steps, and its aligned steps: (B, W, T)."""
        raise WaywordError(f"{type(self).__name__} does not say where on the route it looks.")

    def speakable(self, scores: Tensor) -> Tensor:
        """Rule out PAD, UNK and BOS in scores (..., words), in place."""
        return scores.index_fill_(-1, self.unspoken, -math.inf)


def cross_entropy(scores: Tensor, targets: Tensor, pad: int) -> Mean:
    """Return the mean, over a whole batch's words (B, W), of the loss of scores (B, W, words)."""
    logits = scores.flatten(0, 1).float()
    total = F.cross_entropy(logits, targets.flatten(), ignore_index=pad, reduction="sum")
    return Mean(total, (targets != pad).sum())


def repeated(parts: State, count: int) -> State:
    """Give each text ``count`` neighbouring copies."""
    return tuple(part.repeat_interleave(count, dim=0) for part in parts)


def selected(parts: State, texts: Tensor) -> State:
    """Keep the texts of these numbers, in this order."""
    return tuple(part.index_select(0, texts) for part in parts)
