"""What a study found. Its finished walks are scored, and then analysed."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError
from wayword.scoring import publish
from wayword.scoring.ratings.crossed import Design
from wayword.scoring.ratings.study import krippendorff_alpha
from wayword.workflows.serve.study import read_graphs, read_participants, read_plan
from wayword.workflows.serve.walks import score_walks

Row = dict[str, Any]
MEASURES = ("success", "seconds", "rating")


def scored_walks(folder: Path, scores: Path) -> tuple[list[Row], int]:
    """Return a row for each finished walk, and the number of the others.

    Each system's walks are published in ``scores`` as the run ``STUDY-SYSTEM``.
    """
    plan, name = read_plan(folder), folder.resolve().name
    dealt = [(own.number, walk) for own in read_participants(folder) for walk in own.walks]
    graphs, rows = read_graphs(folder, plan), []
    for system, told in plan.systems.items():
        if not (own := [(n, w) for n, w in dealt if w.system == system and w.stage != "walk"]):
            continue
        routes = (replace(plan.routes[w.route], instructions=(told[w.route].text,)) for _, w in own)
        result = score_walks(list(zip(routes, (w.trail for _, w in own), strict=True)), graphs)
        publish(replace(result, dataset=name, split=plan.split), f"{name}-{system}", scores)
        for (number, walk), item in zip(own, result.items.to_pylist(), strict=True):
            rows.append(
                {
                    "participant": number,
                    "system": system,
                    "path_id": item["path_id"],
                    "item": item["item"],
                    "success": item["sr" if "sr" in result.metrics else "tc"],
                    "seconds": walk.seconds,
                    "rating": walk.rating,
                    "metrics": told[walk.route].metrics,
                }
            )
    if not rows:
        raise WaywordError(f"Nobody has finished a walk of {folder} yet.")
    return rows, len(dealt) - len(rows)


def _agreement(rows: list[Row], measure: str) -> float:
    by_instruction: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        if row[measure] is not None:
            by_instruction.setdefault((row["system"], row["path_id"]), []).append(row[measure])
    return krippendorff_alpha(by_instruction.values())


def analyse(rows: list[Row]) -> dict[str, Any]:
    """Return each system's means, their differences, agreement, and each metric's correlation."""
    design = Design([row["participant"] for row in rows], [row["path_id"] for row in rows])
    columns = {name: np.array([row[name] for row in rows], float) for name in MEASURES}
    told_by = np.array([row["system"] for row in rows])
    systems = list(dict.fromkeys(told_by.tolist()))

    def of(system: str, measure: str) -> Floats:
        return np.where(told_by == system, columns[measure], np.nan)

    means = {"success": design.share, "seconds": design.duration, "rating": design.mean}
    metrics = {
        name: np.array([row["metrics"].get(name) for row in rows], float)
        for name in dict.fromkeys(name for row in rows for name in row["metrics"])
    }
    return {
        "walks": len(rows),
        "participants": len({row["participant"] for row in rows}),
        "routes": len({row["path_id"] for row in rows}),
        "systems": {s: {m: means[m](of(s, m))._asdict() for m in MEASURES} for s in systems},
        "differences": [
            {"system": b, "minus": a}
            | {m: design.difference(of(a, m), of(b, m))._asdict() for m in MEASURES}
            for a, b in combinations(systems, 2)
        ],
        "agreement": {name: _agreement(rows, name) for name in ("success", "rating")},
        "metrics": {
            name: design.correlation(values, columns["success"])._asdict()
            for name, values in metrics.items()
        },
    }
