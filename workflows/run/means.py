"""The summaries of runs, sweeps and ablations: means over seeds, and what qualifies them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wayword.scoring.scale import scale, scale_note
from wayword.scoring.significance import mean_interval
from wayword.scoring.storage.names import stem
from wayword.scoring.storage.tables import Scoring, results_of
from wayword.workflows.figures.results_table import COST, SELDOM, arrange, judge_note
from wayword.workflows.figures.table_formats import draw_table
from wayword.workflows.run.evaluation import Scored
from wayword.workflows.tabular import Format, render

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
    for mean in means:
        if (metric := mean["metric"]) not in SELDOM:
            value, margin = (f"{scale(metric) * mean[key]:.1f}" for key in ("mean", "margin"))
            cells = tables.setdefault(mean[table_key], {}).setdefault(mean[row_key], {})
            cells[metric] = f"{value} ± {margin}" if mean["seeds"] > 1 else value
    shown = []
    for table, rows in tables.items():
        names = list(dict.fromkeys(name for cells in rows.values() for name in cells))
        lines = [[row, *(cells.get(name, "") for name in names)] for row, cells in rows.items()]
        shown.append(render([table, *names], lines, Format.text))
    note = scale_note(mean["metric"] for mean in means)
    if any(mean["seeds"] > 1 for mean in means):
        note += " Means of seeds have 95% intervals."
    return "\n\n".join(shown) + f"\n{note}"


def _recorded(scored: Iterable[Scored], work: Path) -> list[Scoring]:
    """Return the scoring that holds each of a command's results, under its run's plain name."""
    found = []
    for one in scored:
        result = one.result
        own = results_of(work / "scores", (one.run, result.dataset, result.split))
        same = [s for s in own if s.covers(result.predictions, result.signature, ())]
        found.append(replace(same[-1], run=one.run))
    return found


def summary_notes(scored: Iterable[Scored], work: Path) -> list[str]:
    """Return what a reader of a run's scores must know: of each split, and of who judged them."""
    scorings = _recorded(scored, work)
    about = (f"{s.split}: {s.about_references}" for s in scorings if s.about_references)
    return list(filter(None, [*dict.fromkeys(about), judge_note(scorings)]))


def sweep_tables(scored: Iterable[Scored], work: Path) -> str:
    """Return a sweep's results as `wayword table` shows them, with any cost."""
    scorings = _recorded(scored, work)
    groups: dict[str, list[Scoring]] = {}
    for scoring in scorings:
        groups.setdefault(stem(scoring.run), []).append(scoring)
    drawn = []
    for table in arrange(groups, scorings):
        names = dict.fromkeys([*(name for _, name in table.columns(None)), COST])
        drawn.append(draw_table(table, list(names), Format.text, "interval"))
    return "\n\n".join(filter(None, drawn))
