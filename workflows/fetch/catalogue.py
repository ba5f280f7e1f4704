"""The public inputs: where each is published, where it goes, and what is known of it."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from wayword.features.errors import WaywordError, listing

TERMS = """\
R2R, the graphs and the ResNet-152 features derive from Matterport3D. They are for non-commercial
academic use, under the Matterport3D Terms of Use. Read those at
https://niessner.github.io/Matterport/"""

_GITHUB = "https://raw.githubusercontent.com"
_GB = 10**9

# A hash is pinned only to an address that names a commit, and so cannot change.
_PINNED = {
    "episodes": ("r2r", "YicongHong/Fine-Grained-R2R/305ed4c/source/R2R-original"),
    "graphs": (
        "connectivity",
        "peteanderson80/Matterport3DSimulator/589d091b111333f9e9f9d6cfd021b2eb68435925/connectivity",
    ),
    "classes": ("detectors", "ronghanghu/speaker_follower/e4dcdf9/data/visual_genome"),
}


@dataclass(frozen=True)
class PublicFile:
    input: str
    """The name that ``--only`` takes."""
    path: str
    """Under the data folder, and under a mirror."""
    url: str
    limit: int
    """The most bytes that it may have, packed or unpacked."""
    sha256: str | None = None
    begins: bytes = b""
    """Without a hash, a regular expression that the start of the unpacked content must match."""
    unpack: bool = False

    @property
    def under_terms(self) -> bool:
        return self.input in ("episodes", "graphs", "features")


_UNPINNED = (
    PublicFile(
        "features",
        "img_features/ResNet-152-imagenet.tsv",
        "https://www.dropbox.com/s/o57kxh2mn5rkx4o/ResNet-152-imagenet.zip?dl=1",
        6 * _GB,
        begins=rb"\w+\t\w+\t",
        # The recipes, and the field's other tools, know it as a TSV.
        unpack=True,
    ),
    PublicFile(
        "conceptnet",
        "knowledge/conceptnet-assertions-5.7.0.csv.gz",
        "https://s3.amazonaws.com/conceptnet/downloads/2019/edges/"
        "conceptnet-assertions-5.7.0.csv.gz",
        16 * _GB,
        begins=rb"/a/\[",
    ),
    PublicFile(
        "glove",
        "knowledge/glove.840B.300d.zip",
        "https://downloads.cs.stanford.edu/nlp/data/glove.840B.300d.zip",
        8 * _GB,
        begins=rb"\S+( -?\d[\d.e-]*){2}",
    ),
)


def public_files() -> list[PublicFile]:
    """Return every file, the small ones first."""
    hashes = tomllib.loads(Path(__file__).with_name("hashes.toml").read_text("utf-8"))
    pinned = (
        PublicFile(group, f"{folder}/{name}", f"{_GITHUB}/{source}/{name}", size, sha256)
        for group, (folder, source) in _PINNED.items()
        for name, (size, sha256) in hashes[group].items()
    )
    return [*pinned, *_UNPINNED]


def of_inputs(files: Sequence[PublicFile], names: Sequence[str]) -> list[PublicFile]:
    known = dict.fromkeys(file.input for file in files)
    if unknown := [repr(name) for name in names if name not in known]:
        raise WaywordError(f"--only names {listing(unknown)}. Choose from {listing(known)}.")
    return [file for file in files if file.input in names]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from _texts(item)


def named_in(files: Sequence[PublicFile], settings: dict[str, Any]) -> list[PublicFile]:
    """Return the files that a recipe's settings name."""
    named = set(map(PurePosixPath, _texts(settings)))
    # These two replace the graphs, whose default folder is in the settings all the same.
    if not (settings["building"] or settings["urbanwalk"]):
        graphs = PurePosixPath(settings["graphs"]["folder"])
        named |= {path for file in files if (path := PurePosixPath(file.path)).parent == graphs}
    return [file for file in files if PurePosixPath(file.path) in named]
