"""What the simulator reports of an agent. The attributes have the simulator's own names."""

import math
from typing import Any

from wayword.features.simulator.graphs import Node

STEP = math.pi / 6


class Options:
    """A simulator's settings, with the compiled module's defaults."""

    def __init__(self) -> None:
        self.graphs, self.images = "./connectivity", ""
        self.width, self.height, self.vfov = 320, 240, 0.8
        self.lowest, self.highest = -0.94, 0.94
        self.rendering, self.discrete, self.restricted = True, False, True
        self.batch = 1
        self.scalar = False
        """Whether it is used by the API of v0.1."""


class ViewPoint:
    """A viewpoint, with its bearing and distance from the camera in radians and metres."""

    __slots__ = ("ix", "node", "rel_distance", "rel_elevation", "rel_heading", "viewpointId")

    def __init__(self, node: Node, heading: float, elevation: float, distance: float) -> None:
        self.node, self.viewpointId, self.ix = node, node.name, node.ix
        self.rel_heading, self.rel_elevation, self.rel_distance = heading, elevation, distance

    x = property(lambda self: self.node.x)
    y = property(lambda self: self.node.y)
    z = property(lambda self: self.node.z)

    @property
    def point(self) -> list[float]:
        return [self.node.x, self.node.y, self.node.z]


def _off_centre(place: ViewPoint) -> float:
    return math.hypot(place.rel_heading, place.rel_elevation)


class SimState:
    """One agent. ``navigableLocations`` holds its own place, then the most central first."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.scanId, self.step, self.viewIndex = "", 0, 0
        self.heading = self.elevation = 0.0
        self.location: ViewPoint | None = None
        self.navigableLocations: list[ViewPoint] = []

    def snapshot(self) -> "SimState":
        copy = SimState.__new__(SimState)
        copy.__dict__.update(self.__dict__)
        return copy

    def place(self, here: ViewPoint, heading: float, elevation: float) -> None:
        """Stand at a viewpoint, turn the camera, and list the neighbours that it can move to."""
        options, heading = self._options, heading % math.tau
        if options.discrete:
            turns = heading / STEP
            column = (int(turns) + (turns % 1 >= 0.5)) % 12
            row = 1 + (elevation > STEP / 2) - (elevation < -STEP / 2)
            heading, elevation, self.viewIndex = column * STEP, (row - 1) * STEP, 12 * row + column
        else:
            elevation = max(min(elevation, options.highest), options.lowest)
        self.location, self.heading, self.elevation = here, heading, elevation
        least, seen = math.cos(options.vfov * options.width / options.height / 2), []
        for node, bearing, slope, distance, across in here.node.links:
            turn = math.remainder(bearing - heading, math.tau)
            if not options.restricted or (across and math.cos(turn) >= least):
                seen.append(ViewPoint(node, turn, slope - elevation, distance))
        seen.sort(key=_off_centre)
        self.navigableLocations = [here, *seen]

    def _blank(self, channels: int, dtype: str) -> Any:
        import numpy as np

        return np.zeros((self._options.height, self._options.width, channels), dtype)

    @property
    def rgb(self) -> Any:
        """(height, width, 3) in OpenCV's order, blue first. It is rendered when it is read."""
        if self._options.rendering and self.location:
            from wayword.features.simulator.rendering import render

            angles = self.heading, self.elevation
            return render(self._options, self.scanId, self.location.node, *angles)
        if self._options.scalar or self._options.rendering:
            raise TypeError("MatterSim: there is no image. Enable rendering, and begin an episode.")
        return self._blank(3, "uint8")

    @property
    def depth(self) -> Any:
        """Zeros, as in the compiled module when depth was not asked for. Asking for it raises."""
        return self._blank(1, "uint16")
