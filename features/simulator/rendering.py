"""The simulator's camera image, from the same renderer that the store's features come from."""

import math
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from wayword.features.simulator.graphs import Node
from wayword.features.simulator.states import Options
from wayword.features.support.errors import UnavailableError
from wayword.features.vision.images import Camera, Kind, Pixels, find_pictures


@lru_cache(maxsize=64)
def _picture(root: Path, scan: str, viewpoint: str, camera: Camera) -> tuple[Pixels, Kind]:
    picture = find_pictures(root, scan, [viewpoint])[viewpoint]
    return picture.load(camera), picture.kind


def render(options: Options, scan: str, node: Node, heading: float, elevation: float) -> Pixels:
    """Return 8-bit BGR (height, width, 3) of what the camera sees."""
    if not (find_spec("torch") and find_spec("PIL")):
        raise UnavailableError(
            'Rendering needs the vision extra. In the Wayword checkout run: pip install ".[vision]"'
        )
    import torch

    from wayword.features.vision.skybox import render_at

    # The two versions of the API name different levels of one folder.
    root = Path(options.images or ("data" if options.scalar else "data/v1/scans"))
    root = root / "v1/scans" if options.scalar and (root / "v1/scans").is_dir() else root
    camera = Camera(options.width, options.height, math.degrees(options.vfov))
    pose, angles = np.reshape(node.pose, (4, 4)), (np.array([heading]), np.array([elevation]))
    picture = _picture(root.absolute(), scan, node.name, camera)
    image = render_at(*picture, pose, angles, camera, torch.device("cpu"))[0]
    return image.flip(0).permute(1, 2, 0).contiguous().numpy()
