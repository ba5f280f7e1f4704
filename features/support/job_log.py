"""What each ``wayword run`` or ``build`` did, kept beside the scores for SQL."""

import logging
from pathlib import Path
from typing import Any

import pyarrow as pa

from wayword.features.support.files import check_format, publish_json, read_record
from wayword.features.support.locations import files_under
from wayword.features.support.processes import is_alive

log = logging.getLogger(__name__)

FORMAT = 1
STATES = ("built", "reused", "failed", "stale")
"""``stale`` work was not attempted: in a dry run, or because something before it failed."""

_TEXT = pa.string()
VERSIONS = pa.struct(dict.fromkeys(("wayword", "python", "torch"), _TEXT))
_COUNTS = dict.fromkeys(STATES, pa.int64())
_RUNS = pa.schema(
    {
        **dict.fromkeys(("record", "command", "recipe"), _TEXT),
        "sets": pa.list_(_TEXT),
        "started": pa.timestamp("us"),
        "seconds": pa.float64(),
        **dict.fromkeys(("status", "error", "host"), _TEXT),
        **_COUNTS,
        "versions": VERSIONS,
    }
)
_STAGES = pa.schema(
    {
        **dict.fromkeys(("record", "stage", "name"), _TEXT),
        **_COUNTS,
        "seconds": pa.float64(),
        **dict.fromkeys(("why", "error"), _TEXT),
    }
)


def write_record(scores: Path, record: dict[str, Any]) -> None:
    publish_json(scores / "records" / f"{record['record']}.json", {"format": FORMAT, **record})


def read_records(scores: Path) -> list[dict[str, Any]]:
    """Return the records, oldest first, each with its totals."""
    records = []
    for name in sorted(n for n in files_under(scores / "records") if n.endswith(".json")):
        record = read_record(path := scores / "records" / name)
        if not isinstance(record, dict) or not {"format", "status", "stages"} <= record.keys():
            log.warning("The record %s is damaged, and is left out.", path)
            continue
        check_format(record["format"], FORMAT, path)
        # A record is not renewed during a long stage, so another machine's may well be running.
        if record["status"] == "running" and not is_alive(record["process"], patience=7 * 86_400):
            record["status"] = "killed"
        records.append(record | {s: sum(stage[s] for stage in record["stages"]) for s in STATES})
    return records


def record_tables(scores: Path) -> dict[str, pa.Table]:
    records = read_records(scores)
    stages = [stage | {"record": r["record"]} for r in records for stage in r["stages"]]
    return {
        "runs": pa.Table.from_pylist(records, _RUNS),
        "stages": pa.Table.from_pylist(stages, _STAGES),
    }
