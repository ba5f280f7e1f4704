"""Source files: that they exist, and the digests of their content."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.errors import WaywordError
from wayword.features.files import file_digest, publish_json, read_record
from wayword.features.locations import filesystem, is_remote, locate
from wayword.features.store.partitions import Store
from wayword.pipelines.settings import StoreSettings

# A file this fresh could change again within the same tick of the file system's clock.
_SETTLED_NS = 2_000_000_000

_GLOVE = "glove.840B.300d.zip is on the Stanford NLP group's GloVe page."
_HOW_TO_GET = {
    "graphs.folder": "It is the connectivity folder of peteanderson80/Matterport3DSimulator.",
    "episodes": (
        "R2R's files are in source/R2R-original of YicongHong/Fine-Grained-R2R, and `wayword r4r` "
        "makes R4R's from them."
    ),
    "views.file": "The ResNet-152 features are linked from the Matterport3DSimulator README.",
    "detections.file": (
        "No public download has detections. The recipe r2r-pixels runs a Visual Genome detector on "
        "Matterport3D's images, and r2r-no-knowledge needs none. Your own detector's are JSON "
        "objects, one a line, with scan, viewpoint, view, label and score."
    ),
    "urbanwalk": "UrbanWalk is linked from the h2xlab/ASSISTER repository.",
    "building.table": "It has the columns viewpoint, x, y, z, heading and links.",
    "images.folder": "Matterport3D's images are on request: https://niessner.github.io/Matterport/",
    "views.weights": "Leave it out to download the backbone's weights.",
    "detections.weights": "See facebookresearch/grid-feats-vqa or airsplay/py-bottom-up-attention.",
    "detections.labels": "It is the checkpoint's list of classes, or its annotation JSON.",
    "knowledge.conceptnet": "conceptnet-assertions-5.7.0.csv.gz is on ConceptNet's downloads page.",
    "words.glove": _GLOVE,
    "knowledge.glove": _GLOVE,
}


def _named_paths(settings: StoreSettings) -> dict[str, str]:
    named = {f"episodes.{split}": file for split, file in settings.episodes.items()}
    if settings.urbanwalk:
        named |= {
            f"urbanwalk.annotations.{s}": file for s, file in settings.urbanwalk.annotations.items()
        }
    for key in _HOW_TO_GET:
        section, _, field = key.partition(".")
        if field and (value := getattr(getattr(settings, section), field, None)):
            named[key] = value
    if settings.urbanwalk or settings.building:
        del named["graphs.folder"]
    return named


def check_sources(settings: StoreSettings, data: Path) -> None:
    """Name every missing source at once, before any work starts."""
    missing = [
        f"  {key}: {locate(name, data)}. "
        f"{_HOW_TO_GET.get(key) or _HOW_TO_GET[key.partition('.')[0]]}"
        for key, name in _named_paths(settings).items()
        if not locate(name, data).exists()
    ]
    if missing:
        raise WaywordError(
            "These sources do not exist. Name their root with --data, or one of them with "
            "--set KEY=PATH. `wayword fetch` downloads the public ones.\n" + "\n".join(missing)
        )


def _stamp(path: Path) -> list[Any]:
    if is_remote(path):
        described = filesystem(path).info(str(path))
        return [described["size"], described["ETag"]]
    status = path.stat()
    # The change time also catches an edit that puts the modification time back.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Source:
    path: Path
    digest: str
    stamp: list[Any]

    def check_unchanged(self) -> None:
        """Refuse to commit what was read from a file other than the one that was hashed."""
        if _stamp(self.path) != self.stamp:
            raise WaywordError(f"{self.path} changed during the build. Build again.")


class Sources:
    """Digests of the files under a data folder, remembered by size and time."""

    def __init__(self, data: Path, store: Store) -> None:
        self.data = data.absolute()
        self._file = store.root / "sources.json"
        self._saved = read_record(self._file) or {}
        self._known = dict(self._saved)

    def path(self, name: str | Path) -> Path:
        """Find a recipe's path or address. What this returns may be given to it again."""
        return locate(name, self.data) if isinstance(name, str) else name

    def get(self, name: str | Path) -> Source:
        path = self.path(name)
        if not path.is_file():
            raise WaywordError(f"{path} is not a file. Check the recipe's path.")
        stamp = _stamp(path)
        known = self._known.get(str(path), {})
        digest = (known.get("stamp") == stamp and known.get("digest")) or file_digest(path)
        if is_remote(path) or time.time_ns() - stamp[2] > _SETTLED_NS:
            self._known[str(path)] = {"stamp": stamp, "digest": digest}
        return Source(path, digest, stamp)

    def save(self) -> None:
        if self._known != self._saved:
            publish_json(self._file, self._known)
