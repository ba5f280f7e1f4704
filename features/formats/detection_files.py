"""Importing detections from JSON, JSON Lines or Parquet, in one streaming pass."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wayword.features.geometry import VIEWS
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import SCHEMAS, write_table
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.progress import progress
from wayword.features.support.records import as_id, fields, stream_records
from wayword.features.vision.detectors.labels import clean_label

_SPOOL_ROWS = 200_000
_REQUIRED = frozenset(("scan", "viewpoint", "view", "label"))


def write_detections(folder: Path, rows: pa.Table, examined_all: bool) -> Meta:
    """Write a scan's detections. A row with no label says that its view was examined."""
    order = [("viewpoint", "ascending"), ("view", "ascending")]
    found = rows.filter(pc.is_valid(rows["label"]))
    found = found.sort_by([*order, ("score", "descending"), ("label", "ascending")])
    write_table(folder, "detections", found)
    if not examined_all:
        views = rows.group_by(["viewpoint", "view"]).aggregate([]).sort_by(order)
        write_table(folder, "examined", views.select(["viewpoint", "view"]))
    return {
        "detections": len(found),
        "examined": "all" if examined_all else "listed",
        "labels": sorted(pc.unique(found["label"]).to_pylist()),
    }


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def _parse(record: Any, where: str) -> tuple[str, dict[str, Any]]:
    if not (isinstance(record, dict) and record.keys() >= _REQUIRED and "score" in record):
        record = fields(record, where)
    if missing := sorted(_REQUIRED - record.keys()):
        raise WaywordError(
            f"{where} lacks {listing(missing)}. A detection has scan, viewpoint, view, label, "
            "score and, if known, box."
        )
    view = _number(record["view"])
    if not (0 <= view < VIEWS and view.is_integer()):
        raise WaywordError(f"{where}: view must be 0 to 35, not {excerpt(record['view'])}.")
    row: dict[str, Any] = {"viewpoint": as_id(record["viewpoint"], where), "view": int(view)}
    label, box = record["label"], record.get("box")
    if label is not None and (not isinstance(label, str) or clean_label(label) is not None):
        if not isinstance(label, str) or not label.strip():
            raise WaywordError(f"{where}: label must be a class name, not {excerpt(label)}.")
        score = _number(record.get("score"))
        if not 0 <= score <= 1:
            raise WaywordError(
                f"{where}: score must be 0 to 1, not {excerpt(record.get('score'))}."
            )
        if box is not None:
            box = [_number(x) for x in box] if isinstance(box, list) else []
            if len(box) != 4 or any(x != x for x in box):
                raise WaywordError(f"{where}: box must be four numbers: x1, y1, x2, y2.")
        row |= {"label": clean_label(label), "score": score, "box": box}
    return as_id(record["scan"], where), row


@dataclass
class SpooledDetections:
    """One scan's rows in scratch files."""

    examined_all: bool
    files: list[Path] = field(default_factory=list)
    checksum: int = 0

    @property
    def digest(self) -> str:
        """Of the scan's rows, whatever their order."""
        return hex(self.checksum)

    def write(self, folder: Path) -> Meta:
        parts = [SCHEMAS["detections"].empty_table(), *map(pq.read_table, self.files)]
        return write_detections(folder, pa.concat_tables(parts), self.examined_all)


def spool_detections(
    path: Path, viewpoints: Mapping[str, Collection[str]], examined_all: bool, scratch: Path
) -> dict[str, SpooledDetections]:
    """Split a table by scan. A scan with no row gets no entry, since it may not be examined."""
    scans: dict[str, SpooledDetections] = defaultdict(lambda: SpooledDetections(examined_all))
    waiting: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def flush(count: int) -> None:
        for number, (scan, rows) in enumerate(waiting.items()):
            scans[scan].files.append(scratch / f"{count}-{number}.parquet")
            pq.write_table(pa.Table.from_pylist(rows, SCHEMAS["detections"]), scans[scan].files[-1])
        waiting.clear()

    records = progress("detections", unit="row", iterable=stream_records(path))
    for count, (where, record) in enumerate(records, 1):
        scan, row = _parse(record, where)
        # A mistyped id would otherwise leave its real viewpoint looking empty.
        if scan in viewpoints and row["viewpoint"] not in viewpoints[scan]:
            raise WaywordError(f"{where}: the graph of {scan} has no viewpoint {row['viewpoint']}.")
        waiting[scan].append(row)
        scans[scan].checksum += int.from_bytes(hashlib.sha256(repr(row).encode()).digest())
        if count % _SPOOL_ROWS == 0:
            flush(count)
    flush(0)
    if not scans.keys() & viewpoints.keys():
        raise WaywordError(
            f"{path} has no row for any scan of the graphs ({listing(viewpoints, 3)}). "
            f"Its scans are: {listing(scans, 3) or 'none'}."
        )
    return dict(scans)
