"""A table of results as text, Markdown, LaTeX, CSV or JSON, with its caption."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from wayword.features.support.errors import listing
from wayword.scoring.scale import scale_note
from wayword.scoring.storage.evaluation_protocol import protocol_in_words
from wayword.workflows.figures.results_table import (
    Cell,
    Column,
    Spread,
    Table,
    TableRow,
    is_cost,
    judge_note,
)
from wayword.workflows.tabular import Format, Marked, caption, latex_text, render

_TITLES = {"cider": "CIDEr", "ndtw": "nDTW", "turn_accuracy": "Turns", "det_spl": "SFPL"}
_TITLES["cost"] = "Cost"
_QUOTED = "†"

Cells = Sequence[Sequence[Cell]]
"""By row and column."""


def metric_title(metric: str) -> str:
    return _TITLES.get(metric, metric.upper().replace("_", "-"))


def split_title(split: str) -> str:
    return split.replace("_", " ").capitalize()


def _splits(columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(split for split, _ in columns))


def _seed_note(table: Table, splits: Sequence[str], spread: Spread) -> str | None:
    counts = {
        row.label: [len(seeds) for seeds in map(row.seeds, splits) if seeds] for row in table.rows
    }
    several = {label: own for label, own in counts.items() if max(own, default=0) > 1}
    if not several:
        return None
    shown = "95% intervals" if spread == "interval" else "their standard deviations"
    numbers = {count for own in several.values() for count in own}
    if len(numbers) == 1:
        return f"Means of {numbers.pop()} seeds have {shown}."
    each = (f"{label} {' and '.join(map(str, dict.fromkeys(n)))}" for label, n in several.items())
    return f"Means of seeds ({', '.join(each)}) have {shown}."


def _gave_up_note(rows: Sequence[TableRow], splits: Sequence[str]) -> str:
    shares = [
        f"{share:.1%} for {row.label}" + (f" on {split}" if len(splits) > 1 else "")
        for row in rows
        for split in splits
        if (share := row.gave_up(split)) is not None
    ]
    said = f"The share of episodes that gave up, on an unreadable reply, is {', '.join(shares)}."
    return said if shares else ""


def _caption(
    table: Table, columns: Sequence[Column], cells: Cells, spread: Spread
) -> Iterator[str | None]:
    first, splits = table.scorings[0], _splits(columns)
    yield ", ".join(filter(None, (first.dataset, protocol_in_words(first.signature)))) + "."
    for split in splits:
        # One that was scored by an older version may know less of its references.
        said = (s.about_references for row in table.rows for s in row.seeds(split))
        if about := max(said, key=len, default=""):
            yield f"{split_title(split)}: {about}"
    if any(metric == "cider" for _, metric in columns):
        yield max(scoring.cider_note for scoring in table.scorings)
    names = {metric for _, metric in columns}
    if metrics := [name for name in names if not is_cost(name)]:
        yield scale_note(metrics)
    if any(map(is_cost, names)):
        yield "Cost is of all of a run's replies, and is blank where it is not known."
    yield _gave_up_note(table.rows, splits)
    if "faithfulness" in names:
        yield judge_note(table.scorings)
    yield _seed_note(table, splits, spread)
    if any(cell.items is not None for row in cells for cell in row):
        yield "n counts the items that have a value."
    if quoted := [row for row in table.rows if row.quoted]:
        sources = listing(dict.fromkeys(row.source for row in quoted if row.source), 100)
        where = f" from {sources}" if sources else ""
        yield f"{_QUOTED} marks figures that are quoted{where}, and were not scored here."


def _written(cell: Cell, best: str, plus_minus: str) -> str:
    """Write a cell. ``best`` is a pattern for a mean that is the best of its column."""
    text = best % cell.mean if cell.best else cell.mean
    if cell.margin:
        text += f" {plus_minus} {cell.margin}"
    if cell.items is not None:
        text += f" (n={cell.items})"
    return text


def _latex(table: Table, columns: Sequence[Column], cells: Cells, note: str) -> str:
    def shown(cell: Cell) -> str:
        return _written(cell, r"\textbf{%s}", r"$\pm$").replace("-", "$-$") or "--"

    def label(row: TableRow) -> str:
        # The braces keep a leading [ or * from being read as an argument of the line before.
        name = f"{{{latex_text(row.label)}}}"
        return name + r"$^\dagger$" if row.quoted else name

    groups, rules, first = [], [], 2
    for split, count in Counter(split for split, _ in columns).items():
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(split_title(split))}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    body = [[label(row), *map(shown, own)] for row, own in zip(table.rows, cells, strict=True)]
    head = ["System", *(latex_text(metric_title(metric)) for _, metric in columns)]
    lines = [" & ".join(parts) + r" \\" for parts in (["", *groups], head, *body)]
    return "\n".join(
        [
            caption(f"{note} It needs the package booktabs.", Format.latex),
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
            *(r"\toprule", lines[0], " ".join(rules), lines[1], r"\midrule", *lines[2:]),
            *(r"\bottomrule", r"\end{tabular}"),
        ]
    )


def _record(row: TableRow, columns: Sequence[Column], cells: Sequence[Cell]) -> dict[str, Any]:
    """Return a row's values, and then what a caption would say of it."""
    record: dict[str, Any] = {"system": row.label}
    notes: dict[str, Any] = {}
    for (split, metric), cell in zip(columns, cells, strict=True):
        record[f"{split} {metric}"] = float(cell.mean) if cell.mean else None
        record[f"{split} {metric} margin"] = float(cell.margin) if cell.margin else None
        if cell.items is not None:
            notes[f"{split} {metric} items"] = cell.items
        if seeds := row.seeds(split):
            notes[f"{split} seeds"] = len(seeds)
            notes[f"{split} references"] = seeds[0].about_references or None
            if references := seeds[0].references:
                notes[f"{split} in training houses"] = references.in_training_houses
            if (share := row.gave_up(split)) is not None:
                notes[f"{split} gave up"] = round(100 * share, 1)
            if metric == "faithfulness" and judge_note(seeds):
                notes["chosen by its judge"] = True
            notes["dataset"] = seeds[0].dataset
            notes["scored by"] = protocol_in_words(seeds[0].signature) or None
    if row.quoted:
        notes["quoted"] = row.source or True
    return record | notes


