"""Wayword's perturbations of views, and of the graph."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice, pairwise
from random import Random

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.perturbations.interface import (
    GraphPerturbation,
    UnfitError,
    View,
    ViewPerturbation,
)


class BlankViews(ViewPerturbation):
    """Nothing is seen but where each move leads."""

    kind, rank = "blank-views", 20

    def show(
        self, views: Sequence[View], others: Mapping[str, Sequence[View]], random: Random
    ) -> Sequence[View | None]:
        return [None] * len(views)


class OtherHouse(ViewPerturbation):
    """Each viewpoint shows a panorama of another of the split's scans."""

    kind, rank = "other-house", 21

    def show(
        self, views: Sequence[View], others: Mapping[str, Sequence[View]], random: Random
    ) -> Sequence[View | None]:
        if not others:
            raise UnfitError(f"{self.kind} needs a split with two scans or more.")
        return list(islice(cycle(others[random.choice(sorted(others))]), len(views)))


class NoisyViews(ViewPerturbation):
    """Half of the views each show a random view of their scan."""

    kind, rank = "noisy-views", 22

    def show(
        self, views: Sequence[View], others: Mapping[str, Sequence[View]], random: Random
    ) -> Sequence[View | None]:
        return [random.choice(views) if random.random() < 0.5 else view for view in views]


class BlockEdges(GraphPerturbation):
    """A random edge of the reference is blocked."""

    kind, rank = "block-edges", 30

    def edges(self, episode: Episode, graph: NavGraph, random: Random) -> Iterable[tuple[str, str]]:
        edges = [(a, b) for a, b in pairwise(episode.path) if a != b]
        return random.sample(edges, len(edges))
