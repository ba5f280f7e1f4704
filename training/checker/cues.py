"""What the checker can tell of any word, whether or not its vocabulary has it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.training.checker import claims
from wayword.training.checker.routes import Steps
from wayword.training.checker.settings import CheckerSettings
from wayword.training.layers.basic import without_autocast
from wayword.training.layers.pretrained import TextEncoder

_AT_ONCE = 512
"""Words that the encoder reads in one batch."""


class WordCues(nn.Module):
    """Gives each token a few numbers, which need no training.

    They say whether it is negated, whether it is a landmark's word, and whether a caption along the
    route mentions it. With an encoder, they also hold the greatest cosine of its vector and that of
    any word in those captions, and then the vector itself.
    """

    def __init__(self, settings: CheckerSettings) -> None:
        super().__init__()
        self.size = 3 if settings.open_vocabulary else 0
        self.encoder = None
        if settings.text_encoder:
            self.encoder = TextEncoder(settings.text_encoder, None)
            self.size += 1 + self.encoder.width
        self._known: dict[str, Tensor] = {}

    @torch.no_grad()
    def _vectors(self, words: Sequence[str]) -> Tensor:
        """Return (words, width) unit vectors. Each word is encoded once, and alone."""
        assert self.encoder is not None
        new = [[word] for word in words if word not in self._known]
        for first in range(0, len(new), _AT_ONCE):
            some = new[first : first + _AT_ONCE]
            with without_autocast(self.encoder.device):
                found = F.normalize(self.encoder.states(some, 3)[:, 1]).cpu()
            self._known.update(zip((word for (word,) in some), found, strict=True))
        return torch.stack([self._known[word] for word in words])

    def _by_meaning(self, cues: Tensor, named: list[dict[int, str]], seen: list[set[str]]) -> None:
        words = sorted(set().union(*seen, *(own.values() for own in named)))
        vectors, rows = self._vectors(words), {word: row for row, word in enumerate(words)}
        for text, own, mentioned in zip(cues, named, seen, strict=True):
            said = vectors[[rows[word] for word in own.values()]]
            cosines = said @ vectors[[rows[word] for word in mentioned]].T
            text[list(own), 3] = F.pad(cosines, (0, 1)).amax(dim=1)
            text[list(own), 4:] = said

    def forward(
        self, routes: Sequence[Steps], texts: Sequence[Sequence[str]], width: int
    ) -> Tensor:
        """Return (B, width, size) on the CPU, for B texts that are shorter than ``width``."""
        cues = np.zeros((len(texts), width, self.size), np.float32)
        if not self.size:
            return torch.from_numpy(cues)
        seen = [set[str]().union(*route.mentioned) for route in routes]
        named = [
            {i: claims.sense(w) for i, w in enumerate(text) if claims.kind_of(w) == "landmark"}
            for text in texts
        ]
        for row, text, own, mentioned in zip(cues, texts, named, seen, strict=True):
            row[claims.negated(text), 0] = 1
            row[list(own), 1] = 1
            row[[i for i, word in own.items() if word in mentioned], 2] = 1
        if self.encoder is not None and any(named):
            self._by_meaning(torch.from_numpy(cues), named, seen)
        return torch.from_numpy(cues)
