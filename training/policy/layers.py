"""The layers through which a policy reads words and views."""

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, UNK
from wayword.training.layers.panorama import attend_tiled, panorama_angles
from wayword.training.policy.observation import Observation
from wayword.training.policy.settings import BasePolicySettings, PolicySettings


class WordVectors(nn.Module):
    """Frozen GloVe, and a learned vector for each word that has none."""

    glove: Tensor
    known: Tensor

    def __init__(self, settings: BasePolicySettings, words: int, width: int) -> None:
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
        learned = self.learned if self.learn_all else self.learned.masked_fill(self.known, 0)
        return nn.functional.embedding(tokens, self.project(self.glove + learned))


class ViewEncoder(nn.Module):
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
        """Return each candidate's view and angles, as (C, size)."""
        repeats = (self.size - seen.image.shape[1]) // 4
        return torch.cat([seen.image * self.scale, seen.angles.repeat(1, repeats)], dim=1)

    def panorama(self, seen: Observation, hidden: Tensor) -> Tensor:
        """Return what each hidden state (B, hidden_size) attends to around it, as (B, size)."""
        angles = self.angles.index_select(0, seen.column)
        scale: Tensor | float = self.scale
        if seen.perturbation:
            scale = scale * seen.perturbation.channels
            angles[..., 0] *= seen.perturbation.sign[:, None]  # the sine of the heading
        query = self.to_views(self.query(hidden))
        return attend_tiled(
            seen.features, seen.row, angles, query, torch.ones_like(angles[..., 0]), scale
        )
