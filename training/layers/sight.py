"""What is seen when facing one way: the view ahead, and the panorama as turned towards it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.geometry import COLUMNS

_GAIN = 0.3
"""Keeps the views from drowning the geometry at the start of training."""


def normalised(views: Tensor, gains: Tensor | None) -> Tensor:
    """Centre and scale each view (..., D), so that words and a backbone's features train alike."""
    views = F.layer_norm(views.float(), views.shape[-1:])
    return views if gains is None else views * gains


class Sight(nn.Module):
    """Each of the 12 directions has weights of its own, so "on your left" needs no attention."""

    def __init__(self, width: int, reduced: int, size: int, scale: float) -> None:
        super().__init__()
        self.ahead = nn.Linear(width, size, bias=False)
        self.direction = nn.Linear(width, reduced, bias=False)
        self.around = nn.Linear(COLUMNS * reduced, size, bias=False)
        self.scale = _GAIN * scale

    def panoramas(self, features: Tensor, rows: Tensor, gains: Tensor | None) -> Tensor:
        """Return (R, 12, reduced): what lies in each direction of ``rows``, at any elevation.

        ``gains`` (R, D) are factors on the channels.
        """
        views = features.index_select(0, rows)
        if views.shape[1] == 1:  # a street frame is all that there is to see
            views = views.expand(-1, COLUMNS, -1)
        first, *others = views.split(COLUMNS, dim=1)
        columns = first.to(torch.float32, copy=True)
        for elevation in others:
            columns += elevation
        found: Tensor = self.direction(
            normalised(columns, gains if gains is None else gains[:, None])
        )
        return found

    def forward(
        self, ahead: Tensor, panoramas: Tensor, of: Tensor, view: Tensor, sign: Tensor
    ) -> Tensor:
        """Return (C, size), for C ways to face.

        Args:
            ahead: (C, D) normalised views.
            panoramas: (R, 12, reduced).
            of: (C,) which panorama each is in.
            view: (C,) the number of the view ahead.
            sign: (C,) -1 in a mirror, and otherwise 1.
        """
        turns = sign.long()[:, None] * torch.arange(COLUMNS, device=of.device)
        turned = COLUMNS * of[:, None] + (view[:, None] + turns) % COLUMNS
        around = panoramas.flatten(0, 1).index_select(0, turned.flatten()).view(len(of), -1)
        seen: Tensor = self.scale * (self.ahead(ahead) + self.around(around))
        return seen
