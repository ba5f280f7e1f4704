"""Centring and scaling the view features, by statistics that the checkpoint keeps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ROWS = 256


class Standardiser(nn.Module):
    """A backbone's features share a large mean, which saturates a small model that learns fast."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def measure(self, features: Tensor, rows: Sequence[int]) -> None:
        """Take each channel's statistics over some rows of features (N, views, width)."""
        sums = features.new_zeros((2, features.shape[2]), dtype=torch.float64)
        for part in torch.tensor(rows, device=features.device).split(_ROWS):
            values = features[part].flatten(0, 1).double()
            sums += torch.stack([values.sum(dim=0), values.square().sum(dim=0)])
        mean, square = sums / (len(rows) * features.shape[1])
        deviation = (square - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        # The floor keeps a channel that hardly varies from being blown up.
        self.spread.copy_(deviation.clamp(min=deviation.mean().clamp(min=1e-3)))

    def apply_to(self, features: Tensor) -> None:
        """Standardise features in place, once, where a layer would do it at every iteration."""
        for part in features.split(_ROWS):
            part.copy_((part - self.mean) / self.spread)
