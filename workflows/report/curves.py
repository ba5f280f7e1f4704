"""Training curves, from each run's ``metrics.jsonl``."""

import json
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import read_record
from wayword.features.support.locations import files_under
from wayword.training.engine.identity import LABELS

Points = list[tuple[int, float]]
"""Iterations and values."""


def _series(file: Path) -> list[dict[str, Any]]:
    found: dict[tuple[str, str], Points] = {}
    # What follows the last line end is nothing, or a line that is being written.
    for number, line in enumerate(file.read_bytes().split(b"\n")[:-1], 1):
        try:
            values = dict(json.loads(line))
            iteration, split = int(values.pop("iteration")), str(values.pop("split"))
            for name, value in values.items():
                found.setdefault((split, name), []).append((iteration, float(value)))
        except (ValueError, KeyError, TypeError):
            raise WaywordError(
                f"{file}, line {number}: expected a JSON object of iteration, split and numbers. "
                "Remove the line."
            ) from None
    return [{"split": s, "name": name, "points": points} for (s, name), points in found.items()]


def read_curves(runs: Path) -> list[dict[str, Any]]:
    """Return the curves of each ``runs/<name>/<id>``, and of stages such as its pretraining."""
    curves = []
    names = files_under(runs)
    for name in sorted(n for n in names if n.endswith("/metrics.jsonl") and n.count("/") >= 2):
        run, attempt, *stage, _ = name.split("/")
        if series := _series(runs / name):
            settings = read_record(runs / run / attempt / "settings.json") or {}
            own = {k: v for k, v in settings.items() if k not in (*LABELS, "seed", "init")}
            curves.append(
                {
                    "settings": {
                        k: v if isinstance(v, str) else json.dumps(v) for k, v in own.items()
                    },
                    "seed": settings.get("seed"),
                    "chooses": "log_likelihood" if stage else settings.get("select_metric"),
                    "run": run,
                    "folder": f"{run}/{attempt}",
                    "stage": "/".join(stage),
                    "finished": f"{run}/{attempt}/done.json" in names,
                    "series": series,
                }
            )
    return curves
