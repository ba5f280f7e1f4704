"""Any file of items as Python values: JSON, JSON Lines, Parquet, or a table saved as text."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import decode, read_bytes
from wayword.features.support.records import PARQUET_MAGIC, field_name, parquet_records, parse_json

_SEPARATORS = "\t,;|"
_TITLE_ROWS = 20
_ID = re.compile(r"\d+(\.0+)?(_\d+)*")


_Header = tuple[str, int, list[str]]


def _rows(text: str, separator: str, quoting: Any = csv.QUOTE_MINIMAL) -> Any:
    lines = io.StringIO(text, newline="")
    return csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )


def find_header(text: str, id_names: Collection[str], unnamed: Sequence[str]) -> _Header | None:
    """Return the separator, the number of lines before the data, and the columns' names."""
    lines = list(islice(io.StringIO(text, newline=""), _TITLE_ROWS))
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(
                csv.reader(
                    [line[:10_000].strip("\r\n")], delimiter=separator, skipinitialspace=True
                ),
                [],
            )
            names = [field_name(cell) for cell in cells]
            if sum(map(bool, names)) > 1 and any(name in id_names for name in names):
                return separator, number + 1, names
    first = next((line for line in lines if line.strip()), "")
    for separator in _SEPARATORS if unnamed else "":
        if separator in first and _ID.fullmatch(first.partition(separator)[0].strip('" ')):
            return separator, 0, list(unnamed)
    return None


def _table_records(
    text: str, path: Path, header: _Header, quoting: Any = csv.QUOTE_MINIMAL
) -> list[Any]:
    separator, skipped, names = header
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise WaywordError(f"{path} has more than one column named {listing(repeated)}. Keep one.")
    body = "".join(islice(io.StringIO(text, newline=""), skipped, None))
    reader = _rows(body, separator, quoting)
    needed = max(i for i, name in enumerate(names) if name) + 1
    records = []
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells) or [field_name(c) for c in cells] == names:
                continue
            if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
                raise WaywordError(
                    f"{path}, line {reader.line_num + skipped}: found {len(cells)} cells where "
                    f"{len(names)} columns ({listing(names)}) were expected. Put double quotes "
                    f"round a text that holds {separator!r} or a line break."
                )
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quoted text takes in other rows")
            records.append({name: cell for name, cell in zip(names, cells, strict=False) if name})
    except csv.Error as error:
        if separator == "\t" and quoting != csv.QUOTE_NONE:
            # Scripts write TSV by joining on tabs, and then a quotation mark is only text.
            return _table_records(text, path, header, csv.QUOTE_NONE)
        raise WaywordError(
            f"{path}, line {reader.line_num + skipped}: {error}. Check that each quoted text is "
            "closed, doubles the quotation marks inside it, and is an instruction's length."
        ) from None
    return records


def read_items(
    path: Path, id_names: Collection[str], fix: str | None, unnamed: Sequence[str] = ()
) -> Any:
    """Return a JSON value, or a list of records. A text table's header has one of ``id_names``.

    With ``unnamed``, a table that begins with an id and no header has those columns. Other text is
    refused with the advice ``fix``, or returned as it is if there is none.
    """
    data = read_bytes(path)
    if data.startswith(PARQUET_MAGIC):
        return list(parquet_records(path))
    text = decode(data, path)
    if "\0" in text:
        raise WaywordError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if re.match(r"\s*([\[{]|$)", text):
        return parse_json(text, path)
    if (header := find_header(text, id_names, unnamed)) is None:
        if fix is None:
            return text
        raise WaywordError(
            f"{path} does not begin as JSON or Parquet does, and no line near its top names an id "
            f"column ({listing(sorted(id_names))}) beside another. {fix}"
        )
    return _table_records(text, path, header)
