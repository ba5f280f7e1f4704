"""How the map policy turns instructions and candidates into vectors."""

import torch
from torch import Tensor, nn

from wayword.features.geometry import VIEWS
from wayword.features.support.errors import WaywordError
from wayword.features.text import PAD
from wayword.training.engine.shapes import Packing
from wayword.training.layers.attention import sinusoids
from wayword.training.layers.basic import Lstm, read_backwards
from wayword.training.layers.panorama import EgoViewEncoder, normalised
from wayword.training.layers.settings import TextEncoderSettings
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.map.topological_map import GEOMETRY, Candidates, mirrored
from wayword.training.policy.observation import Perturbation

_FREQUENCIES = 6
_HOPS = 24
_EPSILON = 1e-12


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
        back = read_backwards(self.back, words, mask)
        read = torch.cat([self.onward(words)[0], back], dim=2)
        length = (count / 30).log().expand_as(mask)[..., None]
        alone = self.word(torch.cat([words, sinusoids(place / count, _FREQUENCIES), length], dim=2))
        states: Tensor = self.norm(2 * read + alone)
        return states


class CandidateVectors(nn.Module):
    """A candidate is its geometry, the view that faces it, and the panorama turned towards it."""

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
        self.sight = EgoViewEncoder(width, settings.projection_size, size, settings.feature_scale)

    def forward(
        self,
        candidates: Candidates,
        packing: Packing,
        rows: Tensor,
        features: Tensor,
        perturbation: Perturbation | None,
    ) -> Tensor:
        """Return (C, size), for N agents' candidates (N, Q) as they are packed.

        ``rows`` (N, T) are the viewpoints of the visits that added them, in order, or else -1.
        """
        visits = Packing(rows >= 0, multiple=32)
        agent = packing.index // candidates.real.shape[1]
        visit = packing.take(candidates.visit - candidates.visit[:, :1]).clamp(0, rows.shape[1] - 1)
        of, view = agent * rows.shape[1] + visit, packing.take(candidates.view)
        sign, of_visits, of_candidates = torch.ones_like(agent), None, None
        if perturbation:
            sign = perturbation.sign[agent]
            of_visits = perturbation.channels.index_select(0, visits.index // rows.shape[1])
            of_candidates = perturbation.channels.index_select(0, agent)
        rows = rows.clamp(min=0)
        panoramas = visits.spread(self.sight.panoramas(features, visits.take(rows), of_visits))
        ahead = features.flatten(0, 1).index_select(0, VIEWS * rows.take(of) + view)
        sight = self.sight(
            normalised(ahead, of_candidates), panoramas.flatten(0, 1), of, view, sign
        )
        geometry = mirrored(packing.take(candidates.geometry), sign)
        kind = self.hops(packing.take(2 * candidates.hops.clamp(max=_HOPS - 1) + candidates.stop))
        vectors: Tensor = kind + self.geometry(geometry) + self.direct(geometry) + sight
        return vectors


class ObjectCount(nn.Module):
    """Tells a candidate how many objects were in sight at its visit. A goal must have one."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.cues = nn.Linear(3, size, bias=False)

    def forward(self, candidates: Candidates, packing: Packing, counts: Tensor | None) -> Tensor:
        """Return (C, size), given the counts (N, visits) at each of the agents' visits."""
        if counts is None:
            raise WaywordError(
                "This map has learned to stop where it sees objects, and the store holds none. "
                "Add [objects] to the recipe, or use a map that was trained without them."
            )
        count = packing.take(counts.gather(1, candidates.visit))
        stop = packing.take(candidates.stop)
        many = count.log1p() - 1
        vectors: Tensor = self.cues(torch.stack([many, many * stop, (count == 0) * stop], dim=1))
        return vectors


class StoredBert(nn.Module):
    """The BERT layers in a checkpoint of version 0.3 or earlier, which read the policy's words."""

    def __init__(self, settings: TextEncoderSettings, words: int, longest: int, size: int) -> None:
        super().__init__()
        width, heads = settings.width, settings.heads
        assert width and heads
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(longest, width)
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0, "gelu", _EPSILON, True)
            for _ in range(settings.layers)
        )
        self.project = nn.Linear(width, size, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (B, W) to (B, W, size)."""
        states = self.norm(self.words(tokens) + self.places.weight[: tokens.shape[1]])
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=tokens == PAD)
        vectors: Tensor = self.project(states)
        return vectors
