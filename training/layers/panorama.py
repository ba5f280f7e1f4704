"""Attention over the 36 views of each step, without projecting or keeping the views."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wayword.features.geometry import COLUMNS, STEP, VIEWS, angle_features, view_angles
from wayword.training.layers.basic import dropout_masks, without_autocast

# On a CPU, this many view values are gathered, dropped and attended while they sit in cache.
_BLOCK_VALUES = 1 << 20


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
    features: Tensor, rows: Tensor, angles: Tensor, query: Tensor, gain: Tensor, dropout: float
) -> Tensor:
    """Return (S, D + A): the views and their angles, averaged by softmax(query . view) x gain.

    Args:
        features: (N, V, D), of which step s reads ``features[rows[s]]``.
        angles: (S, V, A) angle features. They are never dropped.
        query: (S, D + A), already mapped into the views' space. Since (Wq h) . (Wk v) equals
            (Wk' Wq h) . v, that takes one product for a step where keys would take 36.
        gain: (S, V) factors on the weights, which are not normalised again.
        dropout: The rate on the image values.
    """
    _, count, width = features.shape
    masks = dropout_masks(features, len(rows) * count, dropout) if dropout else None
    of_image, of_angles = query[:, :width].contiguous(), query[:, width:].float()
    with without_autocast(features.device):
        bias = (angles * of_angles[:, None]).sum(dim=2)
        image, weights = _Attend.apply(of_image, bias, gain, (features, rows, masks))
        return torch.cat([image, (weights[..., None] * angles).sum(dim=1).to(image.dtype)], dim=1)


def attend_tiled(
    features: Tensor,
    rows: Tensor,
    angles: Tensor,
    query: Tensor,
    gain: Tensor,
    scale: Tensor | float,
    dropout: float = 0,
) -> Tensor:
    """Attend to views that are ``scale`` x their features, and then four ``angles`` tiled.

    ``query`` and the result are as wide as such a view, and attention needs only the four.
    """
    width = features.shape[2]
    of_angles = query[:, width:].reshape(len(query), -1, 4)
    short = torch.cat([query[:, :width] * scale, of_angles.sum(dim=1).to(query.dtype)], dim=1)
    seen = attend_views(features, rows, angles, short, gain, dropout)
    return torch.cat(
        [seen[:, :width] * scale, seen[:, width:].repeat(1, of_angles.shape[1])], dim=1
    )


def panorama_angles() -> Tensor:
    """Return (12, 36, 4): the views' angle features, for an agent that faces each column."""
    heading, elevation = view_angles(np.arange(VIEWS))
    return torch.from_numpy(angle_features(heading - STEP * np.arange(COLUMNS)[:, None], elevation))
