"""A split's routes as a torch ``Dataset``."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from wayword.features.episodes import Episode
from wayword.features.geometry import STEP
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.training.data.world import load_world
from wayword.training.speaker.routes import walk_routes


class RouteItem(NamedTuple):
    """A route of T viewpoints. Its last step is the stop."""

    episode: Episode
    """The ids of its path, scan and viewpoints, and its instructions."""
    panoramas: Tensor
    """(T, 36, width), float32: the features of every view at each viewpoint."""
    heading: Tensor
    """(T,): the way that the agent faces at each viewpoint, in radians."""
    action_view: Tensor
    """(T,): the view that it leaves through. At the stop, the one that it arrived facing."""
    action_angles: Tensor
    """(T, 4): sine and cosine of the move's turn, then of its elevation. 0 at the stop."""


class RouteItems(NamedTuple):
    """B of :class:`RouteItem`, each tensor padded with zeros to (B, T, ...)."""

    episodes: list[Episode]
    panoramas: Tensor
    heading: Tensor
    action_view: Tensor
    action_angles: Tensor
    mask: Tensor
    """(B, T): true at real steps."""


class RouteDataset(Dataset[RouteItem]):
    """Holds the features of the split's scans once, and a ``DataLoader``'s workers share them."""

    def __init__(self, snapshot: Snapshot, split: str) -> None:
        self.episodes = load_split(snapshot, split)
        scans = (episode.scan for episode in self.episodes)
        world = load_world(snapshot, scans, torch.device("cpu"), torch.float16)
        self._features, self._steps = world.features, walk_routes(world, self.episodes, None)

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, index: int) -> RouteItem:
        steps, episode = self._steps, self.episodes[index]
        own = slice(steps.first[index], steps.first[index] + steps.length[index])
        return RouteItem(
            episode,
            self._features[steps.row[own]].float(),
            torch.tensor(STEP * steps.column[own], dtype=torch.float32),
            torch.tensor(steps.action_view[own]),
            torch.tensor(steps.action_angles[own]),
        )

    @staticmethod
    def collate(items: Sequence[RouteItem]) -> RouteItems:
        """Join items into a batch. Give this to a ``DataLoader`` as its ``collate_fn``."""
        episodes, *columns = map(list, zip(*items, strict=True))
        columns.append([torch.ones(len(item.heading), dtype=torch.bool) for item in items])
        return RouteItems(episodes, *(pad_sequence(column, batch_first=True) for column in columns))
