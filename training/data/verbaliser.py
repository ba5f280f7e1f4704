"""The route verbaliser: views, moves and whole routes in words, for language models."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wayword.features.episodes import Episode, parse_episode
from wayword.features.geometry import COLUMNS, VIEWS, snap, wrap
from wayword.features.navgraph import NavGraph
from wayword.features.store.detections import labels_by_view
from wayword.features.store.perturbed import as_shown
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, read_table
from wayword.features.support.errors import WaywordError

SIDES = {"Ahead": 0, "To the right": 3, "Behind": 6, "To the left": 9}
"""How many columns of views each lies from an agent's heading."""
_STAIRS = 0.4
"""Metres of rise or fall past which a move is said to go up or down."""
_SECTORS = (15, 45, 110, 155)
"""The degrees at which one word for a direction gives way to the next."""
_SIDES_AT_STOP = {"Ahead": 0, "To the left": -3, "To the right": 3}
"""How many columns each lies from the agent's heading."""


def _text_by_view(snapshot: Snapshot, scan: str) -> dict[tuple[str, int], str]:
    panoramas = view_texts(snapshot, scan).items()
    return {(name, view): text for name, texts in panoramas for view, text in enumerate(texts)}


def view_texts(snapshot: Snapshot, scan: str) -> dict[str, list[str]]:
    """Say what each viewpoint's 36 views show: by their captions, or else by their objects."""
    texts: dict[str, list[str]] = {}
    if snapshot.shown:
        seen = as_shown(snapshot, scan, _text_by_view)
        for _, viewpoint, view in snapshot.shown(scan):
            texts.setdefault(viewpoint, []).append(seen.get((viewpoint, view), "nothing"))
        return texts
    if "captions" in snapshot.tables or "detections" not in snapshot.tables:
        table = read_table(snapshot.open("captions", scan), "captions", ["viewpoint", "caption"])
        for viewpoint, caption in zip(*table.to_pydict().values(), strict=True):
            texts.setdefault(viewpoint, []).append(" ".join(caption.split()))
        return texts
    labels = labels_by_view(snapshot, scan, 0.5)
    for viewpoint in load_graph(snapshot.open("graphs", scan), scan).index:
        objects = (labels.get((viewpoint, view), ()) for view in range(VIEWS))
        texts[viewpoint] = [", ".join(names) or "no known object" for names in objects]
    return texts


def any_view_texts(snapshot: Snapshot, scan: str) -> dict[str, list[str]]:
    """Return :func:`view_texts`, or none if the store has no words for its views."""
    return view_texts(snapshot, scan) if snapshot.tables.keys() & {"captions", "detections"} else {}


def move_text(turn: float, elevation: float, metres: float) -> str:
    """Word a move, such as "Turn left 120 degrees and walk 1.4 m". Angles are radians."""
    degrees, rise = round(math.degrees(turn)), metres * math.sin(elevation)
    text = f"Walk ahead {metres:.1f} m"
    if abs(degrees) > 15:
        side = "right" if degrees > 0 else "left"
        text = f"Turn {side} {abs(degrees)} degrees and walk {metres:.1f} m"
    if abs(rise) > _STAIRS:
        text += " up" if rise > 0 else " down"
    return text


def direction_text(turn: float, elevation: float, metres: float) -> str:
    """Word a move as instructions do, such as "ahead", "left sharply" or "up right"."""
    side, rise = "right" if turn > 0 else "left", metres * math.sin(elevation)
    sectors = "ahead", f"ahead {side}", side, f"{side} sharply", "back"
    text = sectors[bisect(_SECTORS, abs(math.degrees(turn)))]
    return text if abs(rise) <= _STAIRS else f"{'up' if rise > 0 else 'down'} {text}"


class WordedStep(NamedTuple):
    """What is done at one viewpoint of a route. The last step is the stop."""

    move: str
    heading: float
    """In which the step leaves, or for the stop in which it arrived."""
    view: int
    """The view that faces that way."""
    sight: str | None
    """What that view shows, if there are words for it."""


def worded_steps(
    graph: NavGraph, nodes: Sequence[int], heading: float, texts: Mapping[str, Sequence[str]]
) -> list[WordedStep]:
    """Word a path of positions in a graph. ``texts`` are the :func:`view_texts` of its scan."""
    here, there = np.array(nodes[:-1], int), np.array(nodes[1:], int)
    headings, elevations = graph.bearings(here, there)
    metres = np.linalg.norm(graph.positions[there] - graph.positions[here], axis=1)
    turns = wrap(np.diff(headings, prepend=heading))
    moves = [*map(move_text, turns.tolist(), elevations.tolist(), metres.tolist()), "Stop"]
    facing = np.append(headings, headings[-1] if len(headings) else heading)
    views = snap(facing, np.append(elevations, 0)).tolist()
    seen = (texts.get(graph.viewpoints[node]) for node in nodes)
    sights = (
        own[view].rstrip(" .") if own else None for own, view in zip(seen, views, strict=True)
    )
    return list(map(WordedStep, moves, facing.tolist(), views, sights))


class RouteVerbaliser:
    """Puts the routes of a snapshot into words. It reads each scan once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._view_texts = cache(partial(view_texts, snapshot))
        self._graph = cache(lambda scan: load_graph(snapshot.open("graphs", scan), scan))
        # A street frame is its viewpoint's only view, whichever way the agent faces.
        self._one_view = "views" in snapshot.tables and snapshot.feature_kind()["views"] == 1

    def _view_text(self, scan: str, viewpoint: str, view: int) -> str:
        if not (texts := self._view_texts(scan).get(viewpoint)):
            raise WaywordError(f"The store has no captions of {scan}/{viewpoint}.")
        return texts[0 if self._one_view else view].rstrip(" .")

    def __call__(self, episode: Episode) -> str:
        """Return a numbered line for each move, and a last one for what is seen at the stop."""
        scan, path = episode.scan, episode.path
        nodes = self._graph(scan).walk(path, f"Path {episode.path_id}")
        *moves, stop = worded_steps(self._graph(scan), nodes, episode.heading, {})
        lines = [
            f"{n + 1}. {step.move}, towards: {self._view_text(scan, path[n], step.view)}."
            for n, step in enumerate(moves)
        ]
        column = stop.view % COLUMNS
        sides = {"Ahead": 0} if self._one_view else _SIDES_AT_STOP
        around = (
            f"{side}: {self._view_text(scan, path[-1], COLUMNS + (column + offset) % COLUMNS)}."
            for side, offset in sides.items()
        )
        return "\n".join([*lines, f"{len(lines) + 1}. Stop. {' '.join(around)}"])


_verbalisers: WeakKeyDictionary[StoreReader, RouteVerbaliser] = WeakKeyDictionary()


def route_text(store: StoreReader, scan: str, path: Sequence[str], heading: float = 0.0) -> str:
    """Return a path of viewpoint ids in words, as a speaker that reads text is given it.

    Each move has a line with its turn, its length and what lies that way, and the last line says
    what is seen at the stop. Views are worded by their captions, or else by their objects.
    ``heading`` is the way that the agent first faces, in radians.
    """
    viewpoints = path if isinstance(path, str) else list(path)
    record = {"path_id": "given", "scan": scan, "path": viewpoints, "heading": heading}
    episode = parse_episode(record | {"instructions": []}, "The route")
    store.graph(episode.scan).walk(episode.path, "The route")
    if store not in _verbalisers:
        _verbalisers[store] = RouteVerbaliser(store.snapshot)
    return _verbalisers[store](episode)
