"""Files of ratings, joined with the very instructions or routes that were rated."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.item_files import read_items
from wayword.features.support.records import as_id, field_name, fields, is_null
from wayword.features.text import wording
from wayword.scoring.ratings.items import CODE, INSTRUCTION, RATING, Item

_KEYS = "the keys"
_OWN_IDS = (CODE, "item", "instr_id", "instruction_id")
"""These name the very instruction that was rated, so a path's id never stands in for them."""
_ID_NAMES = (*_OWN_IDS, "id", "path_id")
_SPANS = "id2label"
"""HEAR's labels of an instruction's spans, of which 1 is right."""
_TEXTS = (INSTRUCTION, "text", "original_instr")
_SYSTEMS = re.compile(r"(system|model|run|speaker|method|condition)(_?(name|id))?")
_RATERS = re.compile(
    r"(rater|annotator|worker|judge|participant|evaluator|reviewer|subject|user)(_?(name|id))?"
)
_ASIDES = re.compile(r"(comment|note|remark|reference)s?_?\d*")
# With three digits after it, a comma might part thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d\d?|\d{4,})|[-+]?0,\d+")

Record = dict[str, Any]


@dataclass(frozen=True)
class Rated:
    ratings: dict[str, list[float]]
    """The ratings of each item that has any, by its code."""
    field: str
    """Where the ratings were read, in words."""
    blank: int
    """The rows that nobody has rated."""
    of_others: int
    """The rows that were left out, as being of other systems."""


@dataclass
class _Row:
    record: Record
    id: str
    items: list[Item]
    """The scored items that it may be of."""


def _records(path: Path, id_column: str | None) -> list[Record]:
    names = [field_name(id_column)] if id_column else _ID_NAMES
    value = read_items(path, names, "Name the column of ids with --id-column.")
    if isinstance(value, dict):
        return [
            {**(fields(entry, path) if isinstance(entry, dict) else {RATING: entry}), _KEYS: key}
            for key, entry in value.items()
        ]
    if not isinstance(value, list) or not value:
        raise WaywordError(f"{path} holds no rating. Give a row for each rated item.")
    return [fields(record, f"{path}, row {number}") for number, record in enumerate(value, 1)]


def _numbers(cell: Any) -> list[float] | None:
    """Return a cell's ratings, of which a blank one has none. None if it holds other things."""
    if isinstance(cell, list):
        parts = [_numbers(part) for part in cell]
        return None if None in parts else [number for part in parts for number in part or ()]
    text = "" if cell is None else str(int(cell) if isinstance(cell, bool) else cell).strip()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    try:
        number = float(text or "nan")
    except ValueError:
        return None
    if math.isinf(number):
        return None
    return [] if math.isnan(number) else [number]


def _text(record: Record, name: str) -> str:
    return "" if is_null(cell := record.get(name)) else str(cell).strip()


def _rating_fields(columns: Sequence[str], path: Path) -> list[str]:
    """Return the field that is named as a rating, or all that a file has besides its ids."""
    for known in (RATING, _SPANS):
        if known in columns:
            return [known]
    if len(columns) != 1 or _RATERS.fullmatch(columns[0]):
        raise WaywordError(
            f"{path} has no field named rating, but {listing(columns, 30) or 'only ids'}. Name the "
            "ratings' field with --field, or several raters' joined by commas."
        )
    return list(columns)


def _ratings(record: Record, names: Sequence[str], where: str) -> list[float]:
    found = []
    for name in names:
        cell = record.get(name)
        if name == _SPANS and isinstance(cell, dict):
            cell = fmean(label == 1 for label in cell.values()) if cell else None
        if (numbers := _numbers(cell)) is None:
            raise WaywordError(
                f"{where}: {name} is {excerpt(cell)}. Write each rating as a number such as 4.5, "
                "the higher the better, or leave it blank."
            )
        found += numbers
    return found


def _chosen(records: Sequence[Record], name: str, values: Collection[str]) -> list[Record]:
    wanted = {value.strip().casefold() for value in values}
    return [record for record in records if _text(record, name).casefold() in wanted]


