"""Small generated scans, with routes through them and instructions made from templates."""

import math
import random
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

ROOMS = {
    "kitchen": ("oven", "sink"),
    "bedroom": ("bed", "lamp"),
    "bathroom": ("toilet", "mirror"),
    "office": ("desk", "chair"),
    "lounge": ("sofa", "piano"),
    "garage": ("car", "bicycle"),
}
"""Each kind of room, and the objects that it may hold."""

OBJECTS = tuple(name for names in ROOMS.values() for name in names)
SPACING = 4.0
"""Metres between the middles of two rooms."""

Cell = tuple[int, int]


@dataclass(frozen=True)
class DemoScan:
    """A grid of square rooms. Each has one viewpoint and one object."""

    scan: str
    rooms: dict[Cell, str]
    objects: dict[Cell, str]
    doors: dict[Cell, list[Cell]]

    def viewpoint(self, cell: Cell) -> str:
        return f"{self.scan}v{cell[0]}{cell[1]}"

    def connectivity(self) -> list[dict[str, Any]]:
        """Return the scan in the layout of a Matterport3D connectivity file."""
        return [
            {
                "image_id": self.viewpoint((x, y)),
                # The camera is level and looks along +y; its own y axis points down.
                "pose": [1, 0, 0, SPACING * x, 0, 0, 1, SPACING * y, 0, -1, 0, 1.5, 0, 0, 0, 1],
                "included": True,
                "unobstructed": [other in self.doors[x, y] for other in self.rooms],
            }
            for x, y in self.rooms
        ]


def quarter(a: Cell, b: Cell) -> int:
    """Return the heading from a room to its neighbour, in quarter turns."""
    return [(0, 1), (1, 0), (0, -1), (-1, 0)].index((b[0] - a[0], b[1] - a[1]))


def make_scan(scan: str, size: int, rng: random.Random) -> DemoScan:
    cells = [(x, y) for x in range(size) for y in range(size)]
    rooms = {cell: rng.choice(list(ROOMS)) for cell in cells}
    doors: dict[Cell, list[Cell]] = {cell: [] for cell in cells}
    for x, y in cells:
        # A door to an earlier room keeps the scan connected; sometimes there are two.
        earlier = [cell for cell in ((x - 1, y), (x, y - 1)) if cell in doors]
        for other in rng.sample(earlier, min(len(earlier), rng.choice((1, 2, 2)))):
            doors[x, y].append(other)
            doors[other].append((x, y))
    return DemoScan(scan, rooms, {cell: rng.choice(ROOMS[rooms[cell]]) for cell in cells}, doors)


def _instruction(demo: DemoScan, path: list[Cell], facing: int, rng: random.Random) -> str:
    sentences = []
    for here, there in pairwise(path):
        turn = (quarter(here, there) - facing) % 4
        facing = quarter(here, there)
        move = f"{rng.choice(('walk into', 'walk into', 'enter'))} the {demo.rooms[there]}"
        sentences.append(
            f"turn {('right', 'around', 'left')[turn - 1]} and {move}" if turn else move
        )
    sentences.append(
        f"{rng.choice(('stop by', 'stop by', 'wait near'))} the {demo.objects[path[-1]]}"
    )
    return " ".join(f"{sentence.capitalize()}." for sentence in sentences)


def make_episode(demo: DemoScan, path_id: int, rng: random.Random) -> dict[str, Any]:
    """Return an R2R item: a walk of up to three moves that never comes back."""
    path = [rng.choice(list(demo.rooms))]
    for _ in range(rng.choice((2, 3))):
        if ahead := [cell for cell in demo.doors[path[-1]] if cell not in path]:
            path.append(rng.choice(ahead))
    facing = rng.randrange(4)
    return {
        "distance": SPACING * (len(path) - 1),
        "scan": demo.scan,
        "path_id": path_id,
        "path": [demo.viewpoint(cell) for cell in path],
        "heading": facing * math.pi / 2,
        "instructions": [_instruction(demo, path, facing, rng) for _ in range(3)],
    }
