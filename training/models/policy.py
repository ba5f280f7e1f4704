"""What the two navigation policies share: observations, word vectors and visual attention."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, UNK
from wayword.training.models.encoder import panorama_angles
from wayword.training.models.layers import Dropout
from wayword.training.models.panorama import attend_tiled
from wayword.training.settings import PolicySettings

State = tuple[Tensor, ...]
"""Tensors whose first axis is the agent. Their shapes never change, so a search can keep them."""


class Observation(NamedTuple):
    """B agents, and the C candidate actions that they have between them."""

    features: Tensor
    """(N, 36, D)"""
    row: Tensor
    """(B,)"""
    column: Tensor
    """(B,)"""
    valid: Tensor
    """(B, actions)"""
    real: int
    """Candidates past this many are repeats, which round C up."""
    agent: Tensor
    """(C,)"""
    action: Tensor
    """(C,)"""
    image: Tensor
    """(C, D): the view that faces the move. Zeros for STOP."""
    angles: Tensor
    """(C, 4), likewise."""
    gains: Tensor | None = None
    """(B, D + 4): factors on the features and angles that each agent sees."""

    def spread(self, values: Tensor, fill: float = 0) -> Tensor:
        """Arrange (C, ...) as (B, actions, ...)."""
        table = values.new_full((*self.valid.shape, *values.shape[1:]), fill)
        return table.index_put(
            (self.agent[: self.real], self.action[: self.real]), values[: self.real]
        )

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Normalise scores (C,) over each agent's actions. An agent with none stops."""
        table = self.spread(scores.float(), -math.inf)
        table[:, 0] = table[:, 0].masked_fill(~self.valid[:, 0], 0)
        return table.log_softmax(dim=1)


class Decision(NamedTuple):
    log_probabilities: Tensor
    """(B, actions)"""
    pending: State
    """What ``advance`` needs, whichever action is taken."""
    tokens: Tensor | None = None
    """(B, actions, W): the generative policy's log-probability of each token."""


class WordVectors(nn.Module):
    """Frozen GloVe, and a learned vector for each word that has none."""

    glove: Tensor
    known: Tensor

    def __init__(self, settings: PolicySettings, words: int, width: int) -> None:
        super().__init__()
        size, self.dropout = settings.embedding_size, settings.word_dropout
        self.register_buffer("glove", torch.zeros(words, width))
        self.register_buffer("known", torch.zeros(words, 1, dtype=torch.bool))
        # About the spread of GloVe's own values.
        self.learned = nn.Parameter(0.4 * torch.randn(words, width))
        self.project = nn.Linear(width, size, bias=False) if size else nn.Identity()
        self.size, self.learn_all = size or width, settings.learned_words == "all"

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training and self.dropout:
            lost = torch.rand(tokens.shape, device=tokens.device) < self.dropout
            tokens = tokens.masked_fill(lost & (tokens > EOS), UNK)
        learned = self.learned if self.learn_all else self.learned * ~self.known
        return nn.functional.embedding(tokens, self.project(self.glove + learned))


class Eyes(nn.Module):
    """Features of candidate actions, and attention over the panorama from a hidden state."""

    angles: Tensor

    def __init__(self, settings: PolicySettings, width: int) -> None:
        super().__init__()
        self.size, self.scale = width + settings.angle_size, settings.feature_scale
        self.query = nn.Linear(settings.hidden_size, settings.projection_size)
        # The transpose of the views' projection, whose bias the softmax would cancel.
        self.to_views = nn.Linear(settings.projection_size, self.size, bias=False)
        nn.init.uniform_(self.to_views.weight, -(self.size**-0.5), self.size**-0.5)
        self.register_buffer("angles", panorama_angles(), persistent=False)

    def actions(self, seen: Observation) -> Tensor:
        """Return (C, size)."""
        repeats = (self.size - seen.image.shape[1]) // 4
        image, angles = seen.image.float() * self.scale, seen.angles
        if seen.gains is not None:
            gains = seen.gains[seen.agent]
            image, angles = image * gains[:, :-4], angles * gains[:, -4:]
        return torch.cat([image, angles.repeat(1, repeats)], dim=1)

    def panorama(self, seen: Observation, hidden: Tensor) -> Tensor:
        """Return (B, size)."""
        angles = self.angles[seen.column]
        scale: Tensor | float = self.scale
        if seen.gains is not None:
            scale, angles = scale * seen.gains[:, :-4], angles * seen.gains[:, None, -4:]
        query = self.to_views(self.query(hidden))
        return attend_tiled(
            seen.features, seen.row, angles, query, torch.ones_like(angles[..., 0]), scale
        )


class Policy(nn.Module):
    """``width`` is that of a view's features, and ``glove_width`` that of a word's vector."""

    def __init__(self, settings: PolicySettings, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self.words = WordVectors(settings, words, glove_width)
        self.eyes = Eyes(settings, width)
        self.drop = Dropout(settings.dropout)
        self.hidden_size = settings.hidden_size

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        """Read instructions (B, W + 1): BOS, words, EOS, PAD. Return them, and the first state."""
        raise NotImplementedError

    def decide(self, text: State, state: State, seen: Observation) -> Decision:
        raise NotImplementedError

    def advance(self, pending: State, action: Tensor) -> State:
        raise NotImplementedError
