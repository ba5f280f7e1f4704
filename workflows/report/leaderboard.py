"""Corpus values with their intervals, in groups that may be ranked together."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.result import Result
from wayword.scoring.scale import decimals, scale, scale_note
from wayword.scoring.significance import (
    ROUGH_SAMPLES,
    compare_all,
    intervals,
    mean_interval,
    resample,
)
from wayword.scoring.storage.groups import systems
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.storage.transcripts import usage

# What papers report comes first, since a narrow window cannot show every column.
_HEADLINE = ("spice", "spice_d", "bleu_4", "cider", "meteor", "rouge_l", "turn_accuracy")
# The first of these that a run has orders its items, and ranks its table.
_RANKING = ("spice_d", "spice", "cider", "bleu_4", "rgspl", "gp", "sr", "tc", "ndtw")
_ORDERING = ("spice_d", "spice", "cider", "bleu_4", "ndtw", "gp", "spl")


def _first(preferred: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for name in (*preferred, *names) if name in names), None)


def _in_order(names: Collection[str]) -> list[str]:
    return [
        name for name in dict.fromkeys([*_HEADLINE, *metric_registry(), *names]) if name in names
    ]


def leaderboard_row(scoring: Scoring, result: Result) -> dict[str, Any]:
    """Return a run's row of the leaderboard, with unscaled values."""
    used = usage(result.items)
    return {
        "run": scoring.run,
        "agent": used and used._asdict(),
        "references": scoring.about_references,
        "sparse": [name for name in result.metrics if scoring.is_sparse(name)],
        "dataset": result.dataset,
        "split": result.split,
        "perturbation": scoring.perturbation,
        "signature": result.signature,
        "kind": scoring.kind,
        "items": len(result.items),
        "missing": result.missing,
        "combination": result.combination,
        "values": {name: result.metrics[name] for name in _in_order(result.metrics)},
        "counts": result.counts,
        "intervals": intervals(resample(result)),
        "order": _first(_ORDERING, list(result.metrics)),
    }


def paired_tests(sides: Mapping[str, Sequence[Result]]) -> dict[str, dict[str, list[float]]]:
    """Test each two of a board's runs or groups of seeds as `wayword compare` does.

    Under the key "A B" each metric has B's value minus A's, its interval's ends and p.
    """
    keys = list(sides)
    return {
        f"{keys[a]} {keys[b]}": {
            test.metric: [
                round(value, 6) for value in (test.difference, test.low, test.high, test.p)
            ]
            for test in tests
        }
        for (a, b), tests in compare_all(list(sides.values())).items()
    }


def _mean_of_seeds(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the parts of a leaderboard's row in which a group of seeds differs from one run."""
    names = [name for name in seeds[0]["values"] if all(name in seed["values"] for seed in seeds)]
    means = {n: mean_interval(np.array([seed["values"][n] for seed in seeds])) for n in names}
    return {
        "values": {name: mean for name, (mean, _) in means.items()},
        "intervals": {name: [mean - half, mean + half] for name, (mean, half) in means.items()},
        "counts": {n: round(np.mean([seed["counts"][n] for seed in seeds])) for n in names},
    }


def _systems(
    rows: Sequence[int], scorings: Sequence[Scoring], entries: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Group a board's runs as `wayword table` does. A system's ``key`` is that of its tests."""
    place, found = {scorings[row].file: row for row in rows}, []
    for label, seeds in systems([scorings[row] for row in rows]).items():
        own = [place[seed.file] for seed in seeds]
        system: dict[str, Any] = {"key": ",".join(map(str, own)), "rows": own}
        if len(own) > 1:
            system |= {"run": label} | _mean_of_seeds([entries[row] for row in own])
        found.append(system)
    return found


def boards(
    scorings: Sequence[Scoring], entries: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Group rows, by their positions, into a table for each split and signature."""
    groups: dict[tuple[str, str, str, str], list[int]] = {}
    for number, row in enumerate(entries):
        key = row["dataset"], row["split"], row["kind"], row["signature"]
        groups.setdefault(key, []).append(number)
    tables, places = [], Counter(key[:3] for key in groups)
    perturbed = {key: bool(scorings[rows[0]].perturbation) for key, rows in groups.items()}
    for key in sorted(groups, key=lambda key: (perturbed[key], "unseen" not in key[1], key)):
        rows = groups[key]
        names = _in_order({name: 0 for row in rows for name in entries[row]["values"]})
        tables.append(
            {
                "rows": rows,
                "systems": _systems(rows, scorings, entries),
                "metrics": names,
                "units": scale_note(names),
                "rank": _first(_RANKING, names),
                "samples": ROUGH_SAMPLES,
                "apart": places[key[:3]] > 1,
            }
        )
    return tables


def metric_styles(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    """Say how each metric is shown, and whether more is better (1) or worse (-1)."""
    lower = {
        name for metric_class in metric_registry().values() for name in metric_class.lower_is_better
    }
    return {
        name: {"scale": scale(name), "digits": decimals(name), "better": -1 if name in lower else 1}
        for name in dict.fromkeys(
            [*metric_registry(), *(name for row in rows for name in row["values"])]
        )
    }