def _system_column(
    records: Sequence[Record], columns: Sequence[str], runs: Collection[str], path: Path
) -> str | None:
    """Return the column that names each row's run. One that names only others is refused."""
    naming = [name for name in columns if _chosen(records, name, runs)]
    # A run may be called 1, as a rater or a second question's answer may.
    naming = [n for n in naming if _SYSTEMS.fullmatch(n) or not any(map(_numbers, runs))]
    if len(naming) > 1:
        raise WaywordError(f"{path} names runs in {listing(naming)}. Leave one, with --ignore.")
    if not naming and (name := next(filter(_SYSTEMS.fullmatch, columns), None)):
        values = list(dict.fromkeys(_text(record, name) for record in records))
        raise WaywordError(
            f"{path} rates {listing(values)} by its field {name}, and not {listing(runs)}. Write "
            f"the runs' names there, or choose one run's rows, as with --where {name}={values[0]}."
        )
    return naming[0] if naming else None


def _rows(
    records: Sequence[Record], names: Sequence[str], items: Sequence[Item], path: Path
) -> list[_Row]:
    """Find each record's items by the first of these fields whose values are all their ids."""
    by: dict[str, dict[str, list[Item]]] = {"path_id": {}, "item": {}, CODE: {}}
    for item, key in product(items, by):
        by[key].setdefault(item[key], []).append(item)
    index = by["path_id"] | by["item"] | by[CODE]
    present = [name for name in names if any(name in record for record in records)]
    columns = {
        name: [as_id(record.get(name), f"{path}, row {n}") for n, record in enumerate(records, 1)]
        for name in [name for name in present if name in _OWN_IDS] or present
    }
    if not columns:
        raise WaywordError(f"{path} has no field {listing(names)}. Name one with --id-column.")
    column, ids = min(columns.items(), key=lambda own: sum(name not in index for name in own[1]))
    if column == "path_id":  # RxR numbers its paths and its instructions alike.
        index |= by["path_id"]
    if unknown := [name for name in dict.fromkeys(ids) if name not in index]:
        raise WaywordError(
            f"{path} rates {listing(unknown)}, which no scored item has as its id. Name every run "
            "whose items were rated, joined by commas, and one that was since replaced as NAME@TAG."
        )
    return [_Row(record, name, index[name]) for record, name in zip(records, ids, strict=True)]


def _narrow(row: _Row, system: str | None, has_scan: bool, path: Path) -> None:
    """Keep those of a row's items that are of the run and the scan that it names."""
    run = _text(row.record, system) if system else ""
    scan = _text(row.record, "scan") if has_scan else ""
    row.items = [
        item
        for item in row.items
        if run.casefold() in ("", *map(str.casefold, item["names"]))
        and (not item["scan"] or scan.casefold() in ("", item["scan"].casefold()))
    ]
    if not row.items:
        raise WaywordError(
            f"{path} rates {row.id} of {listing(filter(None, (run, scan)))}, and no such item was "
            "scored. Check that the ratings are of these runs and this split."
        )


def _saying(row: _Row, name: str) -> list[Item]:
    """Return those of a row's items whose instruction a column has: to the letter, or in words."""
    text = _text(row.record, name)
    own = [(item, item["text"] or item["instruction"] or "") for item in row.items]
    same = [item for item, said in own if said.strip() == text]
    return same or [item for item, said in own if wording(said) == wording(text)]


def _join_by_text(rows: Sequence[_Row], columns: Sequence[str], path: Path) -> bool:
    """Narrow the rows to the items whose instructions they hold, and say whether they hold any.

    Where no column has the runs' instructions throughout, one that has others is refused.
    """
    doubtful, ids = None, {row.id for row in rows}
    for name in (name for name in columns if not _ASIDES.fullmatch(name)):
        texts = {wording(cell) for row in rows if isinstance(cell := row.record.get(name), str)}
        sentences = [text for text in texts if text.count(" ") > 1]
        if not (sentences or (name in _TEXTS and any(texts))):
            continue
        said = [_saying(row, name) for row in rows]
        if all(said):
            for row, items in zip(rows, said, strict=True):
                row.items = items
            return True
        # Levels such as "neither good nor bad" repeat from path to path, and instructions do not.
        if name in _TEXTS or any(said) or 2 * len(sentences) > len(ids):
            doubtful = doubtful or (name, rows[said.index([])])
    if doubtful:
        name, row = doubtful
        raise WaywordError(
            f"{path} rates another instruction for {row.id} than the run has: its field {name} is "
            f"{excerpt(row.record.get(name))}. Name each run that was rated, and one that was "
            f"since replaced as NAME@TAG. If it is not what was rated, give --ignore {name}."
        )
    return False


