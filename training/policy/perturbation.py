"""Random changes to a training episode that keep its instruction true.

A policy that can tell which house it is in learns that house's routes, and stops reading.
"""

from dataclasses import replace

import torch

from wayword.features.text import Vocabulary
from wayword.training.data.mirror import mirrored_words
from wayword.training.policy.examples import Batch
from wayword.training.policy.observation import Perturbation
from wayword.training.policy.settings import BasePolicySettings


class Perturber:
    """Drops channels of the views (Tan et al., 2019), and mirrors half the episodes.

    Each choice holds for a whole episode, so that its steps still agree with each other.
    """

    def __init__(self, settings: BasePolicySettings, vocabulary: Vocabulary, width: int) -> None:
        self._rate, self._width = settings.feature_dropout, width
        self._images = torch.tensor(mirrored_words(vocabulary)) if settings.mirror else None

    def __call__(self, batch: Batch) -> Batch:
        if not self._rate and self._images is None:
            return batch
        tokens, sign = batch.tokens, torch.ones(len(batch.tokens))
        channels = torch.dropout(torch.ones(len(tokens), self._width), self._rate, train=True)
        if self._images is not None:
            mirrored = torch.rand(len(tokens)) < 0.5
            tokens = torch.where(mirrored[:, None], self._images[tokens], tokens)
            sign[mirrored] = -1
        return replace(batch, tokens=tokens, perturbation=Perturbation(channels, sign))
