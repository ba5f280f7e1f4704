"""Rendering views from a skybox or an equirectangular panorama, as the simulator does.

The pose's rotation takes camera directions to world directions. The camera has x right, y down,
and z through the centre of face 3, or through the middle of an equirectangular image.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wayword.features.geometry import Floats, view_angles
from wayword.features.vision.images import Camera, Kind, Pixels

# On a CPU, one full-size view's coordinates at a time stay in cache.
_CPU_PIXELS = 1 << 18


@lru_cache(maxsize=2)
def _rays(camera: Camera, device: torch.device) -> Tensor:
    """Return (3, pixels): how far right, up and forward each pixel's centre lies."""
    right = torch.arange(camera.width, device=device) + 0.5 - camera.width / 2
    up = camera.height / 2 - 0.5 - torch.arange(camera.height, device=device)
    across, above = torch.meshgrid(right, up, indexing="xy")
    return torch.stack([across, above, torch.full_like(across, camera.focal)]).flatten(1)


def _view_axes(heading: Floats, elevation: Floats) -> Floats:
    """Return (n, 3, 3), whose columns are each view's right, up and forward in the world."""
    level = np.cos(elevation)
    forward = np.stack(
        [np.sin(heading) * level, np.cos(heading) * level, np.sin(elevation)], axis=1
    )
    right = np.stack([np.cos(heading), -np.sin(heading), 0 * heading], axis=1)
    return np.stack([right, np.cross(right, forward), forward], axis=2)


def _on_cube(rays: Tensor, size: int) -> Tensor:
    """Map directions (n, 3, P) to places (n, P, 2), from -1 to 1, on a strip of six faces.

    Faces 0 to 5 are up, behind, left, ahead, right and down. Products with 0 and 1 choose among
    them, which on a CPU is several times faster than ``torch.where``.
    """
    x, y, z = (rays / rays.abs().amax(dim=1, keepdim=True)).unbind(dim=1)
    on_y = y.abs().floor_()
    on_x = x.abs().floor_().mul_(1 - on_y)
    on_z = 1 - on_x - on_y
    # Sampling stops at the centres of a face's outer pixels, so faces never blend.
    edge = 1 - 1 / size
    u = (z * (on_z - on_x)).sub_(on_y).mul_(x).clamp_(-edge, edge)
    v = ((z - 1) * on_y).add_(1).mul_(y).clamp_(-edge, edge)
    face = (on_y * (2.5 + 2.5 * y)).addcmul_(on_x, 3 + x).addcmul_(on_z, 2 + z)
    return torch.stack([u.add_(face, alpha=2).sub_(5).div_(6), v], dim=2)


def _on_sphere(rays: Tensor, width: int) -> Tensor:
    """Map directions (n, 3, P) to places on a panorama that has one wrapped column on each side."""
    x, y, z = rays.unbind(dim=1)
    across = torch.atan2(x, z) / math.pi * (width / (width + 2))
    return torch.stack([across, torch.atan2(y, torch.hypot(x, z)) * (2 / math.pi)], dim=2)


def render_views(
    pixels: Pixels,
    kind: Kind,
    pose: Floats,
    views: Sequence[int],
    camera: Camera,
    device: torch.device,
) -> Tensor:
    """Return 8-bit RGB views (n, 3, height, width) of a loaded picture. A frame is its own view."""
    return render_at(pixels, kind, pose, view_angles(np.array(views)), camera, device)


def render_at(
    pixels: Pixels,
    kind: Kind,
    pose: Floats,
    angles: tuple[Floats, Floats],
    camera: Camera,
    device: torch.device,
) -> Tensor:
    """Do as :func:`render_views` for any headings (n,) and elevations (n,), in radians."""
    image = torch.from_numpy(pixels).to(device).permute(2, 0, 1)[None]
    if kind == "frame":
        return image
    height, width = image.shape[2:]
    if kind == "equirectangular":
        image = torch.cat([image[..., -1:], image, image[..., :1]], dim=3)
    image = image.float()
    to_camera = torch.from_numpy(pose[:3, :3].T @ _view_axes(*angles)).float().to(device)
    rendered = torch.empty(
        (len(to_camera), 3, camera.height, camera.width), dtype=torch.uint8, device=device
    )
    step = (
        max(1, _CPU_PIXELS // (camera.width * camera.height))
        if device.type == "cpu"
        else len(to_camera)
    )
    for turns, out in zip(to_camera.split(step), rendered.split(step), strict=True):
        rays = turns @ _rays(camera, device)
        places = _on_sphere(rays, width) if kind == "equirectangular" else _on_cube(rays, height)
        # grid_sample gives each thread whole members of its batch, so each row is made one.
        rows = places.view(-1, 1, camera.width, 2)
        sampled = F.grid_sample(
            image.expand(len(rows), -1, -1, -1), rows, padding_mode="border", align_corners=False
        )
        out.copy_(sampled.round_().view(len(turns), camera.height, 3, camera.width).transpose(1, 2))
    return rendered
