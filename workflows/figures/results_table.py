"""A paper's table of results: systems as rows, and benchmarks' splits as groups of columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, starmap
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from wayword.features.support.errors import listing
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.scale import decimals, scale
from wayword.scoring.signatures import shared_part
from wayword.scoring.significance import mean_interval
from wayword.scoring.storage.evaluation_protocol import protocol_of
from wayword.scoring.storage.groups import as_seeds, comparable, difference, systems
from wayword.scoring.storage.names import called, is_list, named, stem
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.storage.transcripts import usage

SELDOM = {"spice_d_released", "spice_object", "spice_attribute", "spice_relation", "opsr"}
SELDOM |= {"bleu_2", "bleu_3"}
"""Papers seldom show these, so a table has them only when it is asked to."""
COST = "cost"
"""The column of what an LLM agent's replies cost on a split, which is no metric."""

Column = tuple[str, str]
"""A split and a metric."""
Spread = Literal["interval", "sd"]
"""What stands after the mean of seeds: half of Student's 95% interval, or their deviation."""


class Cell(NamedTuple):
    mean: str = ""
    margin: str = ""
    """The spread over seeds, or nothing for a single run."""
    items: int | None = None
    """How many items have a value, for a metric that some may lack. Of seeds it is the mean."""
    best: bool = False


@dataclass
class TableRow:
    """A system that was scored here, or one whose figures are quoted."""

    label: str
    scorings: list[Scoring] = field(default_factory=list)
    quoted: dict[Column, str] = field(default_factory=dict)
    source: str = ""
    """Where the figures are quoted from."""

    def seeds(self, split: str) -> list[Scoring]:
        return [scoring for scoring in self.scorings if scoring.split == split]

    @cached_property
    def _agents(self) -> dict[Path, tuple[float | None, float]]:
        """The cost, and the share of episodes that gave up, of each scoring with a transcript."""
        loaded = ((s.file, s.load().items) for s in self.scorings if s.traced)
        return {
            file: (used.cost, used.gave_up / len(items))
            for file, items in loaded
            if (used := usage(items))
        }

    def gave_up(self, split: str) -> float | None:
        """Return the share of an LLM agent's episodes that ended on an unreadable reply."""
        shares = [self._agents[s.file][1] for s in self.seeds(split) if s.file in self._agents]
        return float(np.mean(shares)) if shares else None

    def _values(self, split: str, metric: str) -> list[float | None]:
        """Return each seed's value, on the scale that is shown."""
        if is_cost(metric):
            return [self._agents.get(seed.file, [None])[0] for seed in self.seeds(split)]
        values = (seed.metrics.get(metric) for seed in self.seeds(split))
        return [value and scale(metric) * value for value in values]

    def cell(self, split: str, metric: str, spread: Spread) -> Cell:
        seeds, known = self.seeds(split), self._values(split, metric)
        if not seeds or None in known:
            return Cell(self.quoted.get((split, metric), ""))
        mean, margin = mean_interval(values := np.array(known))
        digits = (2 if mean >= 1 else 4) if is_cost(metric) else decimals(metric)
        cell = Cell(f"{mean:.{digits}f}")
        if len(seeds) > 1:
            margin = values.std(ddof=1) if spread == "sd" else margin
            cell = cell._replace(margin=f"{margin:.{digits}f}")
        if not is_cost(metric) and any(seed.is_sparse(metric) for seed in seeds):
            cell = cell._replace(items=round(np.mean([seed.counts[metric] for seed in seeds])))
        return cell


def is_cost(name: str) -> bool:
    """Say whether a column is LLM agents' cost. A user's metric of that name comes first."""
    return name == COST and name not in metric_registry()


def _with_best(cells: Sequence[Cell], metric: str) -> list[Cell]:
    shown = [float(cell.mean) for cell in cells if cell.mean]
    # A shorter path is not in itself a better one, and nor is a cheaper run.
    if len(shown) < 2 or metric == "pl" or is_cost(metric):
        return list(cells)
    metric_class = metric_registry().get(metric)
    best = min(shown) if metric_class and metric in metric_class.lower_is_better else max(shown)
    return [cell._replace(best=bool(cell.mean) and float(cell.mean) == best) for cell in cells]


