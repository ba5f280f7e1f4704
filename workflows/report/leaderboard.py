"""Corpus values with their intervals, in groups that may be ranked together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wayword.scoring.metrics import ROUTE, TEXT, additive
from wayword.scoring.result import Result
from wayword.scoring.significance import _by_unit, _draws

SAMPLES = 2_000

# What papers report comes first, since a narrow window cannot show every column.
_HEADLINE = ("spice", "spice_d", "bleu_4", "cider", "meteor", "rouge_l", "turn_accuracy")
_COLUMNS = tuple(dict.fromkeys(_HEADLINE + TEXT + ROUTE))
# The first of these that a run has orders its items, and ranks its table.
_RANKING = ("spice_d", "spice", "cider", "bleu_4", "sr")
_ORDERING = ("spice_d", "spice", "cider", "bleu_4", "ndtw")


def intervals(result: Result) -> dict[str, list[float]]:
    """Return each metric's 95% percentile interval, by resampling paths. One path gives none."""
    names, paths = np.unique(result.items["path_id"].to_pylist(), return_inverse=True)
    if len(names) < 2:
        return {}
    metrics = {name: additive(result.items, name) for name in result.metrics}
    sums = {name: _by_unit(metric, paths, len(names)) for name, metric in metrics.items()}
    blocks = [
        [metrics[name].value(counts @ sums[name]) for name in metrics]
        for counts, _ in _draws(len(names), SAMPLES, seed=0)
    ]
    bounds = np.nanquantile(np.concatenate(blocks, axis=1), [0.025, 0.975], axis=1)
    return dict(zip(metrics, bounds.T.tolist(), strict=True))


def _first(preferred: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for name in (*preferred, *names) if name in names), None)


def standing(run: str, result: Result) -> dict[str, Any]:
    """Return a run's row of the leaderboard, with unscaled values."""
    return {
        "run": run,
        "dataset": result.dataset,
        "split": result.split,
        "signature": result.signature,
        "kind": "routes" if result.items["text"].null_count else "instructions",
        "items": len(result.items),
        "missing": result.missing,
        "combination": result.combination,
        "values": {name: result.metrics[name] for name in _COLUMNS if name in result.metrics},
        "counts": result.counts,
        "intervals": intervals(result) if result.metrics else {},
        "order": _first(_ORDERING, list(result.metrics)),
    }


def boards(standings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Group rows, by their positions, into a table for each split and signature."""
    groups: dict[tuple[str, str, str, str], list[int]] = {}
    for number, row in enumerate(standings):
        key = row["dataset"], row["split"], row["kind"], row["signature"]
        groups.setdefault(key, []).append(number)
    tables = []
    for key in sorted(groups, key=lambda key: ("unseen" not in key[1], key)):
        rows = groups[key]
        names = [n for n in _COLUMNS if any(n in standings[row]["values"] for row in rows)]
        tables.append(
            {
                "rows": rows,
                "metrics": names,
                "rank": _first(_RANKING, names),
                "samples": SAMPLES,
                "apart": sum(other[:3] == key[:3] for other in groups) > 1,
            }
        )
    return tables


def metric_styles() -> dict[str, dict[str, int]]:
    """Say how each metric is shown, and whether more is better (1) or worse (-1)."""
    return {name: {"scale": 100, "digits": 1, "better": 1} for name in TEXT} | {
        name: {"scale": 1, "digits": 2, "better": -1}
        if name in ("pl", "ne")
        else {"scale": 1, "digits": 3, "better": 1}
        for name in ROUTE
    }