def _records(table: Table, columns: Sequence[Column], cells: Cells, style: Format) -> str:
    records = [_record(row, columns, own) for row, own in zip(table.rows, cells, strict=True)]
    names = list(dict.fromkeys(name for record in records for name in record))
    return render(names, [[record.get(name) for name in names] for record in records], style)


def _plain(table: Table, columns: Sequence[Column], cells: Cells, style: Format) -> str:
    head, begun = ["System"], set()
    for split, metric in columns:
        # Only a group's first column names its split, which keeps the table narrow.
        title = metric_title(metric)
        head.append(title if split in begun else f"{split_title(split)}: {title}")
        begun.add(split)
    best = "**%s**" if style is Format.markdown else "%s*"
    body = [
        [f"{row.label} {_QUOTED}" if row.quoted else row.label]
        + [Marked(_written(cell, best, "±")) for cell in own]
        for row, own in zip(table.rows, cells, strict=True)
    ]
    return render(head, body, style)


def draw_table(
    table: Table, metrics: Sequence[str] | None, style: Format, spread: Spread
) -> str | None:
    """Return a table as text in some format, or None if it has none of the metrics."""
    if not (columns := table.columns(metrics)):
        return None
    cells = table.cells(columns, spread)
    if style in (Format.csv, Format.json):
        return _records(table, columns, cells, style)
    note = " ".join(filter(None, _caption(table, columns, cells, spread)))
    if style is Format.latex:
        return _latex(table, columns, cells, note)
    if style is Format.text and any(cell.best for row in cells for cell in row):
        note += " * marks the best."
    return f"{_plain(table, columns, cells, style)}\n{caption(note, style)}"