@dataclass
class Table:
    """Systems that may be ranked together: of one evaluation protocol, and one split signature."""

    rows: list[TableRow] = field(default_factory=list)

    @property
    def scorings(self) -> list[Scoring]:
        return [scoring for row in self.rows for scoring in row.scorings]

    def admits(self, row: TableRow) -> bool:
        return all(comparable(a, b) for a in self.scorings for b in row.scorings)

    def columns(self, metrics: Sequence[str] | None) -> list[Column]:
        """Return the columns that have a value. Seen scans come first, as in the papers."""
        had = dict.fromkeys((s.split, name) for s in self.scorings for name in s.metrics)
        had |= dict.fromkeys(column for row in self.rows for column in row.quoted)
        splits = sorted({split for split, _ in had}, key=lambda s: ("test" in s, "unseen" in s, s))
        every = dict.fromkeys([*metric_registry(), *(name for _, name in had)])
        names = metrics or [name for name in every | {COST: None} if name not in SELDOM]
        if COST in names:
            priced = (s for s in splits for row in self.rows if row.cell(s, COST, "sd").mean)
            had |= dict.fromkeys((split, COST) for split in priced)
        return [(split, name) for split in splits for name in names if (split, name) in had]

    def cells(self, columns: Sequence[Column], spread: Spread) -> list[tuple[Cell, ...]]:
        """Return each row's cells."""
        by_column = (
            _with_best([row.cell(split, metric, spread) for row in self.rows], metric)
            for split, metric in columns
        )
        return list(zip(*by_column, strict=True))


def judge_note(scorings: Sequence[Scoring]) -> str:
    """Name the runs whose faithfulness was judged by the checker that reranked their candidates."""

    def judges_itself(scoring: Scoring) -> bool:
        settings = scoring.origin.get("settings", {})
        decoding, judge = settings.get("decoding", {}), settings.get("evaluate", {}).get("checker")
        # A recipe without evaluate.checker has only one checker.
        same = decoding.get("check") and judge in (None, decoding.get("checker"))
        return bool(same) and "faithfulness" in scoring.metrics

    if not (runs := dict.fromkeys(stem(s.run) for s in scorings if judges_itself(s))):
        return ""
    return (
        f"The faithfulness of {listing(runs)} is inflated: the checker that judged the "
        "instructions also chose them. Name a second checker in evaluate.checker."
    )


def _protocol(scoring: Scoring) -> tuple[str, str]:
    return scoring.dataset, shared_part(protocol_of(scoring.signature))


def _plain(scorings: Sequence[Scoring]) -> list[Scoring]:
    """Leave out perturbed results, unless there are no others, as when their split was named."""
    return [scoring for scoring in scorings if not scoring.perturbation] or list(scorings)


def chosen(scorings: Sequence[Scoring], names: Sequence[str]) -> dict[str, list[Scoring]]:
    """Return the scorings that each name stands for.

    With no names, that is each run's last result for each protocol and set of references.
    """
    if names:
        return {name: _plain(named(name, scorings)) for name in names}
    scorings = _plain(scorings)
    last = {(s.name, s.split, _protocol(s)): s for s in scorings}
    # A recipe's references change only when its data is corrected.
    by_hand = [s for s in scorings if s.references and "settings" not in s.origin]
    on_each = {(s.name, s.split, _protocol(s), s.references): s for s in by_hand}
    return {"": list({s.file: s for s in (*last.values(), *on_each.values())}.values())}


def _rows(name: str, scorings: Sequence[Scoring], every: Sequence[Scoring]) -> list[TableRow]:
    listed = is_list(name, every)
    rows: list[TableRow] = []
    scorings = as_seeds(name, scorings) if listed else scorings
    for protocol in sorted(set(map(_protocol, scorings))):
        alike = [scoring for scoring in scorings if _protocol(scoring) == protocol]
        found = {name: alike} if listed else systems(alike)
        if called(name, every) and len(found) == 1:
            found = {name: alike}
        rows += (TableRow(label, own) for label, own in found.items())
    return rows


def arrange(wanted: dict[str, list[Scoring]], every: Sequence[Scoring]) -> list[Table]:
    """Sort what :func:`chosen` took from ``every`` into as few tables as signatures allow."""
    tables: list[Table] = []
    for name, scorings in wanted.items():
        for row in _rows(name, scorings, every):
            if (table := next((t for t in tables if t.admits(row)), None)) is None:
                tables.append(table := Table())
            if row not in table.rows:
                table.rows.append(row)
    return tables


def _may_stand_beside(first: Table, second: Table) -> bool:
    """Say whether two tables are of different benchmarks, and a label means one system in both."""
    a, b = first.scorings[0], second.scorings[0]
    namesakes = ((x, y) for x in first.rows for y in second.rows if x.label == y.label)
    pairs = (pair for x, y in namesakes for pair in product(x.scorings, y.scorings))
    return a.kind == b.kind and a.dataset != b.dataset and not any(starmap(difference, pairs))


def side_by_side(tables: Sequence[Table]) -> list[list[Table]]:
    """Group the tables that can share their rows. In a group, the first to be scored leads."""
    groups: list[list[Table]] = []
    for table in tables:
        fitting = (g for g in groups if all(_may_stand_beside(other, table) for other in g))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(table)
    return [sorted(group, key=lambda t: min(s.time for s in t.scorings)) for group in groups]
