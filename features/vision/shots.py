"""Which views of which pictures a model is to look at."""

from collections.abc import Mapping
from typing import NamedTuple

from wayword.features.geometry import VIEWS, Floats
from wayword.features.navgraph import NavGraph
from wayword.features.vision.images import Picture


class Shot(NamedTuple):
    viewpoint: str
    picture: Picture
    pose: Floats
    views: tuple[int, ...]


def action_views(graph: NavGraph) -> dict[str, set[int]]:
    """Return the views that a speaker can read: those a move leaves through, or arrives facing."""
    views: dict[str, set[int]] = {name: set() for name in graph.index}
    moves = graph.moves
    for source, target, view in zip(moves.source, moves.target, moves.view.tolist(), strict=True):
        views[graph.viewpoints[source]].add(view)
        views[graph.viewpoints[target]].add(view)
    return views


def plan_shots(graph: NavGraph, pictures: Mapping[str, Picture], every_view: bool) -> list[Shot]:
    """Return a shot of each viewpoint that has a view to look at, in order of id."""
    chosen = (
        {name: set(range(VIEWS)) for name in graph.index} if every_view else action_views(graph)
    )
    return [
        Shot(
            name,
            pictures[name],
            graph.poses[graph.index[name]],
            (0,) if pictures[name].kind == "frame" else tuple(sorted(views)),
        )
        for name, views in sorted(chosen.items())
        if views
    ]
