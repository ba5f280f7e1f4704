"""Random changes to a training episode that keep its instruction true.

A policy that can tell which house it is in learns that house's routes, and stops reading.
"""

import torch

from wayword.features.text import Vocabulary
from wayword.training.mirror import mirrored_words
from wayword.training.policy.examples import Batch
from wayword.training.policy.settings import PolicySettings


class Perturbation:
    """Drops channels of the views (Tan et al., 2019), and mirrors half the episodes.

    Each choice holds for a whole episode, so that its steps still agree with each other.
    """

    def __init__(
        self, settings: PolicySettings, vocabulary: Vocabulary, width: int, device: torch.device
    ) -> None:
        self._rate, self._width = settings.feature_dropout, width
        self._images = (
            torch.tensor(mirrored_words(vocabulary), device=device) if settings.mirror else None
        )

    def __call__(self, batch: Batch) -> Batch:
        if not self._rate and self._images is None:
            return batch
        tokens = batch.tokens
        gains = torch.ones((len(tokens), self._width + 4), device=tokens.device)
        torch.dropout_(gains[:, : self._width], self._rate, train=True)
        if self._images is not None:
            mirrored = torch.rand(len(tokens), device=tokens.device) < 0.5
            tokens = torch.where(mirrored[:, None], self._images[tokens], tokens)
            # The first angle feature is the heading's sine.
            gains[:, self._width] = torch.where(mirrored, -1, 1)
        return batch._replace(tokens=tokens, gains=gains)
