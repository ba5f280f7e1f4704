"""What SQL can learn of how each run was made: its settings, and its training curves."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from wayword.features.support.locations import files_under
from wayword.scoring.storage.tables import Scoring

_SETTINGS = pa.schema(dict.fromkeys(("run", "key", "value"), pa.string()))
_CURVE_FILES = pa.schema(dict.fromkeys(("run", "folder", "stage", "file"), pa.string()))


def _flattened(values: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{above}{key}.")
        else:
            yield above + key, value if isinstance(value, str | None) else json.dumps(value)


def flat_settings(scoring: Scoring) -> dict[str, str | None]:
    """Return a run's recorded settings as text, by the keys that ``--set`` takes."""
    return dict(_flattened(scoring.origin.get("settings", {})))


def settings_table(scorings: Sequence[Scoring]) -> pa.Table:
    """Return a row for each setting of each run that a recipe scored."""
    rows = dict.fromkeys(
        (scoring.run, *setting)
        for scoring in scorings
        for setting in flat_settings(scoring).items()
    )
    return pa.Table.from_pylist(
        [dict(zip(_SETTINGS.names, r, strict=True)) for r in rows], _SETTINGS
    )


def curve_files(scores: Path, scorings: Sequence[Scoring]) -> pa.Table:
    """List the curves under the ``runs`` folder beside the scores, under their runs' names.

    A model that has no score yet goes by the name of its folder.
    """
    runs = scores.absolute().parent / "runs"
    rows: list[dict[str, str]] = []
    names: dict[str, dict[str, None]] = {}
    for scoring in scorings:
        names.setdefault(scoring.origin.get("folder", ""), {})[scoring.run] = None
    for file in sorted(files_under(runs)):
        if file.endswith("/metrics.jsonl") and file.count("/") >= 2:
            name, attempt, *stage, _ = file.split("/")
            about = {"folder": f"{name}/{attempt}", "stage": "/".join(stage) or "training"}
            about["file"] = str(runs / file)
            rows += ({"run": run} | about for run in names.get(about["folder"], [name]))
    return pa.Table.from_pylist(rows, _CURVE_FILES)
