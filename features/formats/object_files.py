"""REVERIE's object files: from which viewpoints each object can be seen, and where it is."""

import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

from wayword.features.geometry import VIEWS
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import decode
from wayword.features.support.records import parse_json, read_json

_MEMBER = re.compile(r"(?:^|/)BBox[^/]*/([^/.][^/]*)\.json$", re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)
MAX_OBJECT_BYTES = 1 << 30
"""Of all the files that are read from an archive. REVERIE's come to 50 MB."""

_LAYOUT = "Give REVERIE's BBox folder, an archive that holds it, or DUET's BBoxes.json."


def _from_zip(stream: Any, wanted: Callable[[str], bool]) -> Iterator[tuple[str, int, Any]]:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if (found := _MEMBER.search(member.filename)) and wanted(found[1]):
                yield found[1], member.file_size, partial(archive.read, member)


def _from_tar(stream: Any, wanted: Callable[[str], bool]) -> Iterator[tuple[str, int, Any]]:
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            if member.isfile() and (found := _MEMBER.search(member.name)) and wanted(found[1]):
                yield found[1], member.size, cast(Any, archive.extractfile(member)).read


def archived_files(path: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """Yield the name, without its ending, and the bytes of each wanted file of a BBox folder."""
    left = MAX_OBJECT_BYTES
    with path.open("rb") as stream:
        members = _from_zip if path.suffix.lower() == ".zip" else _from_tar
        try:
            for name, size, read in members(stream, wanted):
                if (left := left - size) < 0:
                    raise WaywordError(f"{path} is past the limit of 1 GiB of objects. {_LAYOUT}")
                yield name, read()
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise WaywordError(f"{path} is not a whole archive ({error}). {_LAYOUT}") from None


def _viewpoints(path: Path, scans: Collection[str] | None) -> Iterator[tuple[str, Any]]:
    """Yield each ``<scan>_<viewpoint>`` of some scans, or of all, with its objects."""

    def wanted(name: str) -> bool:
        return scans is None or name.rpartition("_")[0] in scans

    if path.is_dir():
        folder = path / "BBox" if (path / "BBox").is_dir() else path
        files = ((f.stem, read_json(f)) for f in sorted(folder.glob("*.json")) if wanted(f.stem))
    elif _ARCHIVE.search(path.name):
        files = (
            (name, parse_json(decode(data, path), f"{path}, {name}.json"))
            for name, data in archived_files(path, wanted)
        )
    else:
        yield from (pair for pair in read_json(path).items() if wanted(pair[0]))
        return
    yield from ((name, content[name.rpartition("_")[2]]) for name, content in files)


def read_objects(
    path: Path, scans: Collection[str]
) -> tuple[dict[tuple[str, str], set[str]], set[tuple[str, str]] | None]:
    """Return the viewpoints that see each scan's objects, and the scans' viewpoints with a file.

    The second is None for ``BBoxes.json``, which leaves out viewpoints that see nothing.
    """
    if not path.exists():
        raise WaywordError(f"{path} does not exist. {_LAYOUT}")
    visible: dict[tuple[str, str], set[str]] = {}
    listed = set()
    try:
        for place, objects in _viewpoints(path, scans):
            scan, _, viewpoint = place.rpartition("_")
            listed.add((scan, viewpoint))
            for name, seen in objects.items():
                if seen["visible_pos"]:
                    visible.setdefault((scan, name), set()).add(viewpoint)
    except (AttributeError, LookupError, TypeError):
        raise WaywordError(f"{path} does not list objects with visible_pos. {_LAYOUT}") from None
    return visible, listed if path.is_dir() or _ARCHIVE.search(path.name) else None


def object_boxes(path: Path) -> list[dict[str, Any]]:
    """Return a row for each object in each view that shows it, with its box as x1, y1, x2, y2."""
    rows, place = [], "its start"
    try:
        for place, objects in _viewpoints(path, None):
            scan, _, viewpoint = place.rpartition("_")
            for name, seen in objects.items():
                about = {"scan": scan, "viewpoint": viewpoint, "object": name}
                for view, (x, y, w, h) in zip(seen["visible_pos"], seen["bbox2d"], strict=True):
                    if (
                        view not in range(VIEWS)
                        or min(w, h) < 0
                        or not math.isfinite(x + y + w + h)
                    ):
                        raise ValueError
                    box = [x, y, x + w, y + h]
                    rows.append(about | {"name": str(seen["name"]), "view": int(view), "box": box})
    except (AttributeError, LookupError, TypeError, ValueError):
        raise WaywordError(
            f"{path}, at {place}: an object has a name, views from 0 to 35 in visible_pos, and for "
            f"each a box [x, y, width, height] in bbox2d. {_LAYOUT}"
        ) from None
    if not rows:
        raise WaywordError(f"{path} holds no object. {_LAYOUT}")
    return rows
