"""The public inputs: where each is published, where it goes, and what is known of it."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wayword.features.support.errors import WaywordError, listing

TERMS = """\
R2R, FGR2R, the graphs, the captions and the ResNet-152 features derive from Matterport3D. They are
for non-commercial academic use, under the Matterport3D Terms of Use. Read those at
https://niessner.github.io/Matterport/"""

WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)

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
    "fgr2r": (
        "fgr2r",
        "YicongHong/Fine-Grained-R2R/7800fd3016637254939dcdf07aca8da837e36869/data",
    ),
    # The next commit removed these files, so only this address has them.
    "captions": (
        "captions",
        "pbw-Berwin/LangNav/f2536e620a05cfba33083b16bc6140eed7213731/img_features/"
        "r2r_blip_DETR_vis2text",
    ),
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
        return self.input in ("episodes", "graphs", "fgr2r", "captions", "features")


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
        "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.840B.300d.zip",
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


def supplying(files: Sequence[PublicFile], source: str) -> list[PublicFile]:
    """Return the files that make up one of a recipe's sources: a file, or a folder of scans."""
    wanted = PurePosixPath(source)
    return [
        file
        for file in files
        if (path := PurePosixPath(file.path)) == wanted
        or (file.input in ("graphs", "captions") and path.parent == wanted)
    ]


def named_in(files: Sequence[PublicFile], sources: Mapping[str, str]) -> list[PublicFile]:
    """Return the files that a recipe's sources name, and those that R4R's are made from."""
    names = (re.sub(r"^r4r/R4R_", "r2r/R2R_", source) for source in sources.values())
    named = {file for name in names for file in supplying(files, name)}
    return [file for file in files if file in named]
