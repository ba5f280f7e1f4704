"""UrbanWalk (Huang et al. 2022) as routes.

The dataset has street frames, each with a caption for each of several goals, and no routes.
KEFA sampled routes of 5 to 7 frames and did not publish them, so these are not the paper's.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path, PurePosixPath
from statistics import median
from typing import NamedTuple

import numpy as np

from wayword.features.episodes import Episode, check_text
from wayword.features.navgraph import NavGraph, level_pose
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.records import as_id, fields, read_json

FRAMES = (5, 7)
# Routes are grouped into scans, the unit in which features are built and reused.
_ROUTES_IN_SCAN = 50


class Frame(NamedTuple):
    """A frame with one of its goals."""

    id: str
    file: PurePosixPath
    goal: tuple[float, float]
    caption: str

    @property
    def goal_features(self) -> tuple[float, float, float]:
        """The goal's direction and log distance. The picture alone does not say where to go."""
        distance = math.hypot(*self.goal)
        return self.goal[0] / (distance or 1), self.goal[1] / (distance or 1), math.log1p(distance)


@dataclass(frozen=True)
class Street:
    """A scan of routes that share no frame."""

    scan: str
    routes: Sequence[Sequence[Frame]]

    @property
    def frames(self) -> dict[str, Frame]:
        return {frame.id: frame for route in self.routes for frame in route}

    def graph(self) -> NavGraph:
        """Chain each route's frames. Positions are unknown, so they lie a metre apart in line."""
        places = [(x, y, 0) for x, route in enumerate(self.routes) for y in range(len(route))]
        adjacent = np.diag([y > 0 for _, y, _ in places[1:]], k=1)
        poses = np.stack([level_pose(place, 0) for place in places])
        return NavGraph(self.scan, tuple(self.frames), poses, np.ones(len(places), bool), adjacent)

    def episodes(self) -> Iterator[Episode]:
        """A route's instruction is its frames' captions, each made a sentence."""
        for route in self.routes:
            text = " ".join(" ".join(frame.caption.split()).rstrip(" .") + " ." for frame in route)
            yield Episode(route[0].id, self.scan, tuple(frame.id for frame in route), 0.0, (text,))


def read_frames(path: Path) -> list[Frame]:
    """Read ``images`` and ``annotations``: a frame for each caption."""
    content = fields(read_json(path), path)
    if not all(
        isinstance(content.get(key), list) and content[key] for key in ("images", "annotations")
    ):
        raise WaywordError(
            f"{path}: expected lists named images and annotations, and found {listing(content)}."
        )
    images = {}
    for number, raw in enumerate(content["images"], 1):
        where = f"{path}, image {number}"
        image = fields(raw, where)
        try:
            x, y = map(float, image["goal"])
            file = PurePosixPath(image["file_name"].replace("\\", "/"))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise WaywordError(
                f"{where} needs file_name, and goal as two numbers: {excerpt(raw)}."
            ) from None
        if file.is_absolute() or ".." in file.parts or not math.isfinite(x + y):
            raise WaywordError(
                f"{where}: file_name must lie under images.folder, and goal must be finite."
            )
        if (name := as_id(image.get("id"), where)) in images:
            raise WaywordError(f"{where} repeats the id {name}. Give each image its own.")
        images[name] = file, (x, y)
    frames = []
    for number, raw in enumerate(content["annotations"], 1):
        where = f"{path}, annotation {number}"
        annotation = fields(raw, where)
        if (name := as_id(annotation.get("image_id"), where)) not in images:
            raise WaywordError(f"{where} is of image {name}, which the file does not list.")
        frames.append(Frame(name, *images[name], check_text(annotation.get("caption"), where)))
    if bare := images.keys() - {frame.id for frame in frames}:
        raise WaywordError(
            f"{path} has no caption for images {listing(sorted(bare))}. Add or remove them."
        )
    return frames


def _number(file: PurePosixPath) -> int:
    return int(([0, *re.findall(r"\d{1,18}", file.stem)])[-1])


def _runs(files: Sequence[PurePosixPath]) -> Iterator[Sequence[PurePosixPath]]:
    """Cut a folder's frames where their numbers jump by more than twice the usual step."""
    gaps = [_number(b) - _number(a) for a, b in pairwise(files)]
    usual = median(gaps) if gaps else 0
    cuts = [0, *(i for i, gap in enumerate(gaps, 1) if gap > 2 * usual), len(files)]
    return (files[a:b] for a, b in pairwise(cuts))


def sample_walks(frames: Sequence[Frame], seed: int) -> list[list[Frame]]:
    """Cut runs of successive frames into routes of 5 to 7, and draw one goal for each frame."""
    folders: dict[PurePosixPath, dict[PurePosixPath, list[Frame]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for frame in sorted(frames):
        folders[frame.file.parent][frame.file].append(frame)
    routes = []
    for folder, goals in sorted(folders.items()):
        rng = random.Random(f"{seed} {folder}")
        for run in _runs(sorted(goals, key=lambda file: (_number(file), file))):
            start = 0
            while len(run) - start >= FRAMES[0]:
                length = min(rng.randint(*FRAMES), len(run) - start)
                routes.append([rng.choice(goals[file]) for file in run[start : start + length]])
                start += length
    return routes


def split_streets(path: Path, shares: Mapping[str, float], seed: int) -> dict[str, list[Street]]:
    """Share a file's routes among splits, in unbroken stretches: neighbouring frames look alike."""
    routes = sample_walks(read_frames(path), seed)
    ends = [
        round(len(routes) * total / sum(shares.values())) for total in accumulate(shares.values())
    ]
    streets = {}
    for split, (start, end) in zip(shares, pairwise([0, *ends]), strict=True):
        if start == end:
            raise WaywordError(
                f"{path} gives {len(routes)} routes of 5 to 7 successive frames, and none for "
                f"{split}. "
                "Raise its share, or use more frames."
            )
        streets[split] = [
            Street(f"{split}-{number:03}", routes[first : min(first + _ROUTES_IN_SCAN, end)])
            for number, first in enumerate(range(start, end, _ROUTES_IN_SCAN))
        ]
    return streets
