"""REVERIE's candidate objects at each viewpoint, and what was detected over their boxes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.store.perturbed import as_shown
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table

Row = Mapping[str, Any]


class CandidateObject(NamedTuple):
    id: str
    largest: Row
    """Its row of the objects table, for the view in which its box is largest."""
    views: int
    """How many views show it."""
    labels: list[tuple[str, float]]
    """Each detection in those views, with its score times its overlap with the box."""


def _area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    """Return two boxes' intersection over their union."""
    shared = _area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])
    return shared / (_area(a) + _area(b) - shared) if shared else 0


def _detected(snapshot: Snapshot, scan: str) -> dict[tuple[str, int], list[Row]]:
    if snapshot.shown:
        return as_shown(snapshot, scan, _detected)
    table = read_table(snapshot.open("detections", scan), "detections")
    found: dict[tuple[str, int], list[Row]] = {}
    for row in table.filter(table["box"].is_valid()).to_pylist():
        found.setdefault((row["viewpoint"], row["view"]), []).append(row)
    return found


def candidate_objects(
    snapshot: Snapshot, scans: Collection[str], detections: bool
) -> dict[tuple[str, str], list[CandidateObject]]:
    """List the objects by scan and viewpoint. Without ``detections``, they have no labels."""
    table = read_table(snapshot.open("objects", "all"), "objects")
    seen: dict[tuple[str, str, str], list[Row]] = {}
    for box in table.filter(pc.is_in(table["scan"], pa.array([*scans]))).to_pylist():
        seen.setdefault((box["scan"], box["viewpoint"], box["object"]), []).append(box)
    detected = {scan: _detected(snapshot, scan) if detections else {} for scan in scans}
    found: dict[tuple[str, str], list[CandidateObject]] = {}
    for (scan, viewpoint, name), rows in seen.items():
        labels = [
            (other["label"], other["score"] * _overlap(box["box"], other["box"]))
            for box in rows
            for other in detected[scan].get((viewpoint, box["view"]), ())
        ]
        largest = max(rows, key=lambda row: _area(row["box"]))
        candidate = CandidateObject(name, largest, len(rows), labels)
        found.setdefault((scan, viewpoint), []).append(candidate)
    return found
