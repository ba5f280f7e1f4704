"""Corpus values with their intervals, in groups that may be ranked together."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wayword.scoring.metrics.interface import families
from wayword.scoring.result import Result
from wayword.scoring.scale import decimals, scale, scale_note
from wayword.scoring.significance import compare_all, intervals, resample
from wayword.scoring.storage.tables import Scoring

SAMPLES = 2_000

# What papers report comes first, since a narrow window cannot show every column.
_HEADLINE = ("spice", "spice_d", "bleu_4", "cider", "meteor", "rouge_l", "turn_accuracy")
# The first of these that a run has orders its items, and ranks its table.
_RANKING = ("spice_d", "spice", "cider", "bleu_4", "rgspl", "gp", "sr", "ndtw")
_ORDERING = ("spice_d", "spice", "cider", "bleu_4", "ndtw", "gp", "spl")


def _first(preferred: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for name in (*preferred, *names) if name in names), None)


def _in_order(names: Collection[str]) -> list[str]:
    return [name for name in dict.fromkeys([*_HEADLINE, *families(), *names]) if name in names]


def leaderboard_row(scoring: Scoring, result: Result) -> dict[str, Any]:
    """Return a run's row of the leaderboard, with unscaled values."""
    return {
        "run": scoring.run,
        "references": scoring.about_references,
        "sparse": [name for name in result.metrics if scoring.is_sparse(name)],
        "dataset": result.dataset,
        "split": result.split,
        "signature": result.signature,
        "kind": scoring.kind,
        "items": len(result.items),
        "missing": result.missing,
        "combination": result.combination,
        "values": {name: result.metrics[name] for name in _in_order(result.metrics)},
        "counts": result.counts,
        "intervals": intervals(resample(result, SAMPLES)),
        "order": _first(_ORDERING, list(result.metrics)),
    }


def paired_tests(results: Mapping[int, Result]) -> dict[str, dict[str, list[float]]]:
    """Test each two of a board's rows as `wayword compare` does.

    Under the key "A B" each metric has row B's value minus row A's, its interval's ends and p.
    """
    rows = list(results)
    return {
        f"{rows[a]} {rows[b]}": {
            test.metric: [
                round(value, 6) for value in (test.difference, test.low, test.high, test.p)
            ]
            for test in tests
        }
        for (a, b), tests in compare_all(list(results.values())).items()
    }


def boards(standings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Group rows, by their positions, into a table for each split and signature."""
    groups: dict[tuple[str, str, str, str], list[int]] = {}
    for number, row in enumerate(standings):
        key = row["dataset"], row["split"], row["kind"], row["signature"]
        groups.setdefault(key, []).append(number)
    tables, places = [], Counter(key[:3] for key in groups)
    for key in sorted(groups, key=lambda key: ("unseen" not in key[1], key)):
        rows = groups[key]
        names = _in_order({name: 0 for row in rows for name in standings[row]["values"]})
        tables.append(
            {
                "rows": rows,
                "metrics": names,
                "units": scale_note(names),
                "rank": _first(_RANKING, names),
                "samples": SAMPLES,
                "apart": places[key[:3]] > 1,
            }
        )
    return tables


def metric_styles(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    """Say how each metric is shown, and whether more is better (1) or worse (-1)."""
    lower = {name for family in families().values() for name in family.lower_is_better}
    return {
        name: {"scale": scale(name), "digits": decimals(name), "better": -1 if name in lower else 1}
        for name in dict.fromkeys(name for row in rows for name in row["values"])
    }
