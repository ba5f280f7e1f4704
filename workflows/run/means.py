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
from wayword.workflows.figures.falls import Fall, falls_of, falls_table
from wayword.workflows.figures.results_table import SELDOM, arrange, judge_note, side_by_side
from wayword.workflows.figures.table_formats import draw_table
from wayword.workflows.run.evaluation import Scored
from wayword.workflows.summaries import results_tables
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


def _recorded(scored: Iterable[Scored], scores: Path) -> list[Scoring]:
    """Return the scoring that holds each of a command's results, under its run's plain name."""
    found = []
    for one in scored:
        result = one.result
        own = results_of(scores, (one.run, result.dataset, result.split))
        same = [s for s in own if s.covers(result.predictions, result.signature, ())]
        found.append(replace(same[-1], run=one.run))
    return found


def summary_notes(scored: Iterable[Scored], scores: Path) -> list[str]:
    """Return what a reader of a run's scores must know: of each split, and of who judged them."""
    plain = [one for one in scored if not one.result.perturbation]
    scorings = _recorded(plain, scores)
    noted = ((one.split, s.about_references) for one, s in zip(plain, scorings, strict=True))
    about = (f"{split}: {note}" for split, note in noted if note)
    return list(filter(None, [*dict.fromkeys(about), judge_note(scorings)]))


def sweep_tables(scored: Iterable[Scored], work: Path) -> str:
    """Return a sweep's results as `wayword table` shows them, and any falls."""
    scorings = _recorded(scored, work / "scores")
    groups: dict[str, list[Scoring]] = {}
    for scoring in (scoring for scoring in scorings if not scoring.perturbation):
        groups.setdefault(stem(scoring.run), []).append(scoring)
    tables = side_by_side(arrange(groups, scorings))
    drawn = [draw_table(table, None, Format.text, "interval") for table in tables]
    return "\n\n".join(filter(None, [*drawn, falls_table(falls_of(scorings), Format.text)]))


def scored_falls(scored: Iterable[Scored], scores: Path, metrics: Sequence[str] = ()) -> list[Fall]:
    return falls_of(_recorded(scored, scores), metrics)


def scored_summary(scored: Sequence[Scored], scores: Path, falls: Sequence[Fall]) -> str:
    """Return a command's plain results, what qualifies them, and the falls of the perturbed."""
    tables = results_tables([(s.run, s.result) for s in scored if not s.result.perturbation])
    notes = "\n".join([tables, *summary_notes(scored, scores)])
    return "\n\n".join(filter(None, [notes, falls_table(falls, Format.text)]))
