"""R4R (Jain et al. 2019): R2R's paths, joined in pairs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from wayword.features.episodes import Episode, group_by_scan
from wayword.features.navgraph import GraphFolder, NavGraph
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given

JOIN_METRES = 3.0


class _Joiner:
    """One scan's paths. One may follow another if it starts within 3 m of that one's end."""

    def __init__(self, episodes: Sequence[Episode], graph: NavGraph) -> None:
        self._graph = graph
        self._paths = [graph.walk(episode.path, f"Path {episode.path_id}") for episode in episodes]
        ends, starts = [path[-1] for path in self._paths], [path[0] for path in self._paths]
        self.follows = graph.distances[np.ix_(ends, starts)] <= JOIN_METRES
        """(paths, paths): whether the second may follow the first."""

    def nodes(self, first: int, second: int) -> list[int]:
        before, after = self._paths[first], self._paths[second]
        return before[:-1] + self._graph.shortest_path(before[-1], after[0]) + after[1:]


def _joined_text(first: str, second: str) -> str:
    return f"{first.rstrip()} {second.lstrip()}"


def join_paths(
    episodes: Sequence[Episode], graphs: GraphFolder | Mapping[str, NavGraph]
) -> Iterator[dict[str, Any]]:
    """Join each ordered pair of paths where the second starts within 3 m of the first's end.

    The instructions are all pairings, joined by a space.
    """
    if all(len(episode.path) == 1 for episode in episodes):
        raise WaywordError(
            "These paths hold only their starts, as the test split's do, so there is nothing to "
            "join."
        )
    numbers = count()
    for scan, group in group_by_scan(episodes).items():
        graph = graphs[scan]
        joiner = _Joiner(group, graph)
        for a, b in np.argwhere(joiner.follows).tolist():
            first, second, nodes = group[a], group[b], joiner.nodes(a, b)
            yield {
                "path_id": next(numbers),
                "scan": scan,
                "path": [graph.viewpoints[node] for node in nodes],
                "heading": first.heading,
                "distance": graph.length(nodes),
                "instructions": [
                    _joined_text(x, y) for x in first.instructions for y in second.instructions
                ],
                "first_path_id": id_as_given(first.path_id),
                "second_path_id": id_as_given(second.path_id),
                "shortest_path": [
                    graph.viewpoints[node] for node in graph.shortest_path(nodes[0], nodes[-1])
                ],
                "shortest_path_distance": float(graph.distances[nodes[0], nodes[-1]]),
            }


def extend_some(
    episodes: Sequence[Episode], graphs: Mapping[str, NavGraph], share: float, seed: int
) -> Iterator[Episode]:
    """Yield each episode, and with the chance ``share`` join one that may follow to its end.

    The k-th instruction is joined to the k-th, as far as both have one. An episode that none may
    follow stays as it is.
    """
    random = np.random.default_rng(seed)
    for scan, group in group_by_scan(episodes).items():
        graph = graphs[scan]
        joiner = _Joiner(group, graph)
        for number, first in enumerate(group):
            followers = np.flatnonzero(joiner.follows[number])
            if random.random() >= share or not len(followers):
                yield first
                continue
            chosen = int(random.choice(followers))
            path = tuple(graph.viewpoints[node] for node in joiner.nodes(number, chosen))
            texts = map(_joined_text, first.instructions, group[chosen].instructions)
            yield replace(first, path=path, instructions=tuple(texts))
