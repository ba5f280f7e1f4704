"""The simulator's camera image, from the same renderer that the store's features come from."""

import math
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from wayword.features.support.errors import UnavailableError
from wayword.features.vision.images import Camera, Kind, Pixels, find_pictures


@lru_cache(maxsize=64)
def _picture(root: Path, scan: str, viewpoint: str, camera: Camera) -> tuple[Pixels, Kind]:
    found = find_pictures(root, scan, [viewpoint], "name their folder with setDatasetPath")
    picture = found[viewpoint]
    return picture.load(camera), picture.kind


def render(
    folder: str,
    scan: str,
    viewpoint: str,
    pose: Sequence[float],
    angles: tuple[float, float],
    lens: tuple[int, int, float],
) -> Pixels:
    """Return 8-bit BGR (height, width, 3) of what the camera sees.

    ``angles`` are its heading and elevation, and ``lens`` its width, height and vertical field of
    view. All angles are radians.
    """
    if not (find_spec("torch") and find_spec("PIL")):
        raise UnavailableError(
            'Rendering needs the vision extra. In the Wayword checkout run: pip install ".[vision]"'
        )
    import torch

    from wayword.features.vision.skybox import render_at

    camera = Camera(lens[0], lens[1], math.degrees(lens[2]))
    pixels, kind = _picture(Path(folder).absolute(), scan, viewpoint, camera)
    facing = np.array(angles[:1]), np.array(angles[1:])
    image = render_at(pixels, kind, np.reshape(pose, (4, 4)), facing, camera, torch.device("cpu"))[
        0
    ]
    return image.flip(0).permute(1, 2, 0).contiguous().numpy()
