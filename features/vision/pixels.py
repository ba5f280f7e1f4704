"""Running a model over a scan's views, holding two viewpoints' pixels at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from wayword.features.store.views import Halves, to_half
from wayword.features.support.progress import advance
from wayword.features.vision.detectors import DetectedBox
from wayword.features.vision.images import Camera
from wayword.features.vision.shots import Shot
from wayword.features.vision.skybox import render_views

# Pixels in a batch. A CPU is fastest when a layer's output stays in its cache.
_BATCH_PIXELS = {"cpu": 640 * 480, "cuda": 36 * 640 * 480}
_CAPTION_BATCH = {"cpu": 12, "cuda": 36}


def _batches(
    shots: Sequence[Shot], camera: Camera, device: torch.device, size: int | None
) -> Iterator[tuple[Shot, Sequence[Tensor]]]:
    """Yield each shot's views in batches, while a thread decodes the next picture."""
    size = size or max(1, _BATCH_PIXELS[device.type] // (camera.width * camera.height))
    with ThreadPoolExecutor(1) as pool:
        loading = (pool.submit(shot.picture.load, camera) for shot in shots)
        ahead = next(loading, None)
        for shot in shots:
            assert ahead is not None
            pixels, ahead = ahead.result(), next(loading, None)
            yield (
                shot,
                render_views(
                    pixels, shot.picture.kind, shot.pose, shot.views, camera, device
                ).split(size),
            )
            advance(1)


def view_features(
    shots: Sequence[Shot],
    camera: Camera,
    model: Callable[[Tensor], Tensor],
    device: torch.device,
    size: int | None,
) -> Iterator[Halves]:
    """Yield (views, width) for each shot."""
    for shot, batches in _batches(shots, camera, device, size):
        yield to_half(
            torch.cat([model(views) for views in batches]).cpu().numpy(), shot.picture.files[0]
        )


def view_captions(
    shots: Sequence[Shot],
    camera: Camera,
    model: Callable[[Tensor], list[str]],
    device: torch.device,
    size: int | None,
) -> Iterator[list[str]]:
    """Yield each shot's captions. Writing a token costs a batch little more than one view."""
    for _, batches in _batches(shots, camera, device, size or _CAPTION_BATCH[device.type]):
        yield [caption for views in batches for caption in model(views)]


def detection_rows(
    shots: Sequence[Shot],
    camera: Camera,
    model: Callable[[Tensor], list[list[DetectedBox]]],
    device: torch.device,
    size: int | None,
) -> Iterator[list[dict[str, Any]]]:
    """Yield each shot's detections, and a row with no label for each view that was examined."""
    for shot, batches in _batches(shots, camera, device, size):
        results = (found for views in batches for found in model(views))
        rows = []
        for view, found in zip(shot.views, results, strict=True):
            place = {"viewpoint": shot.viewpoint, "view": view}
            rows += [place, *(place | detection._asdict() for detection in found)]
        yield rows
