"""A drop-in replacement for the Matterport3D simulator's module. See docs/api.md.

It runs in other projects' environments, so it keeps to Python 3.6 and the standard library. Only
rendering imports Wayword.

A simulator takes the API of v0.2, on lists of agents, after ``initialize()``, and that of v0.1, on
one agent, after ``init()``. Errors have the compiled module's types, which programs catch. Unlike
there, a failed call changes no state.
"""

# Python 3.6 cannot evaluate `list[int]` unless it is quoted, and its zip has no `strict`.
# ruff: noqa: B905, UP033, UP037

import gzip
import json
import math
import os
import random
import time
import zlib
from array import array
from functools import lru_cache
from operator import attrgetter, index
from typing import Any, NamedTuple

__all__ = ["SimState", "Simulator", "ViewPoint", "cbf"]

_STEP = math.pi / 6
_NO_DEPTH = "Wayword's MatterSim renders no depth. That needs the compiled simulator."


class _Link(NamedTuple):
    """A neighbour as seen from a viewpoint, in the world's radians and in metres."""

    node: "_Node"
    heading: float
    elevation: float
    distance: float
    floor_distance: float


class _Node:
    """One viewpoint of a scan. Its position has the simulator's 32 bits."""

    def __init__(self, entry: "dict[str, Any]", ix: int, scan: "list[_Node]") -> None:
        self.name, self.ix, self.pose = str(entry["image_id"]), ix, entry["pose"]
        self.x, self.y, self.z = array("f", self.pose[3:12:4])
        self.included, self.unobstructed = entry["included"], entry["unobstructed"]
        self._scan = scan
        self._links: "list[_Link] | None" = None

    def _link(self, other: "_Node") -> _Link:
        dx, dy, dz = array("f", (other.x - self.x, other.y - self.y, other.z - self.z))
        across = math.hypot(dx, dy)
        heading, elevation = math.atan2(dx, dy), math.atan2(dz, across)
        return _Link(other, heading, elevation, math.hypot(across, dz), across)

    def links(self) -> "list[_Link]":
        if self._links is None:
            self._links = [
                self._link(other)
                for other, unobstructed in zip(self._scan, self.unobstructed)
                if unobstructed and other.included and other is not self
            ]
        return self._links


