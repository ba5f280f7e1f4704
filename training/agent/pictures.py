"""The pictures that a template attaches to its prompts."""

import io
import threading
from functools import cache, lru_cache
from pathlib import Path

import torch
from PIL import Image

from wayword.features.navgraph import NavGraph
from wayword.features.perturbations.interface import View
from wayword.features.store.perturbed import shown_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.vision.images import Camera, Picture, find_pictures
from wayword.features.vision.skybox import render_views


def _jpeg(image: Image.Image) -> bytes:
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()


class ViewRenderer:
    """Renders the views of a store's graphs as JPEG, from the panoramas in a folder."""

    def __init__(self, snapshot: Snapshot, folder: Path, camera: Camera) -> None:
        self._snapshot = snapshot
        self._folder = folder
        self._camera = camera
        self._scan = cache(self._read_scan)
        self._pixels = lru_cache(16)(lambda picture: picture.load(camera))
        # The episodes' threads share a scan's open zip.
        self._lock = threading.Lock()

    def _read_scan(self, scan: str) -> tuple[NavGraph, dict[str, Picture]]:
        graph = load_graph(self._snapshot.open("graphs", scan), scan)
        return graph, find_pictures(self._folder, scan, list(graph.index))

    def __call__(self, scan: str, viewpoint: str, view: int) -> bytes:
        if not self._snapshot.shown:
            return _jpeg(self._view(scan, viewpoint, view))
        if source := shown_views(self._snapshot, scan)[View(scan, viewpoint, view)]:
            return _jpeg(self._view(*source))
        return _jpeg(Image.new("RGB", (self._camera.width, self._camera.height), "grey"))

    def _view(self, scan: str, viewpoint: str, view: int) -> Image.Image:
        with self._lock:
            graph, pictures = self._scan(scan)
            pixels = self._pixels(pictures[viewpoint])
        pose = graph.poses[graph.index[viewpoint]]
        kind = pictures[viewpoint].kind
        (image,) = render_views(pixels, kind, pose, [view], self._camera, torch.device("cpu"))
        return Image.fromarray(image.permute(1, 2, 0).numpy())
