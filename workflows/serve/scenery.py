"""What can be seen from each viewpoint of a store: its panorama, or else words for its views."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import numpy as np

from wayword.features.geometry import COLUMNS, STEP
from wayword.features.store.reader import StoreReader
from wayword.features.support.errors import WaywordError
from wayword.features.vision.images import Camera, Picture, find_pictures
from wayword.pipelines.provenance import built_with, data_folder
from wayword.pipelines.raw_data import image_folder
from wayword.training.data.verbaliser import any_view_texts
from wayword.workflows.extras import require

_KEPT_SCANS, _KEPT_PANORAMAS = 100, 256
_HEIGHT = 768
_STRIP = Camera(round(_HEIGHT * math.tan(STEP / 2)), _HEIGHT, vfov=90)
"""A twelfth of a panorama."""


class Scenery:
    """Viewpoints are named by their positions in their scan's graph."""

    def __init__(self, store: StoreReader) -> None:
        self.store, self._images = store, None
        with suppress(WaywordError):  # a store of an early release has no record of its sources
            self._images = image_folder(built_with(store.snapshot), data_folder(store.snapshot))
        self.texts = lru_cache(_KEPT_SCANS)(partial(any_view_texts, store.snapshot))
        self.pictures = lru_cache(_KEPT_SCANS)(self._find_pictures)
        self.panorama = lru_cache(_KEPT_PANORAMAS)(self._render)
        self._archive = Lock()  # threads share a scan's open zip

    def _find_pictures(self, scan: str) -> dict[str, Picture]:
        """Return none unless each viewpoint has one."""
        with suppress(WaywordError):
            if self._images:
                return find_pictures(self._images, scan, list(self.store.graph(scan).index))
        return {}

    def shows(self, scan: str) -> str:
        """Say whether a walker in a scan sees ``panoramas`` or ``captions``."""
        if self.pictures(scan):
            require("vision")
            return "panoramas"
        if not self.texts(scan):
            raise WaywordError(
                f"Nothing can be seen in {scan}. Build the store with [images] or [captions]."
            )
        return "captions"

    def neighbours(self, scan: str, node: int) -> list[int]:
        """Return where each exit of :meth:`sight` leads."""
        graph = self.store.graph(scan)
        return list(graph.moves.target[graph.moves_from(node)].tolist())

    def sight(self, scan: str, trail: Sequence[int], heading: float) -> dict[str, Any]:
        """Return all that an agent is given at the end of a trail, which began with a heading.

        It names no scan and no viewpoint.
        """
        graph, node = self.store.graph(scan), trail[-1]
        if len(trail) > 1:
            heading = float(graph.bearings(np.array(trail[-2:-1]), np.array([node]))[0][0])
        names = "heading", "elevation", "distance", "view"
        columns = (getattr(graph.moves, name)[graph.moves_from(node)].tolist() for name in names)
        worded = self.shows(scan) == "captions"
        return {
            "heading": heading,
            "exits": [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)],
            "captions": self.texts(scan)[graph.viewpoints[node]] if worded else None,
        }

    def _render(self, scan: str, node: int) -> bytes:
        """Return a JPEG of twelve strips, side by side. The first is centred on heading 0."""
        if self.shows(scan) != "panoramas":
            raise WaywordError("There is no panorama here.")
        import torch
        from PIL import Image

        from wayword.features.vision.skybox import render_views

        graph, level = self.store.graph(scan), range(COLUMNS, 2 * COLUMNS)
        picture = self.pictures(scan)[graph.viewpoints[node]]
        with self._archive:
            pixels = picture.load(_STRIP)
        device = torch.device("cpu")
        strips = render_views(pixels, picture.kind, graph.poses[node], level, _STRIP, device)
        whole = strips.permute(2, 0, 3, 1).flatten(1, 2).numpy()
        Image.fromarray(whole).save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return jpeg.getvalue()
