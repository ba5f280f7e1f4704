"""The transformer speaker's route encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.training.layers.basic import Dropout, Linear
from wayword.training.layers.knowledge import FactTable, KnowledgeSummary
from wayword.training.layers.sight import Sight, normalised
from wayword.training.layers.transformer import Block, attention_mask, sinusoids
from wayword.training.speaker.alignment.grounding import Grounding
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.transformer.settings import TransformerSettings

_MOVE, _PLACE, _FREQUENCIES = 10, 6, 4


def geometry(routes: RouteBatch, sign: Tensor) -> Tensor:
    """Return (B, T, ...): each step's move, those before and after it, and its place on the route.

    ``sign`` (B,) is -1 for a route in a mirror.
    """
    real = routes.mask.float()
    sine, cosine, rise, _ = routes.padded(routes.action_angles).unbind(dim=2)
    metres, moving = routes.padded(routes.action_metres) * real, routes.padded(routes.moving) * real
    turn, climb = torch.atan2(sine * sign[:, None], cosine) * moving, metres * rise
    angles = [f(k * turn) for k in (1, 2, 3) for f in (torch.sin, torch.cos)]
    move = torch.stack([*angles, metres / 2, 2 * climb, (8 * climb).tanh(), real], dim=2)
    beside = F.pad(move * moving[..., None], (0, 0, 1, 1))
    count, number, swung = real.sum(dim=1, keepdim=True), real.cumsum(dim=1), turn.cumsum(dim=1)
    gone, whole = metres.cumsum(dim=1), metres.sum(dim=1, keepdim=True)
    place = [
        swung.sin(),
        swung.cos(),
        gone / 8,
        (whole - gone) / 8,
        climb.cumsum(1),
        count / 6 * real,
    ]
    moves = beside[:, :-2], beside[:, 1:-1], beside[:, 2:]
    return torch.cat(
        [*moves, torch.stack(place, dim=2), sinusoids(number / count, _FREQUENCIES)], dim=2
    )


class StepEncoder(nn.Module):
    """Each step is a token: its geometry, what it sees, and the facts about its objects."""

    def __init__(
        self, settings: TransformerSettings, words: int, width: int, glove_width: int
    ) -> None:
        super().__init__()
        size, self.feature_dropout = settings.hidden_size, settings.feature_dropout
        self.geometry = Linear(3 * _MOVE + _PLACE + 2 * _FREQUENCIES, size)
        self.sight = Sight(width, settings.projection_size, size, settings.feature_scale)
        self.knowledge = None
        if settings.knowledge != "none":
            self.knowledge = KnowledgeSummary(
                settings.knowledge, glove_width, settings.knowledge_size
            )
            self.known = Linear(settings.knowledge_size, size, bias=False)
        self.blocks = nn.ModuleList(
            Block(size, settings.heads, settings.dropout) for _ in range(settings.encoder_layers)
        )
        self.norm, self.drop = nn.LayerNorm(size), Dropout(settings.dropout)
        self.grounding = None
        if settings.grounding:
            self.grounding = Grounding(
                size + _MOVE, settings.grounding_size, words, settings.dropout
            )

    def forward(
        self,
        routes: RouteBatch,
        features: Tensor,
        facts: FactTable | None,
        sign: Tensor | None = None,
    ) -> Tensor:
        """Return the memory (B, T, size), followed by any grounding's channels."""
        count, device = len(routes.mask), features.device
        sign = torch.ones(count, device=device) if sign is None else sign
        route = routes.slot[0] % count
        gains = None
        if self.training and self.feature_dropout:
            gains = torch.ones((count, features.shape[2]), device=device)
            gains = F.dropout(gains, self.feature_dropout)[route]
        ahead = normalised(features[routes.row, routes.action_view], gains)
        if self.training:
            rows, which = routes.row, torch.arange(len(ahead), device=device)
        else:  # Without dropout, a viewpoint looks the same to all the routes that pass it.
            rows, which = routes.row.unique(return_inverse=True)
        panoramas = self.sight.panoramas(features, rows, gains)
        seen = self.sight(ahead, panoramas, which, routes.action_view, sign[route])
        if self.knowledge is not None:
            seen = seen + self.known(self.knowledge(facts, routes.labels, routes.present))
        seen, moves = routes.padded(seen), geometry(routes, sign)
        states = self.drop(seen + self.geometry(moves))
        bias = attention_mask(routes.mask)[:, None, None]
        for block in self.blocks:
            states = block(states, bias)
        memory: Tensor = self.drop(self.norm(states))
        if self.grounding is None:
            return memory
        alone = self.grounding(torch.cat([seen, moves[..., _MOVE : 2 * _MOVE]], dim=2))
        return torch.cat([memory, alone], dim=2)
