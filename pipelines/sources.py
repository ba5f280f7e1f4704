"""Source files: that they exist, and the digests of their content."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, publish_json, read_record
from wayword.features.support.locations import filesystem, is_remote, locate, status_of
from wayword.pipelines.settings import StoreSettings

# A file this fresh could change again within the same tick of the file system's clock.
_SETTLED_NS = 2_000_000_000

_GLOVE = "It is at https://huggingface.co/stanfordnlp/glove/resolve/main/glove.840B.300d.zip"
_HOW_TO_GET = {
    "graphs.folder": "It is the connectivity folder of peteanderson80/Matterport3DSimulator.",
    "graphs.regions": "It is VELMA's nodes.txt, which marks each node as seen or unseen.",
    "episodes": "R2R's files are in source/R2R-original of YicongHong/Fine-Grained-R2R.",
    "views.file": "The ResNet-152 features are linked from the Matterport3DSimulator README.",
    "detections.file": (
        "The recipe r2r-pixels makes Visual Genome detections from Matterport3D's images, and "
        "r2r-captions and r2r-no-knowledge need none. The README of haitianzeng/KEFA links its "
        "authors' own, as a pickle that Wayword does not read. Convert those, or any detector's, "
        "to JSON objects, one a line, with scan, viewpoint, view, label and score."
    ),
    "captions.folder": (
        "`wayword fetch --only captions` downloads LangNav's. With captions.images = true, a "
        "model captions your own [images]."
    ),
    "urbanwalk": "UrbanWalk is linked from the h2xlab/ASSISTER repository.",
    "building.table": "Write it yourself, with the columns viewpoint, x, y, z, heading and links.",
    "images.folder": "Matterport3D's images are on request: https://niessner.github.io/Matterport/",
    "views.weights": "Leave it out to download the backbone's weights.",
    "detections.weights": (
        "bottom-up-r101 is at http://nlp.cs.unc.edu/models/faster_rcnn_from_caffe.pkl, which has "
        "outages, and grid-r50 at https://dl.fbaipublicfiles.com/grid-feats-vqa/R-50/R-50.pth"
    ),
    "detections.labels": (
        "It is the checkpoint's list of classes. The grid detectors' is the annotation JSON in "
        "https://dl.fbaipublicfiles.com/grid-feats-vqa/json/visual_genome.tgz"
    ),
    "knowledge.conceptnet": "conceptnet-assertions-5.7.0.csv.gz is on ConceptNet's downloads page.",
    "words.glove": _GLOVE,
    "knowledge.glove": _GLOVE,
    "evaluate": "The README of YanyuanQiao/HOP-REVERIE-Challenge links the 2022 release's objects.",
    "captions": "NavGPT's are in the Dropbox folder that the README of GengzeZhou/NavGPT links.",
    "objects.file": "Run `wayword fetch --only reverie`.",
    "ablation.fgr2r": "It is in the data folder of YicongHong/Fine-Grained-R2R.",
}
_BY_NAME = {
    "r4r_": "Make it from R2R's file of that split, with `wayword r4r`.",
    "augmentation": (
        "The Speaker-Follower's augmentation is at "
        "https://drive.google.com/drive/folders/1yCzG3g9vPlatFWokJbxZp8nWuN-xCNLW"
    ),
    "outdoor/": "`wayword fetch --only map2seq,touchdown` downloads the public files.",
    "urbanwalk": _HOW_TO_GET["urbanwalk"],
    "panoramas": "It holds your own equirectangular panoramas, one for each viewpoint.",
}


def named_paths(settings: StoreSettings) -> dict[str, str]:
    """Return each source that a recipe names, by its key."""
    named = {f"episodes.{split}": file for split, file in settings.episodes.items()}
    if settings.urbanwalk:
        named |= {
            f"urbanwalk.annotations.{s}": file for s, file in settings.urbanwalk.annotations.items()
        }
    for key in _HOW_TO_GET:
        section, _, field = key.partition(".")
        if field and (value := getattr(getattr(settings, section, None), field, None)):
            named[key] = value
    if settings.urbanwalk or settings.building:
        del named["graphs.folder"]
    for number, folder in enumerate(settings.captions.also if settings.captions else ()):
        named[f"captions.also.{number}"] = folder
    if settings.captions and (settings.captions.images or settings.captions.places):
        del named["captions.folder"]
    return named


def how_to_get(key: str, name: str) -> str:
    special = (hint for part, hint in _BY_NAME.items() if part in name.lower())
    return next(special, None) or _HOW_TO_GET.get(key) or _HOW_TO_GET[key.partition(".")[0]]


def check_sources(settings: StoreSettings, data: Path) -> None:
    """Name every missing source at once, before any work starts."""
    missing = [
        f"  {key}: {locate(name, data)}. {how_to_get(key, name)}"
        for key, name in named_paths(settings).items()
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
        return [described["size"], described.get("ETag") or status_of(described).modified]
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
        self.read: dict[Path, Source] = {}
        """The files that were asked for."""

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
        # An unsettled file is listed all the same, so that no command writes over it.
        settled = is_remote(path) or time.time_ns() - stamp[2] > _SETTLED_NS
        self._known[str(path)] = {"stamp": stamp, "digest": digest} if settled else {}
        self.read[path] = Source(path, digest, stamp)
        return self.read[path]

    def digests(self) -> dict[str, str]:
        """Return the digest of each file that was asked for, by its name under the data folder."""
        prefix = str(self.data / "_").removesuffix("_")
        return {str(path).removeprefix(prefix): s.digest for path, s in self.read.items()}

    def save(self) -> None:
        if self._known != self._saved:
            publish_json(self._file, self._known)
