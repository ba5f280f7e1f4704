"""What can be seen in a scan, for the pages and pictures that show it to people."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayword.features.geometry import Ints
from wayword.features.language.captions import caption_file, read_captions
from wayword.features.navgraph import NavGraph
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.places import LIGHT
from wayword.features.support.errors import WaywordError, listing

ViewTexts = dict[str, list[str]]
"""What each viewpoint's 36 views show."""


class PlaceMark(NamedTuple):
    """The middle of a place beside a street, in the graph's metres."""

    x: float
    y: float
    label: str
    """Its name, or else its kind. A traffic light has none."""


def place_marks(graph: NavGraph) -> list[PlaceMark] | None:
    """Return the places along a graph of streets, or None indoors."""
    if not isinstance(graph, StreetGraph):
        return None
    if (places := graph.places) is None:
        return []
    points = np.bincount(places.owner)
    x, y = ((np.bincount(places.owner, axis) / points).round(1) for axis in places.points.T)
    named = zip(places.names, places.kinds, strict=True)
    labels = ("" if kind == LIGHT else name or kind for name, kind in named)
    return list(map(PlaceMark, x.tolist(), y.tolist(), labels))


def drawn_edges(graph: NavGraph) -> Ints:
    """Return (E, 2): each pair of viewpoints that a move joins, once."""
    ends = np.stack([graph.moves.source, graph.moves.target], axis=1)
    return np.unique(np.sort(ends, axis=1), axis=0)


def captions_in(folder: Path, graph: NavGraph) -> ViewTexts:
    """Read a scan's captions from a folder of them, with no store."""
    texts: ViewTexts = {}
    for row in read_captions(caption_file(folder, graph.scan), graph.scan, graph.index):
        texts.setdefault(row["viewpoint"], []).append(" ".join(row["caption"].split()))
    return texts


def whole_id(graph: NavGraph, typed: str) -> str:
    """Return the id of a viewpoint, given that or a beginning that no other id has."""
    found = (
        [typed] if typed in graph.viewpoints else [v for v in graph.index if v.startswith(typed)]
    )
    if len(found) > 1:
        raise WaywordError(f"{typed!r} begins {listing(found, 3)}. Give more of the id.")
    return found[0] if found else typed
