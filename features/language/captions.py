"""Captions and boxes of a scan's views, from files in LangNav's layout or in NavGPT's."""

import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from wayword.features.episodes import check_text
from wayword.features.geometry import COLUMNS, VIEWS
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.records import read_json
from wayword.features.vision.detectors.labels import clean_label

Row = dict[str, Any]

_LAYOUT = (
    'A scan\'s file maps each viewpoint id to its views "0" to "35", and each view has global_cap '
    "(its caption) and dense_cap (its boxes)."
)
_HEADINGS = 8
_ELEVATIONS = re.compile(r"\s*down:(.*)\n\s*middle:(.*)\n\s*top:(.*)", re.IGNORECASE | re.DOTALL)


def caption_file(folder: Path, scan: str) -> Path:
    """Find the file, plain or gzip, that holds a scan's captions."""
    for name in (f"{scan}.json", f"{scan}.json.gz"):
        if (folder / name).is_file():
            return folder / name
    raise WaywordError(
        f"{folder} has no {scan}.json. Run `wayword fetch --only captions`, or leave that scan "
        "out with graphs.scans."
    )


def _box(record: Any, where: str) -> Row:
    try:
        corners = record["coordinates"]
        box = [float(x) for x in (corners.split() if isinstance(corners, str) else corners)]
        label, score = record["obj_class"], float(record["confidence"])
        if len(box) == 4 and math.isfinite(sum(box)) and 0 <= score <= 1 and label.strip():
            return {"label": clean_label(label), "score": score, "box": box}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        pass
    raise WaywordError(
        f"{where}: a box has obj_class, coordinates (x1 y1 x2 y2) and confidence (0 to 1), not "
        f"{excerpt(record)}."
    )


def _view(record: Any, where: str) -> Row:
    if not isinstance(record, dict) or "global_cap" not in record:
        raise WaywordError(f"{where} has no global_cap. {_LAYOUT}")
    if not (caption := " ".join(check_text(record["global_cap"], where).split())):
        raise WaywordError(f"{where} has an empty caption. Caption it again.")
    # No list says that no detector looked, and an empty one that it found nothing.
    if (boxes := record.get("dense_cap")) is None:
        return {"caption": caption, "boxes": None}
    if not isinstance(boxes, list):
        raise WaywordError(f"{where}: dense_cap must list boxes, not {excerpt(boxes)}.")
    return {"caption": caption, "boxes": [_box(box, where) for box in boxes]}


def _from_headings(texts: list[Any], where: str) -> dict[str, Row]:
    """Give each view the caption of the nearest of NavGPT's 8 headings (Zhou et al. 2024)."""
    found = [_ELEVATIONS.fullmatch(text) for text in texts if isinstance(text, str)]
    headings = [match.groups() for match in found if match]
    if len(headings) != _HEADINGS or len(texts) != _HEADINGS:
        raise WaywordError(
            f"{where} holds {excerpt(texts)}. In NavGPT's observations_list, a viewpoint has 8 "
            "texts, each with the lines down:, middle: and top:."
        )
    nearest = [round(column * _HEADINGS / COLUMNS) % _HEADINGS for column in range(COLUMNS)]
    return {
        str(view): {"global_cap": headings[nearest[view % COLUMNS]][view // COLUMNS]}
        for view in range(VIEWS)
    }


def read_captions(path: Path, scan: str, viewpoints: Collection[str]) -> Iterator[Row]:
    """Yield a row for each view of ``viewpoints``, sorted by viewpoint and view."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise WaywordError(f"{path} holds {excerpt(content)}. {_LAYOUT}")
    if lost := sorted(set(viewpoints) - content.keys()):
        raise WaywordError(
            f"{path} has no captions for viewpoint {listing(lost)} of scan {scan}. Fetch the file "
            "again, or caption those too."
        )
    numbers = [str(view) for view in range(VIEWS)]
    for name in sorted(viewpoints):
        where, views = f"{path}, viewpoint {name}", content[name]
        if isinstance(views, list):
            views = _from_headings(views, where)
        if not isinstance(views, dict):
            raise WaywordError(f"{where} holds {excerpt(views)}. {_LAYOUT}")
        if lost := [number for number in numbers if number not in views]:
            raise WaywordError(f"{where} lacks view {listing(lost)}. {_LAYOUT}")
        if others := sorted(views.keys() - set(numbers)):
            raise WaywordError(f"{where} has a view named {listing(others)}. {_LAYOUT}")
        for view, number in enumerate(numbers):
            yield {"viewpoint": name, "view": view} | _view(views[number], f"{where}, view {view}")
