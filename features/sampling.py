"""New routes through navigation graphs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.streets.graph import StreetGraph
from wayword.features.support.errors import WaywordError

_PAIRS, _TRIES, _GOAL_METRES = 50_000, 20, 25


def _viewpoint_counts(graph: NavGraph, most: int) -> np.ndarray:
    """Return (V, V): the viewpoints on each shortest route, counted only up to ``most`` + 1."""
    hops = np.asarray(graph.next_hop)
    counts, at = np.ones(hops.shape, np.int16), hops
    for _ in range(min(most, len(hops))):
        counts += at >= 0
        at = np.where(at >= 0, hops[at, np.arange(len(hops))], -1)
    return counts


def _street_routes(
    graph: StreetGraph, count: int, steps: tuple[int, int], min_metres: float, seed: int
) -> Iterator[Episode]:
    """Draw pairs of nodes until enough are as far apart as asked.

    As in Map2seq, a route starts facing its way, and ends beside a place if the map has any.
    """
    random, found = np.random.default_rng(seed), set[tuple[int, int]]()
    goals = np.arange(len(graph.viewpoints))
    if graph.places:
        close = np.linalg.norm(graph.sight.offset, axis=2) <= _GOAL_METRES
        goals = goals[(graph.sight.landmark & close).any(axis=1)]
    for _ in range(_TRIES + count // 100 if len(goals) else 0):
        pairs = np.stack([random.choice(ends, _PAIRS) for ends in (len(graph.viewpoints), goals)])
        nodes = 1 + graph.distances[pairs[0], pairs[1]]
        start, goal = pairs[:, (max(steps[0], 2) <= nodes) & (nodes <= steps[1])]
        walked = [start]
        while ((here := walked[-1]) >= 0).any():
            walked.append(np.where(here >= 0, graph.next_hop[here, goal], -1))
        for row, last in zip(np.array(walked).T.tolist(), goal.tolist(), strict=True):
            route = row[: row.index(-1)]
            if (
                route[-1] == last
                and (route[0], last) not in found
                and graph.length(route) >= min_metres
            ):
                path = tuple(graph.viewpoints[node] for node in route)
                heading = float(graph.moves.heading[graph.link(route[0], route[1])])
                yield Episode(str(len(found)), graph.scan, path, heading, ())
                found.add((route[0], last))
                if len(found) == count:
                    return
    if not found:
        raise WaywordError(
            f"No street route has {steps[0]} to {steps[1]} viewpoints. Ask for fewer."
        )


def sample_routes(
    graphs: Sequence[NavGraph],
    count: int,
    steps: tuple[int, int],
    min_metres: float,
    seed: int,
    objects: Counter[tuple[str, str]] | None = None,
) -> Iterator[Episode]:
    """Draw different shortest routes with ``steps`` viewpoints, evenly, with random start headings.

    R2R's routes have 4 to 7 viewpoints and are at least 5 metres long. If there are fewer than
    ``count`` such routes, all of them are given.

    ``objects`` counts those at each scan and viewpoint. With it, a route's chance is in proportion
    to the count at its goal, and it may be drawn again.
    """
    if len(graphs) == 1 and isinstance(graphs[0], StreetGraph):
        yield from _street_routes(graphs[0], count, steps, min_metres, seed)
        return
    random = np.random.default_rng(seed)
    found = []
    for graph in graphs:
        counts = _viewpoint_counts(graph, steps[1])
        fits = (max(steps[0], 2) <= counts) & (counts <= steps[1]) & (graph.distances >= min_metres)
        found.append((graph, np.argwhere(fits)))
    first = np.cumsum([0, *(len(ends) for _, ends in found)])
    if not first[-1]:
        raise WaywordError(
            f"No shortest route has {steps[0]} to {steps[1]} viewpoints and is {min_metres:g} "
            "metres "
            "long. Lower --min-steps or --min-metres."
        )
    if objects is None:
        chosen = random.choice(first[-1], min(count, first[-1]), replace=False)
    else:
        goals = ((g.scan, g.viewpoints[goal]) for g, ends in found for goal in ends[:, 1].tolist())
        weights = np.array([objects[goal] for goal in goals])
        if not weights.any():
            raise WaywordError(
                "No route ends in sight of an object. Give objects.file for these scans, or set "
                "augmentation.towards_objects to false."
            )
        chosen = random.choice(first[-1], count, p=weights / weights.sum())
    for number, drawn in enumerate(chosen):
        which = int(np.searchsorted(first, drawn, "right")) - 1
        graph, ends = found[which]
        nodes = graph.shortest_path(*ends[drawn - first[which]].tolist())
        path = tuple(graph.viewpoints[node] for node in nodes)
        yield Episode(str(number), graph.scan, path, round(random.uniform(0, math.tau), 3), ())
