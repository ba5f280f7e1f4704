"""The forward-backward algorithm, for W words that each come from one of S states in order.

``moves`` (B, W, S, S) is the chance of going from one state to another before each word, starting
from state 0. ``fits`` (B, W, S) is each word's likelihood in each state, up to a factor.
"""

import torch
from torch import Tensor


def forwards(moves: Tensor, fits: Tensor) -> Tensor:
    """Return (B, W, S): the chance of each state at a word, given the words before it."""
    state = torch.eye(1, fits.shape[2], device=fits.device).expand(len(fits), 1, -1)
    expected = []
    for move, fit in zip(moves.unbind(1), fits[:, :, None].unbind(1), strict=True):
        expected.append(state @ move)
        state = expected[-1] * fit
        state = state / state.sum(dim=2, keepdim=True)
    return torch.cat(expected, dim=1)


def backwards(moves: Tensor, fits: Tensor) -> Tensor:
    """Return (B, W, S): the likelihood of the words after a word, by its state, up to a factor.

    Padding changes nothing if its fits are 1.
    """
    later = [torch.ones_like(fits[:, :1].mT)]
    for i in range(fits.shape[1] - 1, 0, -1):
        state = moves[:, i] @ (later[-1] * fits[:, i, :, None])
        later.append(state / state.amax(dim=1, keepdim=True))
    return torch.cat(later[::-1], dim=2).mT
