"""The stages that look at pixels: view features and detections, a scan to a job."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wayword.features.formats.detection_files import write_detections
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import SCHEMAS
from wayword.features.store.views import write_views
from wayword.features.support import weights
from wayword.features.support.locations import local_copies
from wayword.features.vision.shots import Shot
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import DetectionSettings, StoreSettings
from wayword.pipelines.stages.image_jobs import (
    ModelSpec,
    plan_model,
    plan_named_model,
    scan_jobs,
    worker_files,
)
from wayword.pipelines.stages.interface import Stage, once_per_worker


def _hub_backbone(name: str, download: bool) -> list[Path]:
    """This is empty in a dry run that would have to download. Nothing is current then."""
    return [file] if (file := weights.timm_weights(name, download)) else []


def _hub_detector(name: str, download: bool) -> list[Path]:
    return weights.model_files(folder) if (folder := weights.hub_model(name, download)) else []


@once_per_worker
def _backbone(model: ModelSpec, precision: str, projected: bool) -> Any:
    from wayword.features.support.devices import choose_hardware
    from wayword.features.vision.backbone import Backbone

    hardware = choose_hardware(model.extraction.device, precision)
    with local_copies(*worker_files(model, _hub_backbone)) as files:
        return Backbone(model.name, files[0], model.camera, hardware, projected)


@once_per_worker
def _detector(model: ModelSpec, settings: DetectionSettings) -> tuple[Any, Any]:
    from wayword.features.support.devices import choose_hardware
    from wayword.features.vision.detectors.faster_rcnn import FasterRcnn
    from wayword.features.vision.detectors.hub import HubDetector

    device = choose_hardware(model.extraction.device).device
    with local_copies(*worker_files(model, _hub_detector)) as files:
        if settings.model:
            return HubDetector(files[0].parent, settings.min_score, device), device
        sizes = settings.short_side, settings.proposals
        return FasterRcnn(
            model.name, files[0], files[1], settings.min_score, *sizes, device
        ), device


def _write_views(
    model: ModelSpec,
    precision: str,
    meta: Meta,
    shots: Sequence[Shot],
    goals: Mapping[str, Any],
    folder: Path,
) -> Meta:
    from wayword.features.vision.pixels import view_features

    backbone = _backbone(model, precision, "projection" in meta)
    rows = view_features(
        shots, model.camera, backbone, backbone.hardware.device, model.extraction.batch_size
    )
    names = [shot.viewpoint for shot in shots]
    if goals:
        rows = (
            np.hstack([row, np.array([goals[n]], np.float16)])
            for n, row in zip(names, rows, strict=True)
        )
    used = str(backbone.hardware.dtype).removeprefix("torch.")
    return write_views(folder, names, rows) | meta | {"precision": used}


def _write_detections(
    model: ModelSpec, settings: DetectionSettings, shots: Sequence[Shot], _: Any, folder: Path
) -> Meta:
    from wayword.features.vision.pixels import detection_rows

    found = detection_rows(
        shots, model.camera, *_detector(model, settings), model.extraction.batch_size
    )
    parts = [SCHEMAS["detections"].empty_table()]
    parts += (pa.Table.from_pylist(rows, SCHEMAS["detections"]) for rows in found)
    written = write_detections(folder, pa.concat_tables(parts), examined_all=False)
    return written | model.meta | {"min_score": settings.min_score}


class BackboneViews(Stage):
    """Pools a frozen image model's features of each of the 36 views."""

    kind, table, rank = "backbone_views", "views", 4

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.views and settings.views.from_images)

    def jobs(self, build: Context) -> Iterator[Job]:
        settings = build.settings.views
        assert settings is not None
        name = weights.timm_name(settings.backbone)
        if settings.weights:
            model, sources = plan_model(build, name, [settings.weights])
        else:
            model, sources = plan_model(
                build, name, _hub_backbone(name, not build.dry_run), hub=True
            )
        meta = model.meta
        if settings.projection and weights.timm_projects(name):
            meta["projection"] = True
        write = partial(_write_views, model, settings.precision, meta)
        return scan_jobs(build, self, (meta, settings.precision), sources, True, write)


class DetectorDetections(Stage):
    """Runs an object detector on the chosen views."""

    kind, table, rank = "detector_detections", "detections", 5

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool((chosen := settings.detections) and (chosen.detector or chosen.model))

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.detections is not None
        return self._jobs(build, build.settings.detections)

    def _jobs(self, build: Context, settings: DetectionSettings) -> Iterator[Job]:
        if settings.model:
            model, sources = plan_named_model(
                build, settings.model, weights.model_files, _hub_detector
            )
        else:
            assert settings.detector and settings.weights and settings.labels
            model, sources = plan_model(
                build, settings.detector, [settings.weights, settings.labels]
            )
        chosen = settings.model_dump(include={"detector", "min_score", "short_side", "proposals"})
        if settings.detector == "bottom-up-r101":
            chosen["version"] = 2  # its threshold of non-maximum suppression was 0.5 in the first
        write = partial(_write_detections, model, settings)
        return scan_jobs(
            build,
            self,
            (model.digest, model.camera, chosen),
            sources,
            settings.views == "all",
            write,
        )


class CaptionBoxes(DetectorDetections):
    """Finds the boxes that go with a model's captions, as LangNav's files have them.

    They are a table of their own, so that asking for them captions nothing again.
    """

    kind, table, rank = "caption_boxes", "caption_boxes", 2

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        chosen = settings.detections and settings.detections.captions
        return settings.writes_captions and chosen in ("boxes", "both")

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.captions is not None
        # LangNav's files keep boxes from this confidence up.
        settings = {"model": build.settings.captions.detector, "min_score": 0.3}
        return self._jobs(build, DetectionSettings.model_validate(settings))
