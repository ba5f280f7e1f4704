"""Training curves for a paper."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.scale import scale
from wayword.scoring.storage.tables import active, list_scorings
from wayword.workflows.figures.charts import STYLE, Charts
from wayword.workflows.figures.table_formats import metric_title, split_title
from wayword.workflows.report.curves import Curve, chosen_runs, lines_by_kind, read_curves

log = logging.getLogger(__name__)

Panel = dict[str, dict[int, list[float]]]
"""Each line's seeds' values, by label and iteration."""


def _panels(curves: Sequence[Curve], names: Sequence[str]) -> list[tuple[str, Panel]]:
    """Return each panel's title and values. Metrics are scaled as in tables."""
    panels: dict[tuple[int, str], Panel] = {}
    for kind, lines in enumerate(lines_by_kind(curves)):
        logged = ((line, series) for line in lines for run in line.runs for series in run["series"])
        for line, series in logged:
            name = series["name"]
            if names and name.lower() not in names:
                continue
            factor = scale(name) if name in metric_registry() else 1
            said = metric_title(name) if name in metric_registry() else name.replace("_", " ")
            panel = panels.setdefault((kind, f"{split_title(series['split'])}: {said}"), {})
            for iteration, value in series["points"]:
                panel.setdefault(line.label, {}).setdefault(iteration, []).append(factor * value)
    return [(title, panel) for (_, title), panel in panels.items()]


@rc_context(STYLE)
def curves_figure(
    work: Path, runs: Sequence[str], names: Sequence[str], logarithmic: bool
) -> Figure:
    """Draw the values of these ``names`` that these ``runs`` logged, or by default all of both."""
    if not (curves := read_curves(work / "runs")):
        raise WaywordError(f"No run in {work} has logged a step. Name a work folder with --work.")
    if runs:
        _, curves = chosen_runs(runs, active(list_scorings(work / "scores")), curves)
    if not curves:
        raise WaywordError(f"{listing(runs)} has no training curves in {work}.")
    logged = {series["name"].lower() for curve in curves for series in curve["series"]}
    if unknown := [name for name in names if name not in logged]:
        raise WaywordError(
            f"These runs logged no {listing(unknown)}, but {listing(sorted(logged), 30)}."
        )
    panels = _panels(curves, names)
    labels = (label for _, panel in panels for label in panel)
    charts = Charts([title for title, _ in panels], labels, "Iteration")
    for axes, (title, panel) in zip(charts.panels, panels, strict=True):
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        for label, values in panel.items():
            iterations, stroke = sorted(values), charts.stroke(label)
            seeds = [values[iteration] for iteration in iterations]
            mean, low, high = np.transpose([(np.mean(own), min(own), max(own)) for own in seeds])
            axes.plot(iterations, mean, marker="o" if len(iterations) == 1 else "", **stroke)
            axes.fill_between(iterations, low, high, color=stroke["color"], alpha=0.2, linewidth=0)
        if logarithmic and axes.dataLim.ymin <= 0:
            log.warning("%s has values of 0 or less, so its scale is linear.", title)
        elif logarithmic:
            axes.set_yscale("log")
            # The default labels are mathematical text, which is turned off.
            axes.yaxis.set_major_formatter("{x:g}")
            is_narrow = axes.dataLim.ymax < 10 * axes.dataLim.ymin
            axes.yaxis.set_minor_formatter("{x:g}" if is_narrow else "")
    return charts.figure
