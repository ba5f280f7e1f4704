"""Source files: that they exist, and the digests of their content."""

import time
from dataclasses import dataclass
from pathlib import Path

from wayword.features.errors import WaywordError
from wayword.features.files import file_digest, publish_json
from wayword.features.store.partitions import Store, read_record
from wayword.pipelines.settings import StoreSettings

# A file this fresh could change again within the same tick of the file system's clock.
_SETTLED_NS = 2_000_000_000

_HOW_TO_GET = {
    "graphs.folder": "It is the connectivity folder of peteanderson80/Matterport3DSimulator.",
    "episodes": "R2R's files are in source/R2R-original of YicongHong/Fine-Grained-R2R.",
    "views.file": "The ResNet-152 features are linked from the Matterport3DSimulator README.",
    "detections.file": (
        "No public download has detections: run a Visual Genome detector on Matterport3D's views "
        "(images on request, https://niessner.github.io/Matterport/) and write one JSON object a "
        "line with scan, viewpoint, view, label and score. The recipe r2r-no-knowledge needs none."
    ),
    "knowledge.conceptnet": "conceptnet-assertions-5.7.0.csv.gz is on ConceptNet's downloads page.",
    "knowledge.glove": "glove.840B.300d.zip is on the Stanford NLP group's GloVe page.",
}


def _named_paths(settings: StoreSettings) -> dict[str, str]:
    named = {f"episodes.{split}": file for split, file in settings.episodes.items()}
    for key in _HOW_TO_GET:
        section, _, field = key.partition(".")
        if field and (value := getattr(getattr(settings, section), field, None)):
            named[key] = value
    return named


def check_sources(settings: StoreSettings, data: Path) -> None:
    """Name every missing source at once, before any work starts."""
    missing = [
        f"  {key}: {data / name}. {_HOW_TO_GET.get(key, _HOW_TO_GET['episodes'])}"
        for key, name in _named_paths(settings).items()
        if not (data / name).exists()
    ]
    if missing:
        raise WaywordError(
            "These sources do not exist. Name their root with --data, or one of them with "
            "--set KEY=PATH.\n" + "\n".join(missing)
        )


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    # The change time also catches an edit that puts the modification time back.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Source:
    path: Path
    digest: str
    stamp: list[int]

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

    def get(self, name: str | Path) -> Source:
        path = self.data / name
        if not path.is_file():
            raise WaywordError(f"{path} is not a file. Check the recipe's path.")
        stamp = _stamp(path)
        known = self._known.get(str(path))
        digest = known["digest"] if known and known["stamp"] == stamp else file_digest(path)
        if time.time_ns() - stamp[2] > _SETTLED_NS:
            self._known[str(path)] = {"stamp": stamp, "digest": digest}
        return Source(path, digest, stamp)

    def save(self) -> None:
        if self._known != self._saved:
            publish_json(self._file, self._known)
