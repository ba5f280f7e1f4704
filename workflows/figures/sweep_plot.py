"""A sweep for a paper: each metric against one setting."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.scale import scale
from wayword.scoring.significance import intervals, resample
from wayword.scoring.storage.groups import other_settings
from wayword.scoring.storage.names import stem
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.storage.training_views import flat_settings
from wayword.workflows.figures.charts import STYLE, Charts
from wayword.workflows.figures.results_table import Column, Spread, Table, TableRow
from wayword.workflows.figures.table_formats import metric_title, split_title

_LOG_RANGE = 30
"""Positive settings whose greatest is this many times their least are put on a log scale."""
_TICK_CHARACTERS = 40
"""About how many fit side by side under a panel."""

Axis = Literal["names", "linear", "log"]
Point = tuple[float, float, float]
"""A value, and how far its bar reaches below and above it."""


@dataclass
class _Line:
    """Systems whose recorded settings differ in one key alone."""

    label: str
    first: Scoring
    rows: dict[str, TableRow] = field(default_factory=dict)
    """By the key's value."""


def _lines(table: Table, key: str) -> list[_Line]:
    # A sweep names its runs by the end of the key, and by a value that may hold hyphens.
    said = rf"-(?:{re.escape(key)}|{re.escape(key.rpartition('.')[2])})=.*?"
    in_name = re.compile(said + r"(?=-[\w.]+=|(?:-greedy|-backtracking)?$)")
    lines: list[_Line] = []
    for row in sorted(table.rows, key=lambda row: max(s.time for s in row.scorings), reverse=True):
        scoring = row.scorings[0]
        if key not in (settings := flat_settings(scoring)):
            continue
        label = in_name.sub("", stem(scoring.name))
        namesakes = [line for line in lines if in_name.sub("", stem(line.first.name)) == label]
        alike = (line for line in namesakes if set(other_settings(line.first, scoring)) <= {key})
        if (line := next(alike, None)) is None:
            apart = [k for other in namesakes for k in other_settings(other.first, scoring)]
            detail = ", ".join(f"{k}={settings[k]}" for k in dict.fromkeys(apart) if k != key)
            lines.append(line := _Line(f"{label} ({detail})" if detail else label, scoring))
        line.rows.setdefault(str(settings[key]), row)
    return sorted((line for line in lines if len(line.rows) > 1), key=lambda line: line.label)


def _places(values: Sequence[str]) -> tuple[dict[str, float], Axis]:
    """Return each value's place along the axis, and what kind of axis that is."""
    try:
        places = {value: float(value) for value in values}
    except ValueError:
        return {value: number for number, value in enumerate(sorted(set(values)))}, "names"
    least, greatest = min(places.values()), max(places.values())
    return places, "log" if 0 < _LOG_RANGE * least <= greatest else "linear"


def _draw(
    axes: Axes,
    column: Column,
    lines: Sequence[_Line],
    strokes: Sequence[dict[str, Any]],
    point: Callable[[TableRow, Column], Point | None],
    names: Mapping[str, str],
) -> None:
    places, axis = _places([value for line in lines for value in line.rows])
    for number, (line, stroke) in enumerate(zip(lines, strokes, strict=True)):
        # Nothing lies between two names, so their points stand side by side, and are not joined.
        shift = 0.4 * (number - (len(lines) - 1) / 2) / len(lines) if axis == "names" else 0
        points = {places[value] + shift: point(row, column) for value, row in line.rows.items()}
        if shown := sorted((place, *own) for place, own in points.items() if own):
            across, means, *bars = zip(*shown, strict=True)
            joined: dict[str, Any] = {"linestyle": ""} if axis == "names" else {}
            axes.errorbar(across, means, bars, marker="o", capsize=3, **stroke | joined)
    axes.set_xscale("log" if axis == "log" else "linear")
    ticks = [names[value] for value in places]
    crowded = axis == "names" and len(ticks) * max(map(len, ticks)) > _TICK_CHARACTERS
    slant: dict[str, Any] = {"rotation": 20, "ha": "right"} if crowded else {}
    axes.set_xticks(list(places.values()), ticks, **slant)
    if axis == "names":
        axes.set_xlim(-0.5, len(places) - 0.5)
    axes.minorticks_off()


def _varied(tables: Sequence[Table]) -> list[str]:
    firsts = [row.scorings[0] for table in tables for row in table.rows]
    return sorted({key for a in firsts for b in firsts for key in other_settings(a, b)})


@rc_context(STYLE)
def sweep_figure(
    tables: Sequence[Table],
    key: str,
    metrics: Sequence[str],
    spread: Spread,
    renamed: Callable[[list[str]], Mapping[str, str]] = lambda names: {n: n for n in names},
) -> Figure:
    """Draw a panel for each column of the tables, with the values that those would show.

    ``renamed`` gives the names to show for the lines and for the setting's values.
    """
    swept = [(table, lines) for table in tables if (lines := _lines(table, key))]
    if not swept:
        raise WaywordError(
            f"No two of these runs differ in {key} alone. The settings that they differ in are: "
            f"{listing(_varied(tables), 30) or 'none'}."
        )
    panels = [(column, lines) for table, lines in swept for column in table.columns(metrics)]
    if not panels:
        raise WaywordError(f"None of these runs has {listing(metrics)}. Score them with it.")
    every = [line for _, lines in swept for line in lines]
    names = renamed([name for line in every for name in (line.label, *line.rows)])
    titles = [f"{split_title(split)}: {metric_title(metric)}" for (split, metric), _ in panels]
    charts = Charts(titles, (names[line.label] for line in every), key)
    over_paths: dict[Path, dict[str, list[float]]] = {}
    bars: set[str] = set()

    def point(row: TableRow, column: Column) -> Point | None:
        split, metric = column
        if not (cell := row.cell(split, metric, spread)).mean:
            return None
        if cell.margin:
            bars.add(f"{'95% intervals' if spread == 'interval' else 'the sd'} over seeds")
            return float(cell.mean), float(cell.margin), float(cell.margin)
        (run,) = row.seeds(split)
        if run.file not in over_paths:
            over_paths[run.file] = intervals(resample(run.load()))
        if metric not in over_paths[run.file]:
            return float(cell.mean), np.nan, np.nan
        bars.add("95% intervals over paths for single runs")
        low, high = (scale(metric) * end - float(cell.mean) for end in over_paths[run.file][metric])
        return float(cell.mean), max(-low, 0), max(high, 0)

    for axes, (column, lines) in zip(charts.panels, panels, strict=True):
        strokes = [charts.stroke(names[line.label]) for line in lines]
        _draw(axes, column, lines, strokes, point, names)
    if bars:
        charts.figure.suptitle(f"Bars are {', and '.join(sorted(bars))}.", size=8, wrap=True)
    return charts.figure
