"""Training curves, from each run's ``metrics.jsonl``."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint, read_record
from wayword.features.support.locations import files_under
from wayword.scoring.storage.names import matching, stem
from wayword.scoring.storage.tables import Scoring
from wayword.training.engine.keys import LABELS

Points = list[tuple[int, float]]
"""Iterations and values."""


Curve = dict[str, Any]
"""What a folder logged in one stage: its ``series``, ``run``, ``seed``, ``settings`` and so on."""


@dataclass
class Line:
    """The curves of runs that differ only in their seed."""

    runs: list[Curve]
    name: str
    detail: str = ""
    """The settings that set it apart from the other lines of its charts."""
    label: str = ""
    """Its name, with the detail where another line has that name too."""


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


def read_curves(runs: Path) -> list[Curve]:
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


def chosen_runs(
    names: Sequence[str], scorings: Sequence[Scoring], curves: Sequence[Curve]
) -> tuple[list[Scoring], list[Curve]]:
    """Keep the runs that some names stand for.

    A folder has the name that first asked for it, so its curves may take a chosen run's instead.
    """
    shown = matching({*(s.run for s in scorings), *(curve["run"] for curve in curves)}, names)
    kept = [scoring for scoring in scorings if scoring.run in shown]
    called = {scoring.origin.get("folder"): scoring.run for scoring in kept}
    called |= {curve["folder"]: curve["run"] for curve in curves if curve["run"] in shown}
    return kept, [c | {"run": called[c["folder"]]} for c in curves if c["folder"] in called]


def _seeds(curves: Sequence[Curve]) -> Iterator[list[Curve]]:
    alike: dict[str, list[Curve]] = {}
    for curve in curves:
        key = fingerprint(stem(curve["run"]), curve["stage"], curve["settings"])
        alike.setdefault(key, []).append(curve)
    for same in alike.values():
        if len({curve["seed"] for curve in same}) == len(same):
            yield same
        else:  # Two folders with one seed differ in something else, such as their data.
            yield from ([curve] for curve in same)


def _lines(curves: Sequence[Curve]) -> list[Line]:
    pairs = {pair for curve in curves for pair in curve["settings"].items()}
    choices, lines = Counter(key for key, _ in pairs), []
    for runs in _seeds(curves):
        first = runs[0]
        name = stem(first["run"]) if len(runs) > 1 else first["run"]
        apart = (f"{key}={value}" for key, value in first["settings"].items() if choices[key] > 1)
        detail = ", ".join(text for text in apart if text not in name)
        lines.append(Line(runs, f"{name} {first['stage']}".strip(), detail))
    names = Counter(line.name for line in lines)
    twins = Counter((line.name, line.detail) for line in lines)
    for line in lines:
        if twins[line.name, line.detail] > 1:
            folder = line.runs[0]["folder"].partition("/")[2]
            line.detail = ", ".join(filter(None, (line.detail, folder)))
        line.label = f"{line.name} ({line.detail})" if names[line.name] > 1 else line.name
    return lines


def lines_by_kind(curves: Sequence[Curve]) -> list[list[Line]]:
    """Group curves by the metrics that validate them, since only such models' losses compare."""
    kinds: dict[frozenset[str], list[Curve]] = {}
    for curve in curves:
        validated = frozenset(s["name"] for s in curve["series"] if s["split"] != "train")
        kinds.setdefault(validated, []).append(curve)
    return [_lines(kind) for kind in kinds.values()]
