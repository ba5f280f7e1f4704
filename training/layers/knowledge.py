"""The Knowledge Refinement Module's summary of facts (KEFA Eq. 4, and Table 3's alternatives)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wayword.training.speaker.settings import AlignedSettings


class FactTable(NamedTuple):
    """Frozen GloVe vectors, G wide, and one more column: the share of words that have none."""

    objects: Tensor
    """(L, G + 1): each label's own vector."""
    pairs: Tensor
    """(L, K, 2, G + 1): the relation and the entity of each fact."""
    real: Tensor
    """(L, K): false where a label has fewer than K facts."""

    @property
    def width(self) -> int:
        return self.objects.shape[1] - 1


class KnowledgeSummary(nn.Module):
    """One vector for each step, from the facts of the objects in its action view."""

    def __init__(self, settings: AlignedSettings, width: int) -> None:
        super().__init__()
        self.kind, self.size = kind, size = settings.knowledge, settings.knowledge_size
        self.unknown = nn.Parameter(torch.zeros(width))
        if kind == "conv":
            self.convolution = nn.Linear(width, size)
        elif kind == "gru":
            self.gru = nn.GRUCell(width, size)
        else:
            self.query = nn.Linear(width, size)
            self.key_value = nn.Linear(2 * width, 2 * size)

    def _fill(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(vectors[..., :-1], vectors[..., -1:], self.unknown)

    def forward(self, table: FactTable, labels: Tensor, present: Tensor) -> Tensor:
        """Return (S, size), which is zero at a step with no fact.

        ``labels`` (U,) are the batch's distinct labels, each encoded once, and ``present`` (S, U)
        says which of them each step sees.
        """
        pairs, real = self._fill(table.pairs[labels]), table.real[labels]
        weights = real.to(present.dtype)
        if self.kind == "conv":
            # A 1 x 1 convolution that both vectors share is affine, so it can follow their mean.
            facts = self.convolution(pairs.mean(dim=2))
        elif self.kind == "gru":
            relation, entity = pairs.flatten(0, 1).unbind(dim=1)
            facts = self.gru(entity, self.gru(relation)).view(*real.shape, self.size)
        else:
            keys, facts = self.key_value(pairs.flatten(2)).chunk(2, dim=-1)
            query = self.query(self._fill(table.objects[labels]))
            scores = (keys * query[:, None]).float().sum(dim=-1) / math.sqrt(self.size)
            weights = scores.masked_fill(~real, -math.inf).softmax(dim=1)
        share = present / (present * weights.sum(dim=1)).sum(dim=1, keepdim=True).clamp(min=1e-6)
        summary: Tensor = share @ (facts * weights[..., None]).sum(dim=1)
        return summary
