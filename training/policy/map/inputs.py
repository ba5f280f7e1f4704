"""How the map policy turns instructions and options into vectors."""

import torch
from torch import Tensor, nn

from wayword.training.layers.basic import Lstm
from wayword.training.layers.sight import Sight, normalised
from wayword.training.layers.transformer import sinusoids
from wayword.training.policy.map import MapSettings
from wayword.training.policy.map.chart import GEOMETRY, Options, mirrored

_FREQUENCIES = 6
_HOPS = 24


class Reader(nn.Module):
    """Reads words in both directions, and tells each how far along the instruction it is."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.onward, self.back = (Lstm(width, size // 2, batch_first=True) for _ in range(2))
        self.word = nn.Linear(width + 2 * _FREQUENCIES + 1, size)
        self.norm = nn.LayerNorm(size)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        """Map (B, W, width) to (B, W, size). ``mask`` (B, W) is true at real words."""
        place, count = torch.arange(mask.shape[1], device=mask.device), mask.sum(1, keepdim=True)
        reverse = torch.where(mask, count - 1 - place, place)[..., None]
        back, _ = self.back(words.gather(1, reverse.expand_as(words)))
        read = torch.cat([self.onward(words)[0], back.gather(1, reverse.expand_as(back))], dim=2)
        length = (count / 30).log().expand_as(mask)[..., None]
        alone = self.word(torch.cat([words, sinusoids(place / count, _FREQUENCIES), length], dim=2))
        states: Tensor = self.norm(2 * read + alone)
        return states


class OptionVectors(nn.Module):
    """An option is its geometry, the view that faces it, and the panorama as turned towards it."""

    def __init__(self, settings: MapSettings, width: int) -> None:
        super().__init__()
        size = settings.hidden_size
        self.geometry = nn.Sequential(
            nn.Linear(GEOMETRY, settings.angle_size),
            nn.GELU(),
            nn.Linear(settings.angle_size, size),
        )
        self.direct = nn.Linear(GEOMETRY, size, bias=False)
        self.hops = nn.Embedding(2 * _HOPS, size)
        nn.init.normal_(self.hops.weight, std=0.3)
        self.sight = Sight(width, settings.projection_size, size, settings.feature_scale)

    def forward(
        self, options: Options, features: Tensor, rows: Tensor, of: Tensor, gains: Tensor | None
    ) -> Tensor:
        """Return (C, size) for C options. ``of`` (C,) says at which of ``rows`` each was seen.

        ``features`` and ``gains`` (R, D + 4) are as in an observation.
        """
        sign, channels = torch.ones_like(options.length), None
        if gains is not None:
            sign, channels = gains[of, -4], gains[:, :-4]
        panoramas = self.sight.panoramas(features, rows, channels)
        ahead = normalised(
            features[rows[of], options.view], None if channels is None else channels[of]
        )
        geometry = mirrored(options.geometry, sign)
        kind = self.hops(2 * options.hops.clamp(max=_HOPS - 1) + options.stop)
        sight = self.sight(ahead, panoramas, of, options.view, sign)
        vectors: Tensor = kind + self.geometry(geometry) + self.direct(geometry) + sight
        return vectors
