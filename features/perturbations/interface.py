"""The three kinds of perturbation: of instructions, of views, and of the graph."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.episodes import BlockedEpisode, Episode, check_text, group_by_scan
from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError
from wayword.features.support.registry import Registry, source_digest
from wayword.features.text import is_english

Graphs = Callable[[str], NavGraph]
"""Gives a scan's graph."""


class UnfitError(WaywordError):
    """A perturbation cannot be made of this split."""


class View(NamedTuple):
    scan: str
    viewpoint: str
    number: int
    """From 0 to 35."""


@dataclass(frozen=True)
class BasePerturbation:
    """Each draw is seeded by its item, so it is the same in any part of a split."""

    kind: ClassVar[str]
    """Its name."""
    rank: ClassVar[int] = 100
    version: ClassVar[int] = 1
    """Raise it when the changes that it makes are others."""

    seed: int = 0

    def __post_init__(self) -> None:
        # It stands in signatures, and in the names of splits.
        if not re.fullmatch(r"[\w.-]+", getattr(self, "kind", "")):
            raise WaywordError(
                f"{type(self).__name__} needs a kind of letters, digits and hyphens."
            )

    @property
    def label(self) -> str:
        """All that decides its changes. A user's class is known by its source too."""
        digest = source_digest(type(self))
        version = f"{self.version}.{digest[:8]}" if digest else self.version
        return f"{self.kind},seed={self.seed},version={version}"

    def random(self, *item: object) -> Random:
        return Random(repr((self.kind, self.seed, *item)))

    def episodes(self, episodes: Sequence[Episode], graphs: Graphs) -> list[Episode]:
        """Return a split as a follower is given it."""
        return list(episodes)


class TextPerturbation(BasePerturbation):
    """Changes each instruction. A subclass gives :meth:`change`."""

    english: ClassVar[bool] = False
    """Whether it knows only English words."""

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        """Return an instruction's new text. ``others`` are of the scan's routes to other goals."""
        raise NotImplementedError

    def episodes(self, episodes: Sequence[Episode], graphs: Graphs) -> list[Episode]:
        if self.english and not is_english(t for e in episodes for t in e.instructions):
            raise UnfitError(f"{self.kind} changes English, and these instructions are not.")
        changed = {}
        for group in group_by_scan(episodes).values():
            said = sorted((text, e.path[-1]) for e in group for text in e.instructions)
            goals = {episode.path[-1] for episode in group}
            others = {goal: [text for text, end in said if end != goal] for goal in goals}
            for episode in group:
                path, where = episode.path_id, f"{self.kind}, path {episode.path_id}"
                changed[path] = tuple(
                    check_text(
                        self.change(t, others[episode.path[-1]], self.random(path, k)), where
                    )
                    for k, t in enumerate(episode.instructions)
                )
        return [replace(episode, instructions=changed[episode.path_id]) for episode in episodes]


class ViewPerturbation(BasePerturbation):
    """Changes what is seen. A subclass gives :meth:`show`, :meth:`features` or both."""

    def show(
        self, views: Sequence[View], others: Mapping[str, Sequence[View]], random: Random
    ) -> Sequence[View | None]:
        """Return what is shown in place of each of a scan's views. None is a blank.

        Features, captions, detections and pictures all follow it. ``others`` has the views of the
        split's other scans.
        """
        return views

    def features(self, values: NDArray[np.float32], random: Random) -> NDArray[Any]:
        """Return a scan's new features (viewpoints, views, width). Words cannot follow this."""
        return values

    @property
    def changes_features(self) -> bool:
        return type(self).features is not ViewPerturbation.features


class GraphPerturbation(BasePerturbation):
    """Blocks an edge, both ways, for one episode alone. A subclass gives :meth:`edges`."""

    def edges(self, episode: Episode, graph: NavGraph, random: Random) -> Iterable[tuple[str, str]]:
        """List edges by their viewpoints. The first that has a way round is blocked."""
        raise NotImplementedError

    def _block(self, episode: Episode, graph: NavGraph) -> Episode:
        for edge in self.edges(episode, graph, self.random(episode.path_id)):
            a, b = graph.walk(edge, f"{self.kind}, path {episode.path_id}")
            ways = {edge[0]: graph.way_round(a, b), edge[1]: graph.way_round(b, a)}
            if all(ways.values()):
                path = [episode.path[0]]
                for here, there in pairwise(episode.path):
                    detour = (graph.viewpoints[node] for node in ways.get(here, [])[1:])
                    path += detour if {here, there} == set(edge) else [there]
                changes: dict[str, Any] = {"path": tuple(path), "blocked": tuple(edge)}
                return BlockedEpisode(**vars(episode) | changes)
        return episode

    def episodes(self, episodes: Sequence[Episode], graphs: Graphs) -> list[Episode]:
        return [self._block(episode, graphs(episode.scan)) for episode in episodes]


PERTURBATIONS: Registry[BasePerturbation] = Registry(
    "perturbations", BasePerturbation, ["wayword.features.perturbations"]
)


def perturbation_named(
    name: str, seed: int = 0, folders: Sequence[Path] = (Path(),)
) -> BasePerturbation:
    """Return a perturbation by its name in any letter case, or import ``module:Class``."""
    spelled = {known.lower().replace("_", "-"): known for known in PERTURBATIONS.names}
    name = name.strip()
    return PERTURBATIONS.get(spelled.get(name.lower().replace("_", "-"), name), folders)(seed)
