"""The speaker's route encoder (KEFA section 3.2)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from wayword.features.geometry import COLUMNS, VIEWS, adjacent_views
from wayword.training.layers.basic import Dropout, Linear, RouteLstm
from wayword.training.layers.knowledge import FactTable, KnowledgeSummary
from wayword.training.layers.panorama import attend_tiled, panorama_angles
from wayword.training.speaker.alignment.grounding import Grounding, panorama_means
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.routes import RouteBatch


class RouteEncoder(nn.Module):
    """Eq. 5 is left out: it adds one entity vector to all 36 keys, and the softmax cancels it."""

    angles: Tensor
    gains: Tensor

    def __init__(self, settings: KefaSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        hidden, view_size = settings.hidden_size, width + settings.angle_size
        self.repeats, self.feature_scale = settings.angle_size // 4, settings.feature_scale
        self.action_lstm = RouteLstm(view_size, hidden)
        self.to_views = Linear(hidden, view_size, bias=False)
        self.query: nn.Module = nn.Identity()
        self.scale = 1.0
        if settings.panorama_attention == "scaled":
            self.query, self.scale = Linear(hidden, hidden, bias=False), 1 / math.sqrt(hidden)
            # This is the transpose of the key layer, so it starts as that layer would.
            nn.init.uniform_(self.to_views.weight, -(view_size**-0.5), view_size**-0.5)
        self.knowledge = None
        if settings.knowledge != "none":
            self.knowledge = KnowledgeSummary(
                settings.knowledge, glove_width, settings.knowledge_size
            )
        known = self.knowledge.size if self.knowledge else 0
        self.merge = Linear(view_size + hidden + known, hidden, bias=False)
        self.panorama_lstm = RouteLstm(hidden, hidden)
        self.grounding = None
        if settings.grounding:
            self.grounding = Grounding(
                view_size + width + known, settings.grounding_size, words, settings.dropout
            )
        self.drop, self.drop_features = Dropout(settings.dropout), Dropout(settings.feature_dropout)
        gains = np.ones((VIEWS, VIEWS))
        if settings.neighbour_mask:
            gains = np.where(adjacent_views(), 0.95, 0.05)
        self.register_buffer("gains", torch.tensor(gains, dtype=torch.float32), persistent=False)
        self.register_buffer("angles", panorama_angles(), persistent=False)

    def forward(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> Tensor:
        """Return the decoder's memory (B, T, hidden), followed by any grounding's channels.

        ``features`` is (N, 36, width).
        """
        ahead = features[routes.row, routes.action_view]
        image = self.drop_features(ahead) * routes.moving[:, None]
        bearing = routes.action_angles.repeat(1, self.repeats)
        actions = torch.cat([image.float() * self.feature_scale, bearing], dim=1)
        action_states = self.drop(self.action_lstm(actions, routes.order, routes.slot))  # Eq. 2

        query = self.to_views(self.query(action_states) * self.scale)
        angles, gains = self.angles[routes.column], self.gains[routes.action_view]
        if features.shape[1] == 1:  # a street frame, which looks straight ahead
            angles, gains = angles[:, COLUMNS, None], torch.ones_like(gains[:, :1])
        dropout = self.drop_features.p if self.training else 0
        parts = [
            attend_tiled(features, routes.row, angles, query, gains, self.feature_scale, dropout),
            action_states,
        ]
        if self.knowledge is not None:
            parts.append(self.knowledge(facts, routes.labels, routes.present))
        merged = self.drop(self.merge(torch.cat(parts, dim=1)).tanh())
        memory = self.drop(self.panorama_lstm(merged, routes.order, routes.slot))  # Eq. 6
        if self.grounding is not None:
            # Doubled, since a mean over views is much smaller than one of them.
            seen = torch.cat([ahead, 2 * panorama_means(features, routes.row)], dim=1)
            step = [self.drop_features(seen).float() * self.feature_scale, bearing, *parts[2:]]
            memory = torch.cat([memory, self.grounding(torch.cat(step, dim=1))], dim=1)
        return routes.padded(memory)
