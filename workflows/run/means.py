"""The results of trials as means over their seeds, with intervals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wayword.scoring.metrics.interface import families
from wayword.scoring.significance import mean_interval
from wayword.workflows.tabular import Format, render

_LEFT_OUT = ("spice_d_released", "bleu_2", "bleu_3")
"""Printed tables leave out these lesser metrics, and distances. JSON has them."""

Values = tuple[str, str, Mapping[str, float]]
"""One seed's table, row and metrics."""


def seed_means(values: Iterable[Values], table_key: str, row_key: str) -> list[dict[str, Any]]:
    """Return each row's mean of each metric, with the margin of its 95% interval."""
    groups: dict[tuple[str, str], list[Mapping[str, float]]] = {}
    for table, row, metrics in values:
        groups.setdefault((table, row), []).append(metrics)
    means = []
    for (table, row), seeds in groups.items():
        for metric in seeds[0]:
            if all(metric in seed for seed in seeds):
                mean, margin = mean_interval(np.array([seed[metric] for seed in seeds]))
                place = {table_key: table, row_key: row, "metric": metric}
                means.append(place | {"seeds": len(seeds), "mean": mean, "margin": margin})
    return means


def means_tables(means: Sequence[Mapping[str, Any]], table_key: str, row_key: str) -> str:
    tables: dict[str, dict[str, dict[str, str]]] = {}
    distances = [name for family in families().values() for name in family.metres]
    for mean in means:
        if mean["metric"] not in (*_LEFT_OUT, *distances):
            margin = f" ± {100 * mean['margin']:.1f}" if mean["seeds"] > 1 else ""
            cells = tables.setdefault(mean[table_key], {}).setdefault(mean[row_key], {})
            cells[mean["metric"]] = f"{100 * mean['mean']:.1f}{margin}"
    shown = []
    for table, rows in tables.items():
        names = list(dict.fromkeys(name for cells in rows.values() for name in cells))
        lines = [[row, *(cells.get(name, "") for name in names)] for row, cells in rows.items()]
        shown.append(render([table, *names], lines, Format.text))
    return "\n\n".join(shown) + "\nTimes 100: means over seeds, with 95% intervals by Student's t."
