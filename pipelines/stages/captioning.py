"""The stage that captions each viewpoint's 36 views from pixels."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_rows
from wayword.features.support import weights
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import cache_folder, fingerprint, publish_json, read_record
from wayword.features.support.locations import local_copies
from wayword.features.support.progress import advance
from wayword.features.vision.shots import Shot
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import CaptionSettings, StoreSettings
from wayword.pipelines.stages.image_jobs import ModelSpec, plan_named_model, scan_jobs, worker_files
from wayword.pipelines.stages.interface import Stage, once_per_worker


def _hub_captioner(name: str, download: bool) -> list[Path]:
    folder = weights.hub_model(name, download, weights.captioner_files, weights.TEXT_FILES)
    return weights.captioner_files(folder) if folder else []


def _decoding(settings: CaptionSettings) -> dict[str, Any]:
    return settings.model_dump(include={"prompt", "beams", "min_tokens", "max_tokens"})


@once_per_worker
def _captioner(model: ModelSpec, settings: CaptionSettings) -> tuple[Any, Any]:
    from wayword.features.support.devices import choose_hardware
    from wayword.features.vision.captioner import Captioner, Decoding

    device = choose_hardware(model.extraction.device).device
    with local_copies(*worker_files(model, _hub_captioner)) as files:
        return Captioner(files[0].parent, Decoding(**_decoding(settings)), device), device


def _cache_file(method: str, shot: Shot) -> Path:
    """A building is one scan, and may take hours. So each viewpoint's captions are kept too."""
    images = [hashlib.sha256(file.read()).hexdigest() for file in shot.picture.files]
    name = fingerprint(method, shot.picture.kind, images, shot.pose[:3, :3].tolist())
    return cache_folder() / "captions" / f"{name}.json"


def _new_captions(
    model: ModelSpec, settings: CaptionSettings, shots: Sequence[Shot]
) -> Iterator[list[str]]:
    from wayword.features.vision.pixels import view_captions

    captioner, device = _captioner(model, settings)
    found = view_captions(shots, model.camera, captioner, device, model.extraction.batch_size)
    for shot, captions in zip(shots, found, strict=True):
        if "" in captions:
            raise WaywordError(
                f"{model.name} wrote nothing of view {captions.index('')} of "
                f"{shot.picture.files[0]}. Name a model that captions in captions.model."
            )
        yield captions


def _write_captions(
    model: ModelSpec,
    settings: CaptionSettings,
    method: str,
    shots: Sequence[Shot],
    _: Any,
    folder: Path,
) -> Meta:
    files = {shot.viewpoint: _cache_file(method, shot) for shot in shots}
    captions = {name: read_record(file) for name, file in files.items()}
    waiting = [shot for shot in shots if captions[shot.viewpoint] is None]
    advance(len(shots) - len(waiting))
    if waiting:
        for shot, found in zip(waiting, _new_captions(model, settings, waiting), strict=True):
            captions[shot.viewpoint] = found
            # An image that was replaced meanwhile must not lend its captions to the old one.
            if _cache_file(method, shot) == files[shot.viewpoint]:
                with suppress(OSError):  # a worker may have no cache that it can write to
                    publish_json(files[shot.viewpoint], found)
    rows = [
        {"viewpoint": shot.viewpoint, "view": view, "caption": caption}
        for shot in shots
        for view, caption in zip(shot.views, captions[shot.viewpoint], strict=True)
    ]
    write_rows(folder, "captions", rows)
    return {"captions": len(rows)} | model.meta


class ImageCaptions(Stage):
    """Has an image-to-text model caption each view."""

    kind, table, rank = "image_captions", "captions", 2
    version = 2

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.writes_captions

    def jobs(self, build: Context) -> Iterator[Job]:
        settings = build.settings.captions
        assert settings is not None
        model, sources = plan_named_model(
            build, settings.model, weights.captioner_files, _hub_captioner
        )
        method = fingerprint(self.version, model.digest, model.camera, _decoding(settings))
        write = partial(_write_captions, model, settings, method)
        return scan_jobs(build, self, method, sources, True, write)
