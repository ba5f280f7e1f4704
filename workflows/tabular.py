"""Tables as text, Markdown, LaTeX, CSV and JSON. Users' text stays text in each."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_MARKUP = re.compile(r"([\\`*\[\]<>|&~$]|\b_|_\b)")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?")


class Marked(str):
    """A cell of our own numbers and marks, which stands on the right and is not escaped."""


def latex_text(text: str) -> str:
    return _shown(text).translate(str.maketrans(_LATEX))


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, Decimal):  # as DuckDB gives sums of integers
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    """Return standard JSON: NaN becomes null."""
    return json.dumps(_jsonable(value), default=str)


def _shown(value: Any) -> str:
    if value is None or isinstance(value, Marked):
        return "" if value is None else value
    text = f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _spreadsheet_cell(value: Any) -> Any:
    # A spreadsheet would run text that begins like a formula.
    return "'" + value if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def csv_line(row: Iterable[Any], separator: str = ",") -> str:
    # The writer quotes only the line breaks that its own line ending has, so that must have both.
    csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator="\r\n").writerow(row)
    return buffer.getvalue().removesuffix("\r\n")


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\1", text)


def caption(text: str, style: Format) -> str:
    """Return the sentences that follow a table: a paragraph, or in LaTeX a comment."""
    if style is Format.latex:
        return f"% {_shown(text)}"
    return "\n" + (_markdown_text(_shown(text)) if style is Format.markdown else _shown(text))


def render(columns: Sequence[str], rows: Sequence[Sequence[Any]], style: Format) -> str:
    """Return a table. CSV and JSON keep every digit."""
    if style is Format.json:
        return to_json([dict(zip(columns, row, strict=True)) for row in rows])
    if style is Format.csv:
        return "\n".join(csv_line(map(_spreadsheet_cell, row)) for row in [columns, *rows])
    cells = [[_shown(value) for value in row] for row in [columns, *rows]]
    numeric = [
        all(
            not row[i] or isinstance(row[i], Marked) or _NUMBER.fullmatch(row[i])
            for row in cells[1:]
        )
        for i in range(len(columns))
    ]
    if style is Format.latex:
        # The braces keep a leading [ or * from being read as an argument of the line break.
        lines = [
            " & ".join(c.translate(str.maketrans(_LATEX)) for c in row) + r" \\" for row in cells
        ]
        lines = ["{}" + line if line.startswith(("[", "*")) else line for line in lines]
        begin = r"\begin{tabular}{" + "".join("r" if right else "l" for right in numeric) + "}"
        return "\n".join(
            [begin, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
        )
    if style is Format.markdown:
        cells = [[c if isinstance(c, Marked) else _markdown_text(c) for c in row] for row in cells]
        cells.insert(1, ["---:" if right else "---" for right in numeric])
        return "\n".join("| " + " | ".join(row) + " |" for row in cells)
    widths = [max(len(row[i]) for row in cells) for i in range(len(columns))]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )
