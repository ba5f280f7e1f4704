"""A route as people describe it: its intersections, its stop, and the places beside those."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wayword.features.geometry import Floats, Ints, wrap
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.places import NEAR_METRES
from wayword.features.streets.sight import Sight, in_frame

TURN = math.radians(45)
CORNER_METRES = 35
"""A place within this of an intersection is at one of its corners."""
_ONE_INTERSECTION = 2
"""Junctions within this many links of each other are one intersection."""


class Intersection(NamedTuple):
    first: int
    """The route's step at which it is entered."""
    last: int
    turn: float
    """Radians, positive to the right."""
    light: bool
    ways: tuple[bool, bool, bool]
    """Whether a street leaves it to the left, ahead and to the right."""


class Outline(NamedTuple):
    """An offset is metres to the right and ahead, as the walker faces. P places are passed."""

    steps: int
    intersections: list[Intersection]
    ahead: int
    """The links from the stop to the next junction."""
    light_ahead: bool
    place: Ints
    """(P,): in the order in which they are passed. Traffic lights are left out."""
    step: Ints
    """(P,): the step that is nearest to each."""
    beside: Floats
    """(P, 2): the offset from there."""
    corner: Floats
    """(intersections + 1, P, 2): from each intersection and from the stop. NaN if not near."""


def outline(
    graph: StreetGraph, route: Sequence[int], heading: float, sight: Sight | None = None
) -> Outline:
    """Outline a route of nodes. ``sight`` stands in for the graph's own."""
    nodes, moves, sight = np.array(route), graph.moves, sight or graph.sight
    links = moves.heading[graph.link(nodes[:-1], nodes[1:])]
    arriving = np.append(links[:1] if len(links) else heading, links)
    # A single link within an intersection may point anywhere, so two are averaged.
    along = np.exp(1j * np.append(arriving, [arriving[-1]] * 2))
    facing = np.angle(along[:-2] + np.append(along[0], along[:-3]))
    leaving = np.angle(along[1:-1] + along[2:])
    exits = graph.exits[nodes]
    marked = ((exits >= 0).sum(axis=1) > 2) | (abs(np.angle(along[1:-1] / along[:-2])) > TURN)
    groups: list[list[int]] = []
    for step in np.flatnonzero(marked).tolist():
        if groups and step - groups[-1][1] <= _ONE_INTERSECTION:
            groups[-1][1] = step
        else:
            groups.append([step, step])
    found = []
    for first, last in groups:
        own = exits[first : last + 1]
        turns = wrap(moves.heading[own[own >= 0]] - facing[first])
        sides = set(np.round(turns / (2 * TURN)).tolist())
        light = bool(sight.light[nodes[first : last + 1]].any())
        turn = float(wrap(leaving[last] - facing[first]))
        found.append(Intersection(first, last, turn, light, (-1 in sides, 0 in sides, 1 in sides)))

    metres = np.hypot(*np.moveaxis(sight.offset[nodes], 2, 0))
    steps, slots = np.nonzero(sight.landmark[nodes] & (metres <= NEAR_METRES))
    places = sight.place[nodes[steps], slots]
    offsets = in_frame(sight.offset[nodes[steps], slots], facing[steps])
    order = np.argsort(metres[steps, slots], kind="stable")
    nearest = np.sort(order[np.unique(places[order], return_index=True)[1]])
    anchors = np.array([*(each.first for each in found), len(nodes) - 1])
    corner = np.full((len(anchors), len(nearest), 2), np.nan)
    anchor, seen = np.nonzero(anchors[:, None] == steps)
    corner[anchor, np.nonzero(places[seen, None] == places[nearest])[1]] = offsets[seen]

    onward = exits[
        -1, np.where(exits[-1] >= 0, np.cos(moves.heading[exits[-1]] - facing[-1]), -2).argmax()
    ]
    end, ahead = graph.junction_ahead[onward]
    return Outline(
        len(nodes), found, int(ahead), bool(sight.light[end]),
        places[nearest], steps[nearest], offsets[nearest], corner,
    )  # fmt: skip
