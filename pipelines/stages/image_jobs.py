"""What the stages that look at pixels share: a model's weights, and a job for each scan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wayword.features.datasets.urbanwalk import Street
from wayword.features.store.partitions import Meta
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, fingerprint
from wayword.features.vision.images import Camera
from wayword.features.vision.shots import plan_shots
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import FailedJob, Job, PartitionJob
from wayword.pipelines.settings import ExtractionSettings
from wayword.pipelines.sources import Source
from wayword.pipelines.stages.interface import Stage


@dataclass(frozen=True)
class ModelSpec:
    """What a worker needs in order to load a model. Equal models load once."""

    name: str
    files: tuple[Path, ...]
    """In the data folder. A hub's model has none: a worker cannot see the driver's cache."""
    digest: str
    """Of the files, so that weights that change under one name are loaded again."""
    camera: Camera
    extraction: ExtractionSettings

    @property
    def meta(self) -> Meta:
        return {"model": self.name, "weights": self.digest, "camera": list(self.camera)}


def _joint_digest(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else fingerprint(digests)


def worker_files(model: ModelSpec, from_hub: Callable[[str, bool], list[Path]]) -> Sequence[Path]:
    """Return a model's files on a worker. A hub's must be those that the driver hashed."""
    if model.files:
        return model.files
    files = from_hub(model.name, True)
    if _joint_digest([file_digest(file) for file in files]) != model.digest:
        raise WaywordError(
            f"This worker's weights for {model.name} differ from the driver's. Clear both Hugging "
            "Face caches, or put the weights in the data folder and name them in the recipe."
        )
    return files


def scan_jobs(
    build: Context,
    stage: Stage,
    settings: Any,
    sources: Sequence[Source],
    every_view: bool,
    write: Callable[..., Meta],
) -> Iterator[Job]:
    """A fingerprint holds images, poses and chosen views, so new links cost no features."""
    for scan, place in build.scans.items():
        try:
            graph = build.graph(scan)
            if not graph.index:
                raise WaywordError(f"Scan {scan} has no included viewpoint. Remove its graph.")
            shots = plan_shots(graph, build.pictures(scan), every_view)
            paths = dict.fromkeys(file.path for shot in shots for file in shot.picture.files)
            images = {path: build.sources.get(path) for path in paths}
        except (WaywordError, OSError) as error:
            yield FailedJob(stage.table, scan, str(error))
            continue
        goals = (
            {n: f.goal_features for n, f in place.frames.items()}
            if isinstance(place, Street)
            else {}
        )
        seen = [
            (
                s.viewpoint,
                s.picture.kind,
                [images[f.path].digest for f in s.picture.files],
                s.pose[:3, :3].tolist(),
                s.views,
            )
            for s in shots
        ]
        work = {"viewpoints": len(shots), "views": sum(len(shot.views) for shot in shots)}
        inputs = fingerprint(stage.version, scan, settings, seen, goals)
        origin = {
            "the model or its settings": fingerprint(settings),
            "the images, poses or links": fingerprint(seen, goals),
        }
        writer = partial(write, shots, goals)
        read = *sources, *images.values()
        yield PartitionJob(stage.table, scan, inputs, writer, read, work, origin)


def plan_model(
    build: Context, name: str, files: Sequence[str | Path], hub: bool = False
) -> tuple[ModelSpec, list[Source]]:
    """Return a model, and the files that its workers will read from the data folder."""
    images = build.settings.images
    assert images is not None
    sources = [build.sources.get(file) for file in files]
    digest, shared = _joint_digest([source.digest for source in sources]), [] if hub else sources
    camera = Camera(images.width, images.height, images.vfov)
    return ModelSpec(
        name, tuple(s.path for s in shared), digest, camera, build.settings.extraction
    ), shared


def plan_named_model(
    build: Context,
    name: str,
    in_folder: Callable[[Path], list[Path]],
    from_hub: Callable[[str, bool], list[Path]],
) -> tuple[ModelSpec, list[Source]]:
    """Plan a Hugging Face model: the folder of that name if there is one, or else the hub's."""
    if (local := build.sources.path(name)).is_dir():
        return plan_model(build, name, in_folder(local))
    return plan_model(build, name, from_hub(name, not build.dry_run), hub=True)
