"""Published figures, which a table shows beside those that were scored here."""

import logging
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.item_files import read_items
from wayword.features.support.records import field_name, fields
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.scale import in_metres
from wayword.workflows.figures.results_table import Table, TableRow
from wayword.workflows.figures.table_formats import metric_title

log = logging.getLogger(__name__)

_LABELS = ("system", "split", "dataset", "source")
_LAYOUT = "Give it the columns system and split, and one for each metric, such as sr."
_NO_FIGURE = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "nan")
_FIGURE = re.compile(r"(-?\d+([.,]\d+)?(e[-+]?\d\d?)?) ?%?")


def _text(value: Any) -> str:
    return "" if value is None else " ".join(str(value).split())


def _metric_columns(records: Sequence[dict[str, Any]], file: Path) -> dict[str, str]:
    """Map columns to metrics. Another column may hold remarks, but not figures."""
    known = {
        field_name(spelt): name
        for name in metric_registry()
        for spelt in (metric_title(name), name)
    }
    columns = dict.fromkeys(column for record in records for column in record)
    for column in (column for column in columns if column not in (*known, *_LABELS)):
        cells = {_text(record.get(column)).lower() for record in records} - set(_NO_FIGURE)
        if cells and all(map(_FIGURE.fullmatch, cells)):
            raise WaywordError(
                f"{file}: {column} is not a metric. They are {listing(metric_registry(), 99)}."
            )
        log.info("The column %s of %s is not a metric, and is not shown.", column, file)
    return {column: known[column] for column in columns if column in known}


def _figures(record: dict[str, Any], metrics: dict[str, str], where: str) -> dict[str, str]:
    """Return a record's figures by metric, with the digits that their authors gave."""
    found = {}
    for column, metric in metrics.items():
        if (text := _text(value := record.get(column)).lower()) in _NO_FIGURE:
            continue
        if not (figure := _FIGURE.fullmatch(text)):
            raise WaywordError(f"{where}: {column} must be one number, not {excerpt(value)}.")
        found[metric] = f"{Decimal(figure[1].replace(',', '.')):f}"
    rates = [float(text) for name, text in found.items() if not in_metres(name)]
    if 0 < max(rates, default=0) < 1:
        raise WaywordError(f"{where} has only figures below 1. Write them times 100, as tables do.")
    return found


def _table_for(tables: Sequence[Table], dataset: str, metrics: Sequence[str], where: str) -> Table:
    kinds = {metric_registry()[name].scores for name in metrics}
    fitting = [
        table
        for table in tables
        if dataset.lower() in ("", table.scorings[0].dataset.lower())
        and kinds == {table.scorings[0].kind}
    ]
    if len(fitting) != 1:
        raise WaywordError(
            f"{where} fits {len(fitting)} of the tables, by its metrics and any dataset column. "
            "Name the runs of the one table that it belongs in."
        )
    return fitting[0]


def add_quoted(tables: Sequence[Table], file: Path, splits: Sequence[str]) -> None:
    """Put a file's systems at the top of the tables, on the given splits or on all."""
    records = read_items(file, ["system"], _LAYOUT)
    if not isinstance(records, list) or not records:
        raise WaywordError(f"{file} holds no rows. {_LAYOUT}")
    records = [fields(given, f"{file}, row {number}") for number, given in enumerate(records, 1)]
    metrics = _metric_columns(records, file)
    for number, record in enumerate(records, 1):
        where = f"{file}, row {number}"
        system, split, dataset, source = (_text(record.get(key)) for key in _LABELS)
        if not (system and split):
            raise WaywordError(f"{where} lacks a system or a split. {_LAYOUT}")
        if not (figures := _figures(record, metrics, where)):
            continue
        table = _table_for(tables, dataset, list(figures), where)
        split = {field_name(s.split): s.split for s in table.scorings}.get(
            field_name(split), field_name(split)
        )
        if splits and split not in splits:
            continue
        quoted = [row for row in table.rows if row.quoted]
        if (row := next((r for r in quoted if r.label == system), None)) is None:
            table.rows.insert(len(quoted), row := TableRow(system))
        if any((split, metric) in row.quoted for metric in figures):
            raise WaywordError(f"{where} repeats {system} on {split}. Keep one of them.")
        row.quoted |= {(split, metric): text for metric, text in figures.items()}
        row.source = row.source or source
