"""A sweep for a paper: each metric against one setting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib import rc_context
from matplotlib.figure import Figure

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.storage.groups import other_settings
from wayword.scoring.storage.names import stem
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.storage.training_views import flat_settings
from wayword.workflows.figures.charts import STYLE, Charts
from wayword.workflows.figures.results_table import Row, Spread, Table
from wayword.workflows.figures.table_formats import metric_title, split_title

_LOG_RANGE = 30
"""Positive settings whose greatest is this many times their least are put on a log scale."""


@dataclass
class _Line:
    """Systems whose recorded settings differ in one key alone."""

    label: str
    first: Scoring
    rows: dict[str, Row] = field(default_factory=dict)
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


def _places(values: Sequence[str]) -> tuple[dict[str, float], bool]:
    """Return each value's place along the axis, and whether that is logarithmic."""
    try:
        places = {value: float(value) for value in values}
    except ValueError:
        return {value: number for number, value in enumerate(sorted(set(values)))}, False
    least, greatest = min(places.values()), max(places.values())
    return places, 0 < _LOG_RANGE * least <= greatest


def _varied(tables: Sequence[Table]) -> list[str]:
    firsts = [row.scorings[0] for table in tables for row in table.rows]
    return sorted({key for a in firsts for b in firsts for key in other_settings(a, b)})


@rc_context(STYLE)
def sweep_figure(
    tables: Sequence[Table], key: str, metrics: Sequence[str], spread: Spread
) -> Figure:
    """Draw a panel for each column of the tables, with the values that those would show."""
    swept = [(table, lines) for table in tables if (lines := _lines(table, key))]
    if not swept:
        raise WaywordError(
            f"No two of these runs differ in {key} alone. The settings that they differ in are: "
            f"{listing(_varied(tables), 30) or 'none'}."
        )
    panels = [(column, lines) for table, lines in swept for column in table.columns(metrics)]
    if not panels:
        raise WaywordError(f"None of these runs has {listing(metrics)}. Score them with it.")
    titles = [f"{split_title(split)}: {metric_title(metric)}" for (split, metric), _ in panels]
    charts = Charts(titles, (line.label for _, lines in swept for line in lines), key)
    for axes, (column, lines) in zip(charts.panels, panels, strict=True):
        places, logarithmic = _places([value for line in lines for value in line.rows])
        for line in lines:
            cells = {places[value]: row.cell(*column, spread) for value, row in line.rows.items()}
            shown = sorted((place, cell) for place, cell in cells.items() if cell.mean)
            axes.errorbar(
                [place for place, _ in shown],
                [float(cell.mean) for _, cell in shown],
                [float(cell.margin or "nan") for _, cell in shown],
                marker="o",
                capsize=3,
                **charts.stroke(line.label),
            )
        axes.set_xscale("log" if logarithmic else "linear")
        axes.set_xticks(list(places.values()), list(places))
        axes.minorticks_off()
    return charts.figure
