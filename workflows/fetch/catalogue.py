"""The public inputs: where each is published, where it goes, and what is known of it."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from wayword.features.support.errors import WaywordError, listing

TERMS = """\
The benchmarks, the graphs, the captions and the ResNet-152 features derive from Matterport3D. They
are for non-commercial academic use, under the Matterport3D Terms of Use. Read those at
https://niessner.github.io/Matterport/"""

_OUTDOORS = ("streets", "map2seq", "touchdown")
OTHER_BENCHMARKS = ("reverie", "reverie-2022", "cvdn", "rxr", "r2r-ce", "hear", *_OUTDOORS)
"""These inputs are fetched only by name, or for a recipe."""

WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)

_GITHUB = "https://raw.githubusercontent.com"
_REVERIE = "0fe0955705c4c998729c33f59b1a4e965ab86e27"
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
    "reverie": ("reverie", f"YuankaiQi/REVERIE/{_REVERIE}/tasks/REVERIE/data"),
    "reverie-2022": ("reverie/v2", f"YuankaiQi/REVERIE/{_REVERIE}/tasks/REVERIE/data_v2"),
    "cvdn": (
        "cvdn",
        "weituo12321/PREVALENT_R2R/868fb53d6b7978bbb10439a59e65044c811ee5c2/tasks/NDH/data",
    ),
    "hear": ("hear", "lingjunzhao/HEAR/fe5b30c881c0dd97d3a05ec310ab3a1a8908ead4/annotation"),
    "r2r-ce": (
        "r2r_ce",
        "MrZihan/GridMM/713139f0be045f339bd041a7caefe10b5c4fc6eb/VLN_CE/data/datasets/"
        "R2R_VLNCE_v1-2_preprocessed/{split}",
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
    id_field: str | None = None
    """Without a hash, for a JSON list or JSON Lines, a key that each of its items must have."""
    unpack: bool = False
    objects: str | None = None
    """For an archive of REVERIE's objects, the SHA-256 of their files joined in order of name."""
    blob: str | None = None
    """Git's hash of it, where its SHA-256 is not known."""

    @property
    def under_terms(self) -> bool:
        return self.input not in ("classes", "conceptnet", "glove", *_OUTDOORS)

    @property
    def scan(self) -> str | None:
        """The scan whose graph or captions it holds. Other files have none."""
        if self.input not in ("graphs", "captions"):
            return None
        return PurePosixPath(self.path).stem.removesuffix("_connectivity")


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
    # The objects are 10,567 small files, so the repository's archive is fetched, and read as it is.
    PublicFile(
        "reverie",
        "reverie/BBox.tar.gz",
        f"https://github.com/YuankaiQi/REVERIE/archive/{_REVERIE}.tar.gz",
        4 * _GB,
        objects="0e7edd71ce20a8f0d445efc1366ff81bd9ad6f05b8e6b55293b9d325ea9df395",
    ),
    *(
        PublicFile(
            "cvdn",
            f"cvdn/{name}.json",
            f"https://cvdn.dev/dataset/NDH/{folder}/{name}.json",
            _GB,
            begins=rb"\s*\[",
            id_field="inst_idx",
        )
        for folder, name in (("train_val", "train"), ("test_cleaned", "test_cleaned"))
    ),
    *(
        PublicFile(
            "rxr",
            f"rxr/{name}",
            f"https://storage.googleapis.com/rxr-data/{name}",
            4 * _GB,
            begins=rb"\{",
            id_field="instruction_id",
        )
        for split in ("train", "val_seen", "val_unseen", "test_standard_public")
        for name in [f"rxr_{split}_guide.jsonl.gz"]
    ),
)


def _outdoor_files(listed: Mapping[str, Mapping[str, Any]]) -> Iterator[PublicFile]:
    """These come from four repositories, and are laid out anew."""
    for path, known in listed.items():
        group = next((name for name in _OUTDOORS if path.startswith(name)), "streets")
        address, limit = f"{_GITHUB}/{known['source']}", known.get("size", _GB // 10)
        sha256, blob = known.get("sha256"), known.get("blob")
        yield PublicFile(group, f"outdoor/{path}", address, limit, sha256, blob=blob)


def _address(source: str, name: str) -> str:
    split = name.partition(".")[0].removesuffix("_gt")
    return f"{_GITHUB}/{source.format(split=split)}/{name}"


def public_files() -> list[PublicFile]:
    """Return every file, the small ones first."""
    hashes = tomllib.loads(Path(__file__).with_name("hashes.toml").read_text("utf-8"))
    pinned = (
        PublicFile(group, f"{folder}/{name}", _address(source, name), size, sha256)
        for group, (folder, source) in _PINNED.items()
        for name, (size, sha256) in hashes[group].items()
    )
    return [*pinned, *_outdoor_files(hashes["outdoor"]), *_UNPINNED]


def of_inputs(files: Sequence[PublicFile], names: Sequence[str]) -> list[PublicFile]:
    known = dict.fromkeys(file.input for file in files)
    if unknown := [repr(name) for name in names if name not in known]:
        raise WaywordError(f"--only names {listing(unknown)}. Choose from {listing(known)}.")
    if not set(names).isdisjoint(_OUTDOORS):
        names = [*names, "streets"]
    return [file for file in files if file.input in names]


def supplying(files: Sequence[PublicFile], source: str) -> list[PublicFile]:
    """Return the files that make up one of a recipe's sources: a file, or a folder of scans."""
    wanted = PurePosixPath(source)
    return [
        file
        for file in files
        if (path := PurePosixPath(file.path)) == wanted
        or (file.scan and path.parent == wanted)
        or (file.input == "streets" and wanted == PurePosixPath("outdoor/graph"))
    ]


def named_in(files: Sequence[PublicFile], sources: Mapping[str, str]) -> list[PublicFile]:
    """Return the files that a recipe's sources name, and those that R4R's are made from."""
    names = (re.sub(r"^r4r/R4R_", "r2r/R2R_", source) for source in sources.values())
    named = {file for name in names for file in supplying(files, name)}
    return [file for file in files if file in named]


def of_scans(files: Sequence[PublicFile], scans: Collection[str] | None) -> list[PublicFile]:
    """Leave out the graphs and captions of other scans, as a build with ``graphs.scans`` does."""
    return [file for file in files if not scans or file.scan is None or file.scan in scans]
