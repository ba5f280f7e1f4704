"""Reading the outdoor benchmarks' map: nodes.txt, links.txt, pois.txt and poi_links.txt."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.navgraph import STREETS
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.places import Places, kind_of
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.files import read_text

Columns = Mapping[str, Callable[[str], Any]]

_METRES_A_DEGREE = 111_195
_DECIMAL = re.compile(r"(^|[,;\t|])\W*\d+(\.\d+)?\W*($|[,;\t|])")


def _within(most: float) -> Callable[[str], float]:
    def number(cell: str) -> float:
        if not abs(value := float(cell)) <= most:
            raise ValueError
        return value

    return number


def _tags(cell: str) -> dict[str, Any]:
    quoted = cell.startswith('{""')  # by a spreadsheet
    return dict(json.loads(cell.replace('""', '"') if quoted else cell))


_POSITION: Columns = {"latitude": _within(90), "longitude": _within(180)}
NODE: Columns = {"id": str, "yaw": _within(720), **_POSITION}
_LINK: Columns = {"from": str, "heading": _within(720), "to": str}
_POI: Columns = {"id": str, **_POSITION, "tags": _tags}
_POI_LINK: Columns = {"node": str, "heading": str, **_POSITION, "place": str}


def read_columns(path: Path, columns: Columns) -> list[Sequence[Any]]:
    """Return the first columns of a table. Lines with no number above its rows are passed over."""
    rows: list[list[Any]] = []
    separator, last = "", len(columns) - 1
    splits = last if "tags" in columns else last + 1
    for number, line in enumerate(re.split("\r\n?|\n", read_text(path)), 1):
        if not line.strip(",;\t| ") or not (rows or _DECIMAL.search(line)):
            continue
        separator = separator or max(",;\t|", key=line.partition("{")[0].count)
        cells = line.split(separator, splits)[: last + 1]
        try:
            rows.append([f(c.strip('" ')) for f, c in zip(columns.values(), cells, strict=True)])
        except (TypeError, ValueError, RecursionError):
            raise WaywordError(
                f"{path}, line {number}: expected {', '.join(columns)}, not {excerpt(line)}. "
                "Check that this is the right file, and that it is whole."
            ) from None
    if not rows:
        raise WaywordError(f"{path} has no row of {', '.join(columns)}.")
    return list(zip(*rows, strict=True))


def street_files(folder: Path) -> dict[str, Path]:
    """Find a map's files by name, or none if the folder has no nodes. Places may be in ../osm."""

    def find(name: str, *folders: Path) -> dict[str, Path]:
        paths = (where / f"{name}.txt{end}" for where in folders for end in ("", ".gz"))
        return next(({name: path} for path in paths if path.is_file()), {})

    if not (found := find("nodes", folder)):
        return {}
    if not (links := find("links", folder)):
        raise WaywordError(f"{folder} has nodes.txt and no links.txt. Add it.")
    if places := find("pois", folder, folder.absolute().parent / "osm"):
        places |= find("poi_links", places["pois"].parent)
    return found | links | places


def _projection(latitudes: Sequence[float], longitudes: Sequence[float]) -> Callable[..., Floats]:
    """Return what maps latitudes and longitudes to metres east and north of a map's middle."""
    north, east = (round((min(each) + max(each)) / 2, 2) for each in (latitudes, longitudes))
    scale = np.array([math.cos(math.radians(north)), 1]) * _METRES_A_DEGREE
    return lambda lat, lon: ((np.column_stack([lon, lat]) - (east, north)) * scale).round(2)


def _read_places(files: Mapping[str, Path], project: Callable[..., Floats]) -> Places:
    ids, *position, tags = read_columns(files["pois"], _POI)
    number = {name: i for i, name in enumerate(ids)}
    rows = set(zip(range(len(ids)), *position, strict=True))
    if "poi_links" in files:
        # The published file also links a few ids that have no tags, and so are nothing to see.
        *_, latitudes, longitudes, linked = read_columns(files["poi_links"], _POI_LINK)
        points = zip(linked, latitudes, longitudes, strict=True)
        rows |= {(number[name], *point) for name, *point in points if name in number}
    owner, north, east = zip(*sorted(rows), strict=True)
    names = tuple(" ".join(str(own.get("name") or "").split()) for own in tags)
    return Places(names, tuple(map(kind_of, tags)), project(north, east), np.array(owner))


def read_streets(files: Mapping[str, Path]) -> StreetGraph:
    """Read the whole map, from what :func:`street_files` found."""
    names, yaws, *position = read_columns(files["nodes"], NODE)
    index = {name: i for i, name in enumerate(names)}
    if len(index) < len(names):
        twice = next(name for i, name in enumerate(names) if index[name] != i)
        raise WaywordError(f"{files['nodes']} has the node {twice} twice. Keep one.")
    sources, headings, targets = read_columns(files["links"], _LINK)
    try:
        ends = np.array([[index[name] for name in column] for column in (sources, targets)])
    except KeyError as error:
        raise WaywordError(
            f"{files['links']} links {error.args[0]}, which {files['nodes']} lacks. Use the two "
            "files of one map."
        ) from None
    first = np.unique(ends[0] * len(names) + ends[1], return_index=True)[1]
    first = first[ends[0, first] != ends[1, first]]
    project, yaw = _projection(*position), np.radians(yaws)
    poses = np.zeros((len(names), 4, 4))
    poses[:, 0, 0] = poses[:, 1, 2] = np.cos(yaw).round(9)
    poses[:, 0, 2], poses[:, 1, 0] = np.sin(yaw).round(9), -np.sin(yaw).round(9)
    poses[:, 2, 1], poses[:, 3, 3], poses[:, :2, 3] = -1, 1, project(*position)
    links = ends[0, first], ends[1, first], np.radians(headings)[first] % math.tau
    places = partial(_read_places, files, project) if "pois" in files else None
    return StreetGraph(STREETS, names, poses, links, places)
