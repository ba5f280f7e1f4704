"""New routes through navigation graphs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.errors import WaywordError
from wayword.features.navgraph import NavGraph


def _shortest_routes(graph: NavGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return (V, V): each shortest route's viewpoint before the goal, and its viewpoint count."""
    before = graph.shortest_paths[1]
    starts = np.arange(len(before))[:, None]
    counts, at = np.ones(before.shape, np.int16), before
    while (going := at >= 0).any():
        counts += going
        at = np.where(going, before[starts, at.clip(min=0)], -1)
    return before, counts


def sample_routes(
    graphs: Sequence[NavGraph], count: int, steps: tuple[int, int], min_metres: float, seed: int
) -> Iterator[Episode]:
    """Draw different shortest routes with ``steps`` viewpoints, evenly, with random start headings.

    R2R's routes have 4 to 7 viewpoints and are at least 5 metres long. If there are fewer than
    ``count`` such routes, all of them are given.
    """
    random = np.random.default_rng(seed)
    found = []
    for graph in graphs:
        before, counts = _shortest_routes(graph)
        fits = (max(steps[0], 2) <= counts) & (counts <= steps[1]) & (graph.distances >= min_metres)
        found.append((graph, before, np.argwhere(fits)))
    first = np.cumsum([0, *(len(ends) for _, _, ends in found)])
    if not first[-1]:
        raise WaywordError(
            f"No shortest route has {steps[0]} to {steps[1]} viewpoints and is {min_metres:g} "
            "metres "
            "long. Lower --min-steps or --min-metres."
        )
    for number, drawn in enumerate(random.choice(first[-1], min(count, first[-1]), replace=False)):
        which = int(np.searchsorted(first, drawn, "right")) - 1
        graph, before, ends = found[which]
        start, goal = ends[drawn - first[which]]
        nodes = [goal]
        while nodes[-1] != start:
            nodes.append(before[start, nodes[-1]])
        path = tuple(graph.viewpoints[node] for node in reversed(nodes))
        yield Episode(str(number), graph.scan, path, round(random.uniform(0, math.tau), 3), ())
