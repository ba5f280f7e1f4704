"""A grid of line charts with one legend, which curves and sweeps are drawn on."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLOURS = ("#d55e00", "#009e73", "#aa3377", "#0072b2", "#946b00", "#332288")
"""These stay apart for readers with the common kinds of colour blindness."""
STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9}
"""For ``rc_context``. A dollar in a run's name stays one."""
_DASHES = ("-", "--", ":", "-.")
_ACROSS = 3


class Charts:
    """A panel for each title. A label has one colour and dash in all of them."""

    def __init__(
        self, titles: Sequence[str], labels: Iterable[str], across: str, tall: float = 2.4
    ) -> None:
        """``tall`` is a panel's height in inches."""
        self._labels = list(dict.fromkeys(labels))
        columns, rows = min(len(titles), _ACROSS), math.ceil(len(titles) / _ACROSS)
        # In inches. A legend's column holds about fourteen characters to the inch.
        longest = 0.7 + max(map(len, self._labels)) / 14
        width = max(3.2 * columns, longest)
        abreast = int(width // longest)
        height = tall * rows + 0.2 * math.ceil(len(self._labels) / abreast)
        self.figure = Figure((width, height), layout="constrained")
        self.panels: list[Axes] = []
        for number, title in enumerate(titles, 1):
            axes = self.figure.add_subplot(rows, columns, number, title=title, xlabel=across)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            self.panels.append(axes)
        keys = [Line2D([], [], **self.stroke(label)) for label in self._labels]
        self.figure.legend(
            keys, self._labels, loc="outside lower center", ncols=abreast, frameon=False
        )

    def stroke(self, label: str) -> dict[str, Any]:
        dash, colour = divmod(self._labels.index(label), len(COLOURS))
        return {"color": COLOURS[colour], "linestyle": _DASHES[dash % len(_DASHES)]}
