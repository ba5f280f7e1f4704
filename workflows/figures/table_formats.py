"""A table of results as text, Markdown, LaTeX, CSV or JSON, with its caption."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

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


class _Part(NamedTuple):
    """One benchmark's columns of a table."""

    table: Table
    columns: list[Column]
    cells: list[tuple[Cell, ...]]
    """By row and column."""
    name: str
    """The benchmark's, if the table has several."""

    def title(self, split: str) -> str:
        return f"{self.name} {split.replace('_', ' ')}" if self.name else split_title(split)


class _SystemRow(NamedTuple):
    """One system's row, across the benchmarks."""

    label: str
    quoted: bool
    parts: list[tuple[TableRow, Sequence[Cell]]]

    @property
    def cells(self) -> list[Cell]:
        return [cell for _, cells in self.parts for cell in cells]


def _lines(parts: Sequence[_Part]) -> list[_SystemRow]:
    lines: dict[tuple[str, bool, int], _SystemRow] = {}
    for place, part in enumerate(parts):
        earlier: Counter[tuple[str, bool]] = Counter()  # two runs may have been given one label
        for row, cells in zip(part.table.rows, part.cells, strict=True):
            key = row.label, bool(row.quoted)
            blank = _SystemRow(*key, [(TableRow(""), [Cell()] * len(p.columns)) for p in parts])
            lines.setdefault((*key, earlier[key]), blank).parts[place] = row, cells
            earlier[key] += 1
    return sorted(lines.values(), key=lambda line: not line.quoted)


def _heads(parts: Sequence[_Part]) -> list[tuple[str, str]]:
    """Return the title of each column's group, and its own."""
    return [
        (part.title(split), metric_title(name)) for part in parts for split, name in part.columns
    ]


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


def _caption(part: _Part, names: Collection[str], spread: Spread) -> Iterator[str | None]:
    """Yield what must be said of a part. ``names`` are the whole table's metrics."""
    table, columns, cells, _ = part
    first, splits = table.scorings[0], _splits(columns)
    yield ", ".join(filter(None, (first.dataset, protocol_in_words(first.signature)))) + "."
    for split in splits:
        # One that was scored by an older version may know less of its references.
        said = (s.about_references for row in table.rows for s in row.seeds(split))
        if about := max(said, key=len, default=""):
            yield f"{part.title(split)}: {about}"
    if any(metric == "cider" for _, metric in columns):
        yield max(scoring.cider_note for scoring in table.scorings)
    if metrics := [name for name in names if not is_cost(name)]:
        yield scale_note(metrics)
    if any(map(is_cost, names)):
        yield "Cost is of all of a run's replies, and is blank where it is not known."
    if gave_up := _gave_up_note(table.rows, splits):
        yield f"{part.name}: {gave_up}" if part.name else gave_up
    if "faithfulness" in names:
        yield judge_note(table.scorings)
    if seeds := _seed_note(table, splits, spread):
        yield f"{part.name}: {seeds}" if part.name else seeds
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


def _latex(parts: Sequence[_Part], note: str) -> str:
    def shown(cell: Cell) -> str:
        return _written(cell, r"\textbf{%s}", r"$\pm$").replace("-", "$-$") or "--"

    def label(row: _SystemRow) -> str:
        # The braces keep a leading [ or * from being read as an argument of the line before.
        name = f"{{{latex_text(row.label)}}}"
        return name + r"$^\dagger$" if row.quoted else name

    groups, rules, first, columns = [], [], 2, _heads(parts)
    for title, count in Counter(title for title, _ in columns).items():
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(title)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    body = [[label(line), *map(shown, line.cells)] for line in _lines(parts)]
    head = ["System", *(latex_text(title) for _, title in columns)]
    lines = [" & ".join(cells) + r" \\" for cells in (["", *groups], head, *body)]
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
    record: dict[str, Any] = {}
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


def _records(parts: Sequence[_Part], style: Format) -> str:
    records = []
    for line in _lines(parts):
        records.append(record := {"system": line.label})
        for part, (row, cells) in zip(parts, line.parts, strict=True):
            own = _record(row, part.columns, cells)
            record |= {f"{part.name} {key}".lstrip(): value for key, value in own.items()}
    names = list(dict.fromkeys(name for record in records for name in record))
    return render(names, [[record.get(name) for name in names] for record in records], style)


def _plain(parts: Sequence[_Part], style: Format) -> str:
    head, begun = ["System"], set()
    for group, title in _heads(parts):
        # Only a group's first column names its split, which keeps the table narrow.
        head.append(title if group in begun else f"{group}: {title}")
        begun.add(group)
    best = "**%s**" if style is Format.markdown else "%s*"
    body = [
        [f"{line.label} {_QUOTED}" if line.quoted else line.label]
        + [Marked(_written(cell, best, "±")) for cell in line.cells]
        for line in _lines(parts)
    ]
    return render(head, body, style)


def draw_table(
    tables: Sequence[Table], metrics: Sequence[str] | None, style: Format, spread: Spread
) -> str | None:
    """Return benchmarks' tables side by side, or None if they have none of the metrics."""
    shown = [(table, columns) for table in tables if (columns := table.columns(metrics))]
    parts = [
        _Part(t, columns, t.cells(columns, spread), t.scorings[0].dataset if shown[1:] else "")
        for t, columns in shown
    ]
    if not parts:
        return None
    if style in (Format.csv, Format.json):
        return _records(parts, style)
    names = {metric for part in parts for _, metric in part.columns}
    said = [sentence for part in parts for sentence in _caption(part, names, spread) if sentence]
    # What holds of every benchmark is said once, after the last.
    note = " ".join(reversed(dict.fromkeys(reversed(said))))
    if style is Format.latex:
        return _latex(parts, note)
    if style is Format.text and any(cell.best for line in _lines(parts) for cell in line.cells):
        note += " * marks the best."
    return f"{_plain(parts, style)}\n{caption(note, style)}"
