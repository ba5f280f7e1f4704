"""A paper's table of results: systems as rows, and splits as groups of columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.metrics.interface import families
from wayword.scoring.signatures import agree
from wayword.scoring.significance import mean_interval
from wayword.scoring.storage.groups import group_of, members
from wayword.scoring.storage.tables import Scoring
from wayword.workflows.tabular import Format, Marked, latex_text, render

_SELDOM = {"spice_d_released", "spice_object", "spice_attribute", "spice_relation", "opsr"}
_SELDOM |= {"bleu_2", "bleu_3"}
"""Papers seldom show these, so a table has them only when it is asked to."""
_TITLES = {"cider": "CIDEr", "ndtw": "nDTW", "turn_accuracy": "Turns", "det_spl": "SFPL"}

Seeds = dict[str, list[Scoring]]
"""One system's scorings, by split."""


class Cell(NamedTuple):
    mean: str
    margin: str
    """Half the width of the 95% interval over seeds, or nothing for a single run."""
    best: bool = False


@dataclass
class Table:
    """Systems that may be ranked together: on each split, their signatures agree."""

    systems: dict[str, Seeds] = field(default_factory=dict)

    @property
    def scorings(self) -> list[Scoring]:
        return [s for seeds in self.systems.values() for runs in seeds.values() for s in runs]

    def admits(self, seeds: Seeds) -> bool:
        others = [scoring for runs in seeds.values() for scoring in runs]
        return all(
            _about(a) == _about(b) and (a.split != b.split or agree(a.signature, b.signature))
            for a in self.scorings
            for b in others
        )

    def columns(self, metrics: Sequence[str] | None) -> list[tuple[str, str]]:
        """Return each column's split and metric. Seen houses come first, as in the papers."""
        scorings = self.scorings
        splits = sorted({s.split for s in scorings}, key=lambda s: ("test" in s, "unseen" in s, s))
        every = dict.fromkeys([*families(), *(name for s in scorings for name in s.metrics)])
        names = metrics or [name for name in every if name not in _SELDOM]
        had = {(s.split, name) for s in scorings for name in s.metrics}
        return [(split, name) for split in splits for name in names if (split, name) in had]

    def column(self, split: str, metric: str) -> list[Cell]:
        family = families().get(metric)
        scale, digits = (1, 2) if family and metric in family.metres else (100, 1)
        cells = []
        for seeds in self.systems.values():
            values = [run.metrics.get(metric, np.nan) for run in seeds.get(split, [])]
            if not values or np.isnan(values).any():
                cells.append(Cell("", ""))
                continue
            mean, margin = (f"{scale * v:.{digits}f}" for v in mean_interval(np.array(values)))
            cells.append(Cell(mean, margin * (len(values) > 1)))
        shown = [float(cell.mean) for cell in cells if cell.mean]
        # A shorter path is not in itself a better one.
        if len(shown) < 2 or metric == "pl":
            return cells
        best = min(shown) if family and metric in family.lower_is_better else max(shown)
        return [cell._replace(best=bool(cell.mean) and float(cell.mean) == best) for cell in cells]

    @property
    def caption(self) -> str:
        scorings = self.scorings
        counts = sorted({len(runs) for seeds in self.systems.values() for runs in seeds.values()})
        seeds = [count for count in counts if count > 1]
        return (
            f"{scorings[0].dataset}{', on part of a split' * any(s.missing for s in scorings)}. "
            "Distances are metres, and the other metrics are times 100."
            + f" Means of {listing(seeds)} seeds have 95% intervals."
            * bool(seeds)
        )


def _about(scoring: Scoring) -> tuple[str, bool]:
    return scoring.dataset, scoring.signature.startswith("routes")


