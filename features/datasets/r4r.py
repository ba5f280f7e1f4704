"""R4R (Jain et al. 2019): R2R's paths, joined in pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.navgraph import GraphFolder
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given

JOIN_METRES = 3.0


def join_paths(episodes: Sequence[Episode], graphs: GraphFolder) -> Iterator[dict[str, Any]]:
    """Join each ordered pair of paths where the second starts within 3 m of the first's end.

    The instructions are all pairings, joined by a space.
    """
    if all(len(episode.path) == 1 for episode in episodes):
        raise WaywordError(
            "These paths hold only their starts, as the test split's do, so there is nothing to "
            "join."
        )
    by_scan: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        by_scan[episode.scan].append(episode)
    numbers = count()
    for scan, group in by_scan.items():
        graph = graphs[scan]
        paths = [graph.walk(episode.path, f"Path {episode.path_id}") for episode in group]
        gaps = graph.distances[np.ix_([path[-1] for path in paths], [path[0] for path in paths])]
        for a, b in np.argwhere(gaps <= JOIN_METRES).tolist():
            first, second = group[a], group[b]
            nodes = paths[a][:-1] + graph.shortest_path(paths[a][-1], paths[b][0]) + paths[b][1:]
            yield {
                "path_id": next(numbers),
                "scan": scan,
                "path": [graph.viewpoints[node] for node in nodes],
                "heading": first.heading,
                "distance": graph.length(nodes),
                "instructions": [
                    f"{x.rstrip()} {y.lstrip()}"
                    for x in first.instructions
                    for y in second.instructions
                ],
                "first_path_id": id_as_given(first.path_id),
                "second_path_id": id_as_given(second.path_id),
                "shortest_path": [
                    graph.viewpoints[node] for node in graph.shortest_path(nodes[0], nodes[-1])
                ],
                "shortest_path_distance": float(graph.distances[nodes[0], nodes[-1]]),
            }