@lru_cache(maxsize=None)
def read_scan(folder: str, scan: str) -> "dict[str, _Node] | None":
    """Return a scan's viewpoints by id, or None if the folder has no such scan."""
    if not os.path.isdir(folder):
        raise ValueError(f"MatterSim: there is no folder {folder}. Name it with setNavGraphPath.")
    plain = os.path.join(folder, f"{scan}_connectivity.json")
    file = plain if os.path.isfile(plain) else f"{plain}.gz"
    if not os.path.isfile(file):
        return None
    nodes: "list[_Node]" = []
    try:
        with open(file, "rb") if file == plain else gzip.open(file) as stream:
            entries = json.load(stream)
        nodes.extend(_Node(entry, ix, nodes) for ix, entry in enumerate(entries))
        if any(len(node.unobstructed) != len(nodes) for node in nodes):
            raise ValueError("unobstructed must have a flag for each viewpoint")
    except (
        EOFError,
        LookupError,
        OSError,
        RecursionError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise ValueError(
            f"MatterSim: {file} is not a whole connectivity file ({error!r}). Fetch it again."
        ) from None
    return {node.name: node for node in nodes}


class _Options:
    """A simulator's settings, with the compiled module's defaults."""

    def __init__(self) -> None:
        self.graphs, self.images = "./connectivity", ""
        self.camera = 320, 240, 0.8
        """Width, height and vertical field of view."""
        self.lowest, self.highest = -0.94, 0.94
        self.rendering, self.discrete, self.restricted = True, False, True
        self.batch = 1
        self.scalar = False
        """Whether it is used by the API of v0.1."""

    def image_folder(self) -> str:
        """Return the folder of scans. The two versions of the API name different levels of it."""
        if not self.scalar:
            return self.images or "data/v1/scans"
        nested = os.path.join(self.images or "data", "v1", "scans")
        return nested if os.path.isdir(nested) or not self.images else self.images


def _read_only(name: str) -> Any:
    return property(attrgetter(name))


class ViewPoint:
    """A viewpoint, with its bearing and distance from the camera in radians and metres."""

    __slots__ = ("_distance", "_elevation", "_heading", "_node")

    def __init__(self, node: _Node, heading: float, elevation: float, distance: float) -> None:
        self._node = node
        self._heading, self._elevation, self._distance = heading, elevation, distance

    viewpointId = _read_only("_node.name")
    ix = _read_only("_node.ix")
    x = _read_only("_node.x")
    y = _read_only("_node.y")
    z = _read_only("_node.z")
    rel_heading = _read_only("_heading")
    rel_elevation = _read_only("_elevation")
    rel_distance = _read_only("_distance")

    @property
    def point(self) -> "list[float]":
        return [self._node.x, self._node.y, self._node.z]


def _off_centre(place: ViewPoint) -> float:
    return math.hypot(place._heading, place._elevation)


def _nearest_view(heading: float, elevation: float) -> "tuple[int, int]":
    """Return the row and column of the nearest of the 36 views. Halves of a column round up."""
    turns = heading / _STEP
    column = int(turns) + 1 if turns % 1 >= 0.5 else int(turns)
    if abs(elevation) <= _STEP / 2:
        return 1, column % 12
    return 2 if elevation > 0 else 0, column % 12


class SimState:
    """One agent. Only its simulator changes it."""

    def __init__(self, options: _Options) -> None:
        self._options, self._camera = options, options.camera
        self._scan, self._step, self._view = "", 0, 0
        self._heading = self._elevation = 0.0
        self._location: "ViewPoint | None" = None
        self._navigable: "list[ViewPoint]" = []

    scanId = _read_only("_scan")
    step = _read_only("_step")
    viewIndex = _read_only("_view")
    heading = _read_only("_heading")
    elevation = _read_only("_elevation")
    location = _read_only("_location")

    @property
    def navigableLocations(self) -> "list[ViewPoint]":
        """A new list of its own place, and then its neighbours with the most central first."""
        return self._navigable[:]

    def _copy(self) -> "SimState":
        copy = SimState.__new__(SimState)
        copy.__dict__.update(self.__dict__)
        return copy

    def _place(self, here: ViewPoint, heading: float, elevation: float) -> None:
        """Stand at a viewpoint, turn the camera, and list the neighbours that it can move to."""
        options = self._options
        heading %= math.tau
        if options.discrete:
            row, column = _nearest_view(heading, elevation)
            heading, elevation, self._view = column * _STEP, (row - 1) * _STEP, 12 * row + column
        else:
            elevation = max(min(elevation, options.highest), options.lowest)
        self._location, self._heading, self._elevation = here, heading, elevation
        width, height, vfov = self._camera = options.camera
        least = math.cos(vfov * width / height / 2)
        seen = []
        for node, bearing, slope, distance, floor_distance in here._node.links():
            turn = bearing - heading
            if turn < -math.pi:
                turn += math.tau
            if not options.restricted or (floor_distance and math.cos(turn) >= least):
                seen.append(ViewPoint(node, turn, slope - elevation, distance))
        seen.sort(key=_off_centre)
        self._navigable = [here, *seen]

    def _blank(self, channels: int, code: str) -> Any:
        width, height, _ = self._camera
        try:
            import numpy
        except ImportError:
            zeros: Any = memoryview(array(code, [0]) * (height * width * channels))
            return zeros.cast("B").cast(code, (height, width, channels))
        return numpy.zeros((height, width, channels), code)

    def _render(self, node: _Node) -> Any:
        folder = self._options.image_folder()
        if not os.path.isdir(folder):
            raise ValueError(
                f"MatterSim: there is no folder of images {folder}. Name it with setDatasetPath, "
                "or call setRenderingEnabled(False)."
            )
        try:
            from wayword.features.simulator.rendering import render
        except (ImportError, SyntaxError) as error:
            raise RuntimeError(
                "MatterSim: rendering needs Wayword, with its vision extra, installed in this "
                "Python. Nothing else does, so call setRenderingEnabled(False) to do without."
            ) from error
        angles = self._heading, self._elevation
        return render(folder, self._scan, node.name, node.pose, angles, self._camera)

    @property
    def rgb(self) -> Any:
        """What the camera sees in this state: (height, width, 3), in OpenCV's order, blue first."""
        if self._options.rendering and self._location:
            return self._render(self._location._node)
        if self._options.scalar or self._options.rendering:
            raise TypeError("MatterSim: there is no image. Enable rendering, and begin an episode.")
        return self._blank(3, "B")

    @property
    def depth(self) -> Any:
        """Zeros, as in the compiled module when depth was not asked for. Asking for it raises."""
        return self._blank(1, "H")


def cbf(*_: Any) -> None:
    """Refuse to filter depth."""
    raise NotImplementedError(_NO_DEPTH)


def _angle(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError(f"MatterSim: an angle is a number, not {value!r}.")
    angle = float(value)
    if not math.isfinite(angle):
        raise ValueError(f"MatterSim: an angle cannot be {angle}.")
    return angle


class Simulator:
    """Agents in Matterport3D's navigation graphs. Angles are radians."""

    def __init__(self) -> None:
        self._options, self._random = _Options(), random.Random(1)
        self._states: "list[SimState]" = []
        self._began = time.monotonic()
        self._ready = False

    def _set(self, **values: Any) -> None:
        # Once it is initialised, the compiled module ignores these too.
        if not self._ready:
            vars(self._options).update(values)

    def setNavGraphPath(self, path: str) -> None:
        self._set(graphs=os.fspath(path))

    def setDatasetPath(self, path: str) -> None:
        self._set(images=os.fspath(path))

    def setRenderingEnabled(self, value: bool) -> None:
        self._set(rendering=bool(value))

    def setDiscretizedViewingAngles(self, value: bool) -> None:
        self._set(discrete=bool(value))

    def setRestrictedNavigation(self, value: bool) -> None:
        """Choose whether an agent can move only to the neighbours in its field of view."""
        self._set(restricted=bool(value))

    def setBatchSize(self, size: int) -> None:
        self._set(batch=index(size))

    def setDepthEnabled(self, value: bool) -> None:
        if value:
            raise NotImplementedError(_NO_DEPTH)

    def setPreloadingEnabled(self, value: bool) -> None:
        """Change nothing, since an image is loaded only when it is read."""

    def setCacheSize(self, size: int) -> None:
        """Change nothing: the last 64 panoramas are kept."""

    def setSeed(self, seed: int) -> None:
        self._random.seed(index(seed))

    def setCameraResolution(self, width: int, height: int) -> None:
        self._options.camera = index(width), index(height), self._options.camera[2]

    def setCameraVFOV(self, vfov: float) -> None:
        width, height, _ = self._options.camera
        self._options.camera = width, height, _angle(vfov)

    def setElevationLimits(self, low: float, high: float) -> bool:
        """Limit a camera that turns freely, and say whether the limits were acceptable."""
        accepted = -math.pi / 2 < low < 0 < high < math.pi / 2
        if accepted:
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

    def _each(self, values: Any) -> Any:
        """Return an argument's value for each agent."""
        if self._options.scalar:
            return (values,)
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise TypeError("MatterSim: give a list, or call init() for the API of v0.1.")
        if len(values) < len(self._states):
            raise IndexError(f"MatterSim: {len(values)} values for {len(self._states)} agents.")
        return values[: len(self._states)]

    def _scan(self, scan: str) -> "dict[str, _Node]":
        if not isinstance(scan, str):
            raise TypeError(f"MatterSim: a scan's id is text, not {scan!r}.")
        nodes = read_scan(self._options.graphs, scan)
        if nodes is None:
            kind = ValueError if self._options.scalar else IndexError
            raise kind(f"MatterSim: {self._options.graphs} has no graph of scan {scan!r}.")
        return nodes

    def _anywhere(self, scan: str) -> _Node:
        return self._random.choice([node for node in self._scan(scan).values() if node.included])

    def _node(self, scan: str, viewpoint: str) -> _Node:
        if self._options.scalar and viewpoint == "":
            return self._anywhere(scan)
        node = self._scan(scan).get(viewpoint)
        if node is None or not node.included:
            raise ValueError(f"MatterSim: scan {scan} has no included viewpoint {viewpoint!r}.")
        return node

    def newEpisode(self, scans: Any, viewpoints: Any, headings: Any, elevations: Any) -> None:
        """Put each agent at a viewpoint."""
        if not self._ready:
            self._start(scalar=isinstance(scans, str))
        angles = [[*map(_angle, self._each(values))] for values in (headings, elevations)]
        scans = self._each(scans)
        nodes = [*map(self._node, scans, self._each(viewpoints))]
        for state, scan, node, *facing in zip(self._states, scans, nodes, *angles):
            state._scan, state._step = str(scan), 0
            state._place(ViewPoint(node, 0.0, 0.0, 0.0), *facing)

    def newRandomEpisode(self, scans: Any) -> None:
        """Put each agent anywhere in its scan, looking level in any direction."""
        if not self._ready:
            self.initialize()
        names = [self._anywhere(scan).name for scan in self._each(scans)]
        headings = [self._random.uniform(0, math.tau) for _ in names]
        self.newEpisode(scans, names, headings, [0] * len(names))

    def makeAction(self, indices: Any, headings: Any, elevations: Any) -> None:
        """Move each agent to that entry of its ``navigableLocations``, and then turn its camera."""
        options, states = self._options, self._states
        if not self._ready:
            kind = ValueError if isinstance(indices, int) else RuntimeError
            raise kind("MatterSim: the simulator is not initialised. Begin an episode first.")
        indices = [*map(index, self._each(indices))]
        if min(indices, default=0) < 0:
            raise (ValueError if options.scalar else TypeError)("MatterSim: an index is negative.")
        for state, chosen in zip(states, indices):
            count = len(state._navigable)
            if chosen >= count:
                raise ValueError(f"MatterSim: index {chosen}, and only {count} locations.")
        turns, tilts = [*map(_angle, self._each(headings))], [*map(_angle, self._each(elevations))]
        for state, chosen, turn, tilt in zip(states, indices, turns, tilts):
            here = state._navigable[chosen]
            if options.scalar:  # its earlier states are copies, which must stay as they were
                here = ViewPoint(here._node, 0.0, 0.0, 0.0)
            here._heading = here._elevation = here._distance = 0.0
            if options.discrete:
                turn = math.copysign(_STEP, turn) if turn else 0.0
                tilt = math.copysign(_STEP, tilt) if tilt else 0.0
            state._step += 1
            state._place(here, state._heading + turn, state._elevation + tilt)

    def getState(self) -> Any:
        """Return the agents' states, which later calls change. v0.1 gets a copy of its one."""
        return self._states[0]._copy() if self._options.scalar else list(self._states)

    def resetTimers(self) -> None:
        self._began = time.monotonic()

    def timingInfo(self) -> str:
        return f"Wall time: {1000 * (time.monotonic() - self._began):.1f} ms\n"
