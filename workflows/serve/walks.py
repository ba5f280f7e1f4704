"""Scoring people's walks as any follower's routes are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.streets.graph import StreetGraph
from wayword.scoring import Result, Scorer


def score_walks(
    walks: Sequence[tuple[Episode, Sequence[str]]], graphs: Mapping[str, NavGraph]
) -> Result:
    """Score trails, in their order. Each comes with its route and the instruction that it followed.

    The rules are R2R's indoors, and on streets those that Map2seq and Touchdown share.
    """
    routes: dict[str, Episode] = {}
    trails = {}
    for route, trail in walks:
        earlier = routes[route.path_id].instructions if route.path_id in routes else ()
        routes[route.path_id] = replace(route, instructions=(*earlier, *route.instructions))
        trails[f"{route.path_id}_{len(earlier)}"] = list(trail)
    outdoors = any(isinstance(graph, StreetGraph) for graph in graphs.values())
    benchmark = "Map2seq" if outdoors else "R2R"
    return Scorer(list(routes.values()), graphs=graphs, benchmark=benchmark)(trails)
