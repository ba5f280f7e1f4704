"""Files of ratings, matched with the items that were scored."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.item_files import read_items
from wayword.features.support.records import as_id, field_name, fields
from wayword.features.text import tokenize
from wayword.scoring.ratings.sheet import CODE, RATING, Item, code_of

_KEYS = "the keys"
_OWN_IDS = (CODE, "item", "instr_id", "instruction_id")
"""These name the very instruction that was rated, so a path's id never stands in for them."""
_ID_NAMES = (*_OWN_IDS, "id", "path_id")
_SPANS, _SPANS_TEXT = "id2label", "original_instr"
"""HEAR's labels of an instruction's spans, of which 1 is right, and that instruction."""
# With three digits after it, a comma might part thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d\d?|\d{4,})|[-+]?0,\d+")

Record = dict[str, Any]


@dataclass(frozen=True)
class Rated:
    items: list[Item]
    ratings: list[float]
    """Each item's mean rating."""
    field: str
    """Where the ratings were read, in words."""
    blank: int
    """The rows that nobody has rated."""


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


def _rating_fields(records: Sequence[Record], path: Path, ids: Sequence[str]) -> list[str]:
    names = [name for name in dict.fromkeys(n for r in records for n in r) if name not in ids]
    for known in (RATING, _SPANS):
        if known in names:
            return [known]
    numeric = [name for name in names if any(_numbers(record.get(name)) for record in records)]
    if len(numeric) != 1:
        raise WaywordError(
            f"{path} has no field named rating, and numbers in {listing(numeric) or 'no other'}. "
            "Name the field with --field, or several raters' joined by commas."
        )
    return numeric


def _ratings(record: Record, names: Sequence[str], where: str) -> list[float]:
    found = []
    for name in names:
        cell = record.get(name)
        if name == _SPANS and isinstance(cell, dict):
            cell = fmean(label == 1 for label in cell.values()) if cell else None
        if (numbers := _numbers(cell)) is None:
            raise WaywordError(
                f"{where}: {name} is {excerpt(cell)}. Write a number such as 4.5, or nothing."
            )
        found += numbers
    return found


def _index(items: Sequence[Item]) -> dict[str, list[Item]]:
    """Return the items by each name that they go by. An item's own id wins over a path's."""
    by_path: dict[str, list[Item]] = {}
    by_item: dict[str, list[Item]] = {}
    for item in items:
        by_path.setdefault(item["path_id"], []).append(item)
        by_item.setdefault(item["item"], []).append(item)
    by_code = {code_of(item): [item] for item in items if item["text"] is not None}
    return by_path | by_item | by_code


def _ids(
    records: Sequence[Record], names: Sequence[str], index: Mapping[str, object], path: Path
) -> list[str]:
    """Return the ids in the first of these fields whose values are all the scored items'."""
    present = [name for name in names if any(name in record for record in records)]
    columns = [
        [as_id(record.get(name), f"{path}, row {n}") for n, record in enumerate(records, 1)]
        for name in [name for name in present if name in _OWN_IDS] or present
    ]
    if not columns:
        raise WaywordError(f"{path} has no field {listing(names)}. Name one with --id-column.")
    ids = min(columns, key=lambda ids: sum(name not in index for name in ids))
    if unknown := [name for name in dict.fromkeys(ids) if name not in index]:
        raise WaywordError(
            f"{path} rates {listing(unknown)}, which no scored item has as its id. Name every run "
            "whose items were rated, joined by commas."
        )
    return ids


def read_ratings(
    path: Path, items: Sequence[Item], id_column: str | None = None, field: str | None = None
) -> Rated:
    """Read ratings of scored items. Those of one item, in several rows or fields, are averaged."""
    records, index = _records(path, id_column), _index(items)
    id_names = [field_name(id_column)] if id_column else [*_ID_NAMES, _KEYS]
    ids = _ids(records, id_names, index, path)
    if field is None:
        names = _rating_fields(records, path, [*id_names, *_ID_NAMES, _KEYS])
    else:
        names = [field_name(name) for name in field.split(",")]
    if absent := [name for name in names if not any(name in record for record in records)]:
        raise WaywordError(f"{path} has no field {listing(absent)}, only {listing(records[0])}.")

    found: dict[int, tuple[Item, list[float]]] = {}
    blank = 0
    for name, record in zip(ids, records, strict=True):
        item, *others = index[name]
        if others:
            raise WaywordError(
                f"{path} rates {name}, which stands for {len(others) + 1} scored items. Name one "
                "run, and give each item's own id."
            )
        if _SPANS_TEXT in record and tokenize(record[_SPANS_TEXT]) != tokenize(item["text"] or ""):
            raise WaywordError(
                f"{path} rates another instruction for {name} than the run has. Score that file "
                "itself, and name its run."
            )
        if ratings := _ratings(record, names, f"{path}, item {name}"):
            found.setdefault(id(item), (item, []))[1].extend(ratings)
        else:
            blank += 1
    return Rated(
        items=[item for item, _ in found.values()],
        ratings=[fmean(ratings) for _, ratings in found.values()],
        field="the share of spans that are right" if names == [_SPANS] else listing(names),
        blank=blank,
    )
