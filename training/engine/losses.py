"""Losses as sums and counts, so that a model needs to know nothing of other processes."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from wayword.training.engine import distributed


@dataclass(frozen=True)
class Mean:
    """A loss that is still to be divided: the sum of ``total / count`` over its terms.

    Both have one shape, which must be the same in every process. A term whose count is 0 is left
    undivided. Means can be added to each other and to tensors, and multiplied by a weight.
    """

    total: Tensor
    count: Tensor

    def __add__(self, other: "Mean | Tensor") -> "Mean":
        if isinstance(other, Tensor):
            other = Mean(other, torch.ones_like(other))
        totals = [self.total.flatten().float(), other.total.flatten().float()]
        counts = [self.count.flatten().float(), other.count.flatten().float()]
        return Mean(torch.cat(totals), torch.cat(counts))

    def __mul__(self, weight: float) -> "Mean":
        return Mean(self.total * weight, self.count)

    __radd__ = __add__
    __rmul__ = __mul__

    def value(self) -> Tensor:
        """Return the loss of this process's share of the batch."""
        return (self.total / self.count.clamp(min=1)).sum()

    def share(self) -> Tensor:
        """Return this process's term of an average that is the loss of the whole batch."""
        count = distributed.all_reduce(self.count).clamp(min=1)
        return (self.total / count).sum() * distributed.world_size()


Losses = Mapping[str, Mean | Tensor]
"""``loss``, and other values to log. A tensor is taken as it is."""


def values(losses: Losses) -> dict[str, Tensor]:
    """Divide each loss by its count."""
    return {name: loss.value() if isinstance(loss, Mean) else loss for name, loss in losses.items()}
