"""The simulator's two APIs: v0.2, on lists of agents, and v0.1, on one.

A simulator takes the first after ``initialize()`` and the second after ``init()``. Errors have the
compiled module's types, which programs catch. Unlike there, a failed call changes no state.
"""

import math
import operator
import os
import random
import time
from collections.abc import Sequence
from typing import Any

from wayword.features.simulator.graphs import Node, read_scan
from wayword.features.simulator.states import STEP, Options, SimState, ViewPoint

_NO_DEPTH = "Wayword's MatterSim renders no depth. That needs the compiled simulator."


def cbf(*_: Any) -> None:
    """Refuse to filter depth."""
    raise NotImplementedError(_NO_DEPTH)


def _angle(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError(f"MatterSim: an angle is a number, not {value!r}.")
    if not math.isfinite(angle := float(value)):
        raise ValueError(f"MatterSim: an angle cannot be {angle}.")
    return angle


class Simulator:
    """Agents in Matterport3D's navigation graphs. Angles are radians."""

    def __init__(self) -> None:
        self._options, self._random = Options(), random.Random(1)
        self._states: list[SimState] = []
        self._began = time.monotonic()
        self._ready = False

    def _set(self, **values: Any) -> None:
        # Once it is initialised, the compiled module ignores these too.
        if not self._ready:
            vars(self._options).update(values)

    def setNavGraphPath(self, path: str, /) -> None:
        self._set(graphs=os.fspath(path))

    def setDatasetPath(self, path: str, /) -> None:
        self._set(images=os.fspath(path))

    def setRenderingEnabled(self, value: bool, /) -> None:
        self._set(rendering=bool(value))

    def setDiscretizedViewingAngles(self, value: bool, /) -> None:
        self._set(discrete=bool(value))

    def setRestrictedNavigation(self, value: bool, /) -> None:
        """Choose whether an agent can move only to the neighbours in its field of view."""
        self._set(restricted=bool(value))

    def setBatchSize(self, size: int, /) -> None:
        self._set(batch=operator.index(size))

    def setDepthEnabled(self, value: bool, /) -> None:
        if value:
            raise NotImplementedError(_NO_DEPTH)

    def setPreloadingEnabled(self, value: bool, /) -> None:
        """Change nothing, since an image is loaded only when it is read."""

    def setCacheSize(self, size: int, /) -> None:
        """Change nothing: the last 64 panoramas are kept."""

    def setSeed(self, seed: int, /) -> None:
        self._random.seed(operator.index(seed))

    def setCameraResolution(self, width: int, height: int, /) -> None:
        self._options.width, self._options.height = operator.index(width), operator.index(height)

    def setCameraVFOV(self, vfov: float, /) -> None:
        self._options.vfov = _angle(vfov)

    def setElevationLimits(self, low: float, high: float, /) -> bool:
        """Limit a camera that turns freely, and say whether the limits were acceptable."""
        if accepted := -math.pi / 2 < low < 0 < high < math.pi / 2:
            self._options.lowest, self._options.highest = float(low), float(high)
        return bool(accepted)

    def _start(self, scalar: bool) -> None:
        options = self._options
        options.scalar, options.graphs = scalar, os.path.abspath(options.graphs)
        self._states = [SimState(options) for _ in range(1 if scalar else options.batch)]
        self._ready = True

    def initialize(self) -> None:
        self._start(scalar=False)

    def init(self) -> None:
        self._start(scalar=True)

    def close(self) -> None:
        self._ready = False

    def _each(self, values: Any) -> Sequence[Any]:
        """Return an argument's value for each agent."""
        if self._options.scalar:
            return (values,)
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise TypeError("MatterSim: give a list, or call init() for the API of v0.1.")
        if len(values) < len(self._states):
            raise IndexError(f"MatterSim: {len(values)} values for {len(self._states)} agents.")
        each: Sequence[Any] = values[: len(self._states)]
        return each

    def _scan(self, scan: str) -> dict[str, Node]:
        if not isinstance(scan, str):
            raise TypeError(f"MatterSim: a scan's id is text, not {scan!r}.")
        if (nodes := read_scan(self._options.graphs, scan)) is None:
            kind = ValueError if self._options.scalar else IndexError
            raise kind(f"MatterSim: {self._options.graphs} has no graph of scan {scan!r}.")
        return nodes

    def _anywhere(self, scan: str) -> Node:
        return self._random.choice([node for node in self._scan(scan).values() if node.included])

    def _node(self, scan: str, viewpoint: str) -> Node:
        if self._options.scalar and viewpoint == "":
            return self._anywhere(scan)
        if (node := self._scan(scan).get(viewpoint)) is None or not node.included:
            raise ValueError(f"MatterSim: scan {scan} has no included viewpoint {viewpoint!r}.")
        return node

    def newEpisode(self, scans: Any, viewpoints: Any, headings: Any, elevations: Any, /) -> None:
        """Put each agent at a viewpoint."""
        if not self._ready:
            self._start(scalar=isinstance(scans, str))
        angles = [[*map(_angle, self._each(values))] for values in (headings, elevations)]
        scans = self._each(scans)
        nodes = [*map(self._node, scans, self._each(viewpoints))]
        for state, scan, node, *facing in zip(self._states, scans, nodes, *angles, strict=True):
            state.scanId, state.step = str(scan), 0
            state.place(ViewPoint(node, 0.0, 0.0, 0.0), *facing)

    def newRandomEpisode(self, scans: Any, /) -> None:
        """Put each agent anywhere in its scan, looking level in any direction."""
        if not self._ready:
            self.initialize()
        names = [self._anywhere(scan).name for scan in self._each(scans)]
        headings = [self._random.uniform(0, math.tau) for _ in names]
        self.newEpisode(scans, names, headings, [0] * len(names))

    def makeAction(self, indices: Any, headings: Any, elevations: Any, /) -> None:
        """Move each agent to that entry of its ``navigableLocations``, and then turn its camera."""
        options, states = self._options, self._states
        if not self._ready:
            kind = ValueError if isinstance(indices, int) else RuntimeError
            raise kind("MatterSim: the simulator is not initialised. Begin an episode first.")
        indices = [*map(operator.index, self._each(indices))]
        if min(indices, default=0) < 0:
            raise (ValueError if options.scalar else TypeError)("MatterSim: an index is negative.")
        for state, index in zip(states, indices, strict=True):
            if index >= (count := len(state.navigableLocations)):
                raise ValueError(f"MatterSim: index {index}, and only {count} locations.")
        turns, tilts = [*map(_angle, self._each(headings))], [*map(_angle, self._each(elevations))]
        for state, index, turn, tilt in zip(states, indices, turns, tilts, strict=True):
            here = state.navigableLocations[index]
            if options.scalar:  # its earlier states are snapshots, which must stay as they were
                here = ViewPoint(here.node, 0.0, 0.0, 0.0)
            here.rel_heading = here.rel_elevation = here.rel_distance = 0.0
            if options.discrete:
                turn, tilt = turn and math.copysign(STEP, turn), tilt and math.copysign(STEP, tilt)
            state.step += 1
            state.place(here, state.heading + turn, state.elevation + tilt)

    def getState(self) -> Any:
        """Return the agents' states, which later calls change. v0.1 gets a copy of its one."""
        return self._states[0].snapshot() if self._options.scalar else list(self._states)

    def resetTimers(self) -> None:
        self._began = time.monotonic()

    def timingInfo(self) -> str:
        return f"Wall time: {1000 * (time.monotonic() - self._began):.1f} ms\n"
