"""The figure of falls: a panel for each split and metric, and a row for each perturbation."""

from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure

from wayword.scoring.scale import scale
from wayword.workflows.figures.charts import STYLE, Charts
from wayword.workflows.figures.falls import Fall
from wayword.workflows.figures.table_formats import metric_title


def _title(fall: Fall) -> str:
    return f"{fall.dataset} {fall.split.replace('_', ' ')}: {metric_title(fall.metric)}"


@rc_context(STYLE)
def falls_figure(falls: Sequence[Fall]) -> Figure:
    titles = list(dict.fromkeys(map(_title, falls)))
    systems = list(dict.fromkeys(fall.system for fall in falls))
    names = list(dict.fromkeys(fall.perturbation for fall in falls))
    height = 1 + len(names) * (0.12 + 0.07 * len(systems))
    charts = Charts(titles, systems, "Fall, with its 95% interval", height)
    for fall in falls:
        shift = 0.7 * (systems.index(fall.system) - (len(systems) - 1) / 2) / len(systems)
        row, stroke = names.index(fall.perturbation) + shift, charts.stroke(fall.system)
        axes, times = charts.panels[titles.index(_title(fall))], scale(fall.metric)
        axes.plot([times * fall.low, times * fall.high], [row, row], **stroke)
        axes.plot(times * fall.fall, row, "o", color=stroke["color"], markersize=3.5)
    for axes in charts.panels:
        axes.axvline(0, color="0.4", linewidth=0.8)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    return charts.figure
