"""The layers that read a panorama's 36 views. Attention neither projects nor keeps the views."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.geometry import COLUMNS, STEP, VIEWS, angle_features, view_angles
from wayword.training.layers.basic import dropout_masks, without_autocast

# On a CPU, this many view values are gathered, dropped and attended while they sit in cache.
_BLOCK_VALUES = 1 << 20
_GAIN = 0.3
"""Keeps the views from drowning the geometry at the start of training."""
_ROWS = 256


def _blocks(
    features: Tensor, rows: Tensor, masks: tuple[Tensor, Tensor] | None, dtype: torch.dtype
) -> Iterator[tuple[slice, Tensor]]:
    """Yield ranges of steps with their views (steps, V, D), in a buffer that is reused."""
    _, count, width = features.shape
    size = max(1, _BLOCK_VALUES // (count * width)) if features.is_cpu else len(rows)
    buffers = features.new_empty((2, min(size, len(rows)), count, width))
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        views, mask = buffers[:, : len(rows[part])]
        torch.index_select(features, 0, rows[part], out=views)
        if masks:
            chosen = masks[1][start * count : (start + size) * count]
            torch.index_select(masks[0], 0, chosen, out=mask.view(-1, width))
            views *= mask
        yield part, views.to(dtype)


class _Attend(torch.autograd.Function):
    """Features are frozen, so the backward pass gathers them again and holds no large tensor.

    On a CPU, with ResNet's features, that takes under half the time of autograd's own passes.
    """

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, bias: Tensor, gain: Tensor, source: tuple[Any, ...]
    ) -> tuple[Tensor, Tensor]:
        attended, weights = torch.empty_like(query), torch.empty_like(bias)
        for part, views in _blocks(source[0], source[1], source[2], query.dtype):
            scores = torch.bmm(query[part, None], views.mT)[:, 0]
            weights[part] = (scores + bias[part]).softmax(dim=1)
            mixed = (weights[part] * gain[part]).to(query.dtype)
            torch.bmm(mixed[:, None], views, out=attended[part, None])
        ctx.source = source
        ctx.save_for_backward(weights, gain)
        return attended, weights * gain

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        of_attended, of_mixed = gradients[0].contiguous(), gradients[1]
        weights, gain = ctx.saved_tensors
        of_query, of_scores = torch.empty_like(of_attended), torch.empty_like(weights)
        for part, views in _blocks(ctx.source[0], ctx.source[1], ctx.source[2], of_query.dtype):
            through_views = torch.bmm(of_attended[part, None], views.mT)[:, 0]
            pushed = (of_mixed[part] + through_views) * gain[part] * weights[part]
            of_scores[part] = pushed - weights[part] * pushed.sum(dim=1, keepdim=True)
            torch.bmm(of_scores[part, None].to(views.dtype), views, out=of_query[part, None])
        return of_query, of_scores, None, None


def attend_views(
    features: Tensor,
    rows: Tensor,
    angles: Tensor,
    query: Tensor,
    gain: Tensor,
    scale: Tensor | float,
    dropout: float = 0,
) -> Tensor:
    """Return (S, D + A): the views, averaged by softmax(query . view) x gain.

    A view is ``scale`` x its features, and then its four ``angles`` tiled to A values. Attention
    needs only the four.

    Args:
        features: (N, V, D), of which step s reads ``features[rows[s]]``.
        angles: (S, V, 4) angle features. They are never dropped.
        query: (S, D + A), already mapped into the views' space. Since (Wq h) . (Wk v) equals
            (Wk' Wq h) . v, that takes one product for a step where keys would take 36.
        gain: (S, V) factors on the weights, which are not normalised again.
        dropout: The rate on the image values.
    """
    _, count, width = features.shape
    masks = dropout_masks(features, len(rows) * count, dropout) if dropout else None
    of_image, tiled = query[:, :width] * scale, query[:, width:].reshape(len(query), -1, 4)
    of_angles = tiled.sum(dim=1).to(query.dtype).float()
    with without_autocast(features.device):
        bias = (angles * of_angles[:, None]).sum(dim=2)
        image, weights = _Attend.apply(of_image, bias, gain, (features, rows, masks))
        bearing = (weights[..., None] * angles).sum(dim=1).to(image.dtype)
    return torch.cat([image * scale, bearing.repeat(1, tiled.shape[1])], dim=1)


def panorama_angles() -> Tensor:
    """Return (12, 36, 4): the views' angle features, for an agent that faces each column."""
    heading, elevation = view_angles(np.arange(VIEWS))
    return torch.from_numpy(angle_features(heading - STEP * np.arange(COLUMNS)[:, None], elevation))


def normalised(views: Tensor, gains: Tensor | None) -> Tensor:
    """Centre and scale each view (..., D), so that words and a backbone's features train alike."""
    views = F.layer_norm(views.float(), views.shape[-1:])
    return views if gains is None else views * gains


class EgoViewEncoder(nn.Module):
    """What is seen when facing one way: the view ahead, and the panorama as turned towards it.

    Each of the 12 directions has weights of its own, so "on your left" needs no attention.
    """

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


class Standardiser(nn.Module):
    """Centres and scales the view features, by statistics that the checkpoint keeps.

    A backbone's features share a large mean, which saturates a small model that learns fast.
    """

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
