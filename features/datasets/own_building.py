"""A navigation graph from a small table of positions and links, for a user's own building."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.navgraph import MAX_VIEWPOINTS, NavGraph, level_pose
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.item_files import read_items
from wayword.features.support.records import as_id, fields
from wayword.features.vision.images import SUFFIXES

log = logging.getLogger(__name__)

_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|count)\W*", re.IGNORECASE)
_NAME_COLUMNS = ("viewpoint", "name", "id", "image", "panorama")
_OTHER_COLUMNS = ("x", "y", "z", "heading", "links")
_UNIT = re.compile(r"_?[(\[](m|deg|degrees|°|rad|radians)[)\]]$")


def _name(value: Any, where: str) -> str:
    name = as_id(value, where)
    return Path(name).stem if Path(name).suffix.lower() in SUFFIXES else name


def _number(record: dict[str, Any], key: str, where: str, decimal_commas: bool) -> float:
    text = (
        str(record[key])
        .strip()
        .replace("\N{MINUS SIGN}", "-")
        .removesuffix("°" if key == "heading" else "m")
    )
    if not decimal_commas and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise WaywordError(
            f"{where}: {key} is {text}, which could hold a decimal or a thousands comma. Use a "
            "point."
        )
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise WaywordError(f"{where}: {key} must be a number, not {excerpt(record[key])}.")
    return number


def _links(value: Any, known: dict[str, int], where: str) -> list[int]:
    """Links are separated by commas, semicolons or bars, or by spaces if the names hold none."""
    parts = (
        value
        if isinstance(value, list)
        else re.split(r"[,;|]", "" if value is None else str(value))
    )
    names = [_name(part, where) for part in parts if str(part).strip()]
    names = [word for name in names for word in ([name] if name.lower() in known else name.split())]
    names = [_name(name, where) for name in names]
    if unknown := [name for name in names if name.lower() not in known]:
        raise WaywordError(
            f"{where} links to {listing(unknown)}, which no row names. Add or mend it."
        )
    return [known[name.lower()] for name in names]


def _is_summary(record: dict[str, Any], path: Path) -> bool:
    """Tell a spreadsheet's row of totals, which has such a name and links to nothing."""
    name = str(next((record[key] for key in _NAME_COLUMNS if key in record), "")).strip()
    links = str(record.get("links") or "")
    if summary := bool(_SUMMARY.fullmatch(name) and re.fullmatch(r"\s*0?\s*", links)):
        log.info("%s: the row %s is not a viewpoint, and is passed over.", path, name)
    return summary


def _radians(headings: Floats, unit: str | None, path: Path) -> Floats:
    """Convert headings. With no stated unit they are degrees, unless they could be radians."""
    if unit in ("rad", "radians"):
        return headings
    # A full turn, even if it was rounded up.
    if unit is None and 0 < (largest := np.abs(headings).max()) <= 6.3:
        raise WaywordError(
            f"{path}: no heading is above {largest:g}, so they may be radians and not degrees. "
            'Name the column "heading (rad)" or "heading (deg)".'
        )
    return np.radians(headings)


def read_building(path: Path, scan: str) -> NavGraph:
    """Read rows of viewpoint, x, y, links and, if wanted, z and heading.

    Positions are metres with z up. ``heading`` is where the middle of the panorama looks, in
    degrees clockwise from +y. A link needs listing at one of its ends only.
    """
    items = read_items(path, _NAME_COLUMNS, "Add a header such as viewpoint,x,y,z,heading,links.")
    if not isinstance(items, list) or not 2 <= len(items) <= MAX_VIEWPOINTS:
        raise WaywordError(
            f"{path}: expected a row for each of 2 to {MAX_VIEWPOINTS:,} viewpoints."
        )
    # A header may give its unit, as in "x (m)".
    records = [fields(item, path) for item in items]
    units = {_UNIT.sub("", k): found[1] for k in records[0] if (found := _UNIT.search(k))}
    records = [{_UNIT.sub("", k): v for k, v in record.items()} for record in records]
    records = [record for record in records if not _is_summary(record, path)]
    columns = list(dict.fromkeys(key for record in records for key in record))
    key = next((name for name in _NAME_COLUMNS if name in columns), "viewpoint")
    # A misspelt optional column would silently give every viewpoint the default.
    strange = [
        c
        for c in columns
        if c not in (key, *_OTHER_COLUMNS) and not c.startswith(("note", "comment", "remark"))
    ]
    wanted = {key, "x", "y", "links", *(c for c in columns if c in _OTHER_COLUMNS)}
    if strange or any(not wanted <= record.keys() for record in records):
        raise WaywordError(
            f"{path} has the columns {listing(columns)}. Each row needs viewpoint, x, y and links, "
            "and may have z, heading and notes."
        )
    names = [_name(record[key], f"{path}, row {i}") for i, record in enumerate(records, 1)]
    known = {name.lower(): i for i, name in enumerate(names)}
    if len(known) < len(names):
        repeated = [name for i, name in enumerate(names) if known[name.lower()] != i]
        raise WaywordError(f"{path} has more than one row for {listing(repeated)}. Keep one.")
    numeric = [c for c in _OTHER_COLUMNS[:4] if c in columns]
    commas = any(
        re.search(r",(\d{1,2}|\d{4,})\b", str(record[c])) for record in records for c in numeric
    )
    places, adjacent = np.zeros((len(names), 4)), np.zeros((len(names), len(names)), bool)
    for i, record in enumerate(records):
        where = f"{path}, viewpoint {names[i]}"
        places[i] = [
            _number(record, c, where, commas) if c in numeric else 0.0 for c in _OTHER_COLUMNS[:4]
        ]
        adjacent[i, _links(record["links"], known, where)] = True
    if any("°" in str(record.get("heading")) for record in records):
        units["heading"] = "°"
    headings = _radians(places[:, 3], units.get("heading"), path)
    poses = np.stack([level_pose(*place) for place in zip(places[:, :3], headings, strict=True)])
    np.fill_diagonal(adjacent, False)
    graph = NavGraph(scan, tuple(names), poses, np.ones(len(names), bool), adjacent | adjacent.T)
    if not adjacent.any():
        raise WaywordError(
            f"{path} links no two viewpoints. List each one's neighbours under links."
        )
    for a, b, metres in zip(
        graph.moves.source, graph.moves.target, graph.moves.distance, strict=True
    ):
        if not metres:
            raise WaywordError(
                f"{path}: {names[a]} and {names[b]} are linked and have the same position."
            )
    graph.check_metres(path)
    return graph