def _check_repeats(rows: Sequence[_Row], columns: Sequence[str], path: Path) -> None:
    """Refuse to average an item's rows if a column sorts them into groups, as systems would."""
    raters = list(filter(_RATERS.fullmatch, columns))
    asked = {(row.id, row.items[0][CODE], *(_text(row.record, n) for n in raters)) for row in rows}
    for name in (name for name in columns if name not in raters and not _ASIDES.fullmatch(name)):
        values = [_text(row.record, name) for row in rows]
        # Where each row has a rater of its own, further numbers are that rater's other answers.
        if len(asked) == len(rows) and all(_numbers(value) is not None for value in values):
            continue
        if 2 * len(set(values)) > len(rows):
            continue
        first: dict[str, str] = {}
        for row, value in zip(rows, values, strict=True):
            if (other := first.setdefault(row.items[0][CODE], value)) != value:
                raise WaywordError(
                    f"{path} rates {row.id} with {name} {other!r} and with {value!r}. If those are "
                    f"systems, choose the run's rows, as with --where {name}={other}. To average "
                    f"them, as raters are, give --ignore {name}."
                )


def _check_ids_suffice(rows: Sequence[_Row], columns: Sequence[str], path: Path) -> None:
    """Refuse rows that hold neither a code nor a text, if the records leave what they rate open."""
    for row in rows:
        if earlier := row.items[0]["earlier"]:
            raise WaywordError(
                f"{path} does not hold what was rated, and {row.items[0]['names'][0]} has had "
                f"several predictions for {row.id}. Name the rated one: {listing(earlier)}."
            )
    _check_repeats(rows, columns, path)


def read_ratings(
    path: Path,
    items: Sequence[Item],
    id_column: str | None = None,
    field: str | None = None,
    where: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
) -> Rated:
    """Read ratings of scored items, from the rows that have the values in ``where``.

    A row's id, system, scan and text must all fit its item, but for the columns in ``ignore``.
    """
    every = records = _records(path, id_column)
    id_names = [field_name(id_column)] if id_column else [*_ID_NAMES, _KEYS]
    columns = list(dict.fromkeys(name for record in records for name in record))
    names = [field_name(name) for name in field.split(",")] if field else []
    where = {field_name(name): value for name, value in (where or {}).items()}
    settled = [*names, *where, *map(field_name, ignore)]
    if absent := [name for name in settled if name not in columns]:
        raise WaywordError(f"{path} has no field {listing(absent)}, only {listing(columns, 30)}.")
    columns = [name for name in columns if name not in (*settled, *id_names, *_ID_NAMES, _KEYS)]
    names = names or _rating_fields(columns, path)
    columns = [name for name in columns if name not in names]

    for name, value in where.items():
        if not (records := _chosen(records, name, [value])):
            values = listing(dict.fromkeys(_text(record, name) for record in every))
            raise WaywordError(f"{path} has no row whose {name} is {value}. It has {values}.")
    runs = list(dict.fromkeys(name for item in items for name in item["names"]))
    if system := _system_column(records, columns, runs, path):
        if unnamed := [record for record in records if not _text(record, system)]:
            raise WaywordError(
                f"{path} has no {system} in the row {excerpt(list(unnamed[0].values()))}. Name its "
                "run, or delete it."
            )
        records = _chosen(records, system, runs)
    rows = _rows(records, id_names, items, path)
    for row in rows:
        _narrow(row, system, "scan" in columns, path)
    coded = all(row.id == row.items[0][CODE] for row in rows)
    # A code leaves no doubt, unless a sheet's columns were sorted apart.
    joined = _join_by_text(rows, [n for n in columns if not coded or n == INSTRUCTION], path)
    for row in rows:
        if (count := len({item[CODE] for item in row.items})) > 1:
            raise WaywordError(
                f"{path} rates {row.id}, which stands for {count} scored items. Give each row its "
                "item's own id, its run's name or the instruction that was rated."
            )
    # A route's instruction does not say which route was rated.
    if not (coded or (joined and items[0]["text"] is not None)):
        _check_ids_suffice(rows, columns, path)

    found: dict[str, list[float]] = {}
    blank = 0
    for row in rows:
        if ratings := _ratings(row.record, names, f"{path}, item {row.id}"):
            found.setdefault(row.items[0][CODE], []).extend(ratings)
        else:
            blank += 1
    if not found:
        raise WaywordError(f"{path} has nothing in {listing(names)}. Fill the ratings in.")
    said = "the share of spans that are right" if names == [_SPANS] else listing(names)
    return Rated(found, said, blank, of_others=len(every) - len(rows))