def _systems(scorings: Sequence[Scoring], names: Sequence[str]) -> dict[str, list[Scoring]]:
    found: dict[str, list[Scoring]] = {}
    for name in names or ["*"]:
        if not (runs := members(name, scorings)):
            known = listing(sorted({s.run for s in scorings}), 30) or "none"
            raise WaywordError(f"There is no run named {name}. The runs are: {known}.")
        for run in sorted(runs, key=lambda run: run[0].run) if "*" in name else runs:
            # Runs that are listed with commas are one system's seeds.
            label = name if "," in name or name == run[0].run else group_of(run[0].run)
            own = found.setdefault(label, [])
            own += [scoring for scoring in run if scoring not in own]
    return found


def arrange(scorings: Sequence[Scoring], names: Sequence[str]) -> list[Table]:
    """Sort the named systems, or all of them, into as few tables as their signatures allow."""
    tables: list[Table] = []
    for label, own in _systems(scorings, names).items():
        for about in dict.fromkeys(map(_about, own)):
            seeds: Seeds = {}
            for scoring in (scoring for scoring in own if _about(scoring) == about):
                seeds.setdefault(scoring.split, []).append(scoring)
            if not Table({label: seeds}).admits(seeds):
                raise WaywordError(
                    f"The seeds of {label} have different signatures, and cannot be averaged. "
                    "Score them in the same way."
                )
            if (table := next((t for t in tables if t.admits(seeds)), None)) is None:
                tables.append(table := Table())
            table.systems[label] = seeds
    return tables


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.upper().replace("_", "-"))


def _split_title(split: str) -> str:
    return split.replace("_", " ").capitalize()


def _latex(
    table: Table, columns: Sequence[tuple[str, str]], rows: Mapping[str, Sequence[Cell]]
) -> str:
    def shown(cell: Cell) -> str:
        mean = cell.mean.replace("-", "$-$") or "--"
        return (rf"\textbf{{{mean}}}" if cell.best else mean) + rf" $\pm$ {cell.margin}" * bool(
            cell.margin
        )

    groups, rules, first = [], [], 2
    for split, count in Counter(split for split, _ in columns).items():
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(_split_title(split))}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    # The braces keep a leading [ or * from being read as an argument of the line before.
    body = [[f"{{{latex_text(name)}}}", *map(shown, cells)] for name, cells in rows.items()]
    head = ["System", *(latex_text(_title(metric)) for _, metric in columns)]
    lines = [" & ".join(cells) + r" \\" for cells in (["", *groups], head, *body)]
    return "\n".join(
        [
            f"% {' '.join(table.caption.split())} It needs the package booktabs.",
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
            *(r"\toprule", lines[0], " ".join(rules), lines[1], r"\midrule", *lines[2:]),
            *(r"\bottomrule", r"\end{tabular}"),
        ]
    )


def draw_table(table: Table, metrics: Sequence[str] | None, style: Format) -> str | None:
    """Return a table as text in some format, or None if it has none of the metrics."""
    if not (columns := table.columns(metrics)):
        return None
    cells = zip(*(table.column(*column) for column in columns), strict=True)
    rows = dict(zip(table.systems, cells, strict=True))
    if style is Format.latex:
        return _latex(table, columns, rows)
    if style in (Format.csv, Format.json):
        names = [f"{split} {metric}{end}" for split, metric in columns for end in ("", " margin")]
        values = [
            [name, *(float(text) if text else None for cell in own for text in cell[:2])]
            for name, own in rows.items()
        ]
        return render(["system", *names], values, style)
    mark = "**" if style is Format.markdown else "*"

    def shown(cell: Cell) -> str:
        mean = f"{mark * (style is Format.markdown)}{cell.mean}{mark}" if cell.best else cell.mean
        return mean + f" ± {cell.margin}" * bool(cell.margin)

    # Only a group's first column names its split, which keeps the table narrow.
    firsts = dict(reversed(columns))
    head = [f"{_split_title(s)}: " * (firsts[s] == m) + _title(m) for s, m in columns]
    body = [[name, *(Marked(shown(cell)) for cell in own)] for name, own in rows.items()]
    note = " * marks the best." * (
        style is Format.text and any(c.best for own in rows.values() for c in own)
    )
    return f"{render(['System', *head], body, style)}\n\n{table.caption}{note}"
