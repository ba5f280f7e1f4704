"""Skyboxes of the demo's rooms. A room is known by its colour, and an object by its shape."""

import random
from colorsys import hsv_to_rgb

from PIL import Image, ImageDraw

from wayword.workflows.demo.scans import OBJECTS, ROOMS, Cell, DemoScan, quarter

_FACE = 128
# The faces that look along +y, +x, -y and -x, for a camera that looks along +y.
_WALLS = (3, 4, 1, 2)


def _colour(demo: DemoScan, cell: Cell) -> tuple[int, ...]:
    """Each room is a little off its kind's colour, so that no two scans look the same."""
    rng = random.Random(demo.viewpoint(cell))
    hue = list(ROOMS).index(demo.rooms[cell]) / len(ROOMS) + rng.uniform(-0.02, 0.02)
    return tuple(
        round(255 * c) for c in hsv_to_rgb(hue % 1, rng.uniform(0.7, 1), rng.uniform(0.7, 1))
    )


def _draw_object(pen: ImageDraw.ImageDraw, name: str, x: float, y: float, radius: float) -> None:
    room, second = divmod(OBJECTS.index(name), 2)
    pen.regular_polygon((x, y, radius), 3 + room, fill="black" if second else "white")


def draw_faces(demo: DemoScan, cell: Cell) -> list[Image.Image]:
    """Return six faces. The room's object lies on its floor, and each door shows the next room."""
    faces = [Image.new("RGB", (_FACE, _FACE), _colour(demo, cell)) for _ in range(6)]
    middle = _FACE / 2
    _draw_object(ImageDraw.Draw(faces[5]), demo.objects[cell], middle, middle, 0.4 * _FACE)
    for other in demo.doors[cell]:
        pen = ImageDraw.Draw(faces[_WALLS[quarter(cell, other)]])
        door = (0.2 * _FACE, 0.2 * _FACE, 0.8 * _FACE, _FACE)
        pen.rectangle(door, fill=_colour(demo, other), outline="grey", width=2)
        _draw_object(pen, demo.objects[other], middle, middle, 0.17 * _FACE)
    return faces
