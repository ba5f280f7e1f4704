"""Predicted instructions or routes, in the layouts that the field's code writes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.episodes import check_text
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import read_text
from wayword.features.support.item_files import read_items
from wayword.features.support.records import RepeatedIdsError, as_id, field_name, fields
from wayword.scoring.inputs.fields import ID_FIELDS, TWO_WORDS, content_field, kind_of
from wayword.scoring.inputs.references import References
from wayword.scoring.inputs.values import from_ids, parse_route, plain, spoken_text
from wayword.scoring.metrics.interface import Kind

_WRAPPERS = ("annotations", "predictions", "results")
_COCO_LISTS = ("images", "licenses", "categories")


@dataclass(frozen=True)
class Predictions:
    """Either ``texts`` or ``routes``, by id as given, and in the order given."""

    source: str
    texts: dict[str, str]
    routes: dict[str, Any]
    id_field: str | None
    """None where the ids are an object's keys."""
    field: str | None
    """None where the predictions are an object's values."""
    paths: dict[str, str]
    """The path that a record names beside its id, for those that do."""
    records: dict[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    """The whole record of each route, since a benchmark may ask for more than the route."""

    @property
    def fields(self) -> dict[str, str | None]:
        return {"id": self.id_field, "prediction": self.field}


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    text_column: str | None = None
    """The field that holds the predictions, be they instructions or routes."""
    vocabulary: Path | None = None
    """One word a line, for predictions that are token ids."""


def _unwrapped(content: Any, source: str, options: ReadOptions) -> Any:
    """Return the list of records, or the object by id, that a file holds."""
    if not isinstance(content, Mapping):
        return content
    top = fields(dict(content), source)
    if top.keys() & set(_WRAPPERS):
        lists = [
            name
            for name, value in top.items()
            if name in _WRAPPERS or (name not in _COCO_LISTS and value and isinstance(value, list))
        ]
        if len(lists) > 1:
            raise WaywordError(
                f"{source} has {' and '.join(lists)}, and each could hold the predictions. "
                "Save one of them alone."
            )
        return top[lists[0]]
    if not (named := top.keys() & {*ID_FIELDS, field_name(options.id_column or "id")}):
        return content
    if isinstance(rows := top[named.pop()], dict):  # a data frame, saved column by column
        columns = {name: cells for name, cells in top.items() if isinstance(cells, dict)}
        return [{name: cells.get(row) for name, cells in columns.items()} for row in rows]
    return [top]


def _id_field(
    records: Sequence[Mapping[str, Any]], source: str, options: ReadOptions, references: References
) -> str | None:
    first = records[0]
    if options.id_column:
        if (name := field_name(options.id_column)) not in first:
            raise WaywordError(
                f"{source} has no id named {options.id_column}. It has {listing(first)}. Choose "
                "one of those with --id-column."
            )
        return name
    unfit = "path_id" if references.layout.id_field in first else None
    return next((name for name in ID_FIELDS if name in first and name != unfit), None)


def _keyed_ids(keys: list[str], inner: list[str], name: str, source: str) -> tuple[list[str], bool]:
    """Choose between an object's keys and the ids inside its records. True means the latter."""
    if all(f"{key}_".startswith(f"{own}_") for key, own in zip(keys, inner, strict=True)):
        return keys, keys == inner
    if name in ("id", "item", "image_id"):
        raise WaywordError(
            f"{source} has keys such as {keys[0]}, and another {name} inside its records, and "
            f"either could be the id. Choose the second with --id-column {name}, or remove it."
        )
    return inner, True


def _records(content: Any, source: str) -> tuple[list[str] | None, list[dict[str, Any]]]:
    """Return an object's keys, if it is one, and the records with plain values."""
    if isinstance(content, Mapping):
        keys = [as_id(plain(key), source) for key in content]
        items = zip((f"id {key}" for key in keys), content.values(), strict=True)
    elif isinstance(content, Sequence) and not isinstance(content, str):
        keys = None
        items = zip((f"item {n + 1}" for n in range(len(content))), content, strict=True)
    else:
        raise WaywordError(
            f"{source}: expected a list of items or an object by id, not {excerpt(content)}."
        )
    return keys, [
        {name: plain(value) for name, value in fields(item, f"{source}, {place}").items()}
        for place, item in items
    ]


def _texts(
    pairs: list[tuple[str, Any]], name: str | None, source: str, options: ReadOptions
) -> Iterator[tuple[str, Any]]:
    def all_are(value: Any, kind: type) -> bool:
        return isinstance(value, list) and all(type(item) is kind for item in value)

    words = read_text(options.vocabulary).strip().splitlines() if options.vocabulary else None
    tokens = (name or "").rpartition("_")[2] in ("words", "tokens")
    lists = [(item, value) for item, value in pairs if all_are(value, str) and not tokens]
    strings = [text for _, value in lists for text in value]
    several = next(((item, value) for item, value in lists if len(value) > 1), None)
    if several and 2 * sum(bool(TWO_WORDS.search(text)) for text in strings) <= len(strings):
        item, value = several
        raise WaywordError(
            f"{source}, id {item}: {excerpt(value)} is ambiguous: the tokens of one instruction, "
            "or several candidates? Join tokens with spaces, or give each candidate its own id, "
            f"such as {item}_0 and {item}_1."
        )
    for item, value in pairs:
        if value and all_are(value, int):
            yield item, from_ids(value, words, f"{source}, id {item}")
        elif not all_are(value, str):
            yield item, value
        elif tokens or (words and not value):
            yield item, " ".join(value)
        elif len(value) <= 1:
            yield item, value[0] if value else value
        else:
            yield from ((f"{item}_{k}", text) for k, text in enumerate(value))


def _columns(
    content: Any, source: str, options: ReadOptions, references: References, wanted: Kind | None
) -> tuple[list[str], list[Any], Kind, Predictions]:
    """Return ids, values and what those are, with empty predictions that say whence they came."""
    if isinstance(content, Mapping) and not any(isinstance(v, Mapping) for v in content.values()):
        if option := options.id_column or options.text_column:
            raise WaywordError(
                f"{source} maps ids straight to predictions, so it has no field {option}. Leave "
                "out --id-column and --field."
            )
        values = [plain(value) for value in content.values()]
        nested = all(isinstance(v, list) and v and isinstance(v[0], list) for v in values)
        kind = "routes" if nested else kind_of("", values, references)
        ids = [as_id(plain(key), source) for key in content]
        return ids, values, kind, Predictions(source, {}, {}, None, None, {})
    keys, records = _records(content, source)
    if key := _id_field(records, source, options, references):
        ids = [as_id(r.get(key), f"{source}, item {n}") for n, r in enumerate(records, 1)]
        if keys and not options.id_column:
            ids, inside = _keyed_ids(keys, ids, key, source)
            key = key if inside else None
    elif keys:
        ids = keys
    else:
        raise WaywordError(
            f"{source}, item 1 has no id, such as path_id or instr_id. It has "
            f"{listing(records[0])}. Choose one with --id-column."
        )
    if options.text_column:
        name = field_name(options.text_column)
        if not any(name in record for record in records):
            raise WaywordError(
                f"{source} has no field named {options.text_column}. It has "
                f"{listing(records[0])}. Choose one of those with --field."
            )
        kind = kind_of(name, [record.get(name) for record in records], references)
    else:
        name, kind = content_field(records, key, source, references, wanted)
    paths = {
        item: as_id(record["path_id"], source)
        for item, record in zip(ids, records, strict=True)
        if record.get("path_id") not in (None, "") and key != "path_id" and not options.id_column
    }
    values = [record.get(name) for record in records]
    whole: dict[str, Any] = dict(zip(ids, records, strict=True)) if kind == "routes" else {}
    return ids, values, kind, Predictions(source, {}, {}, key, name, paths, whole)


def parse_predictions(
    content: Any, source: str, options: ReadOptions, references: References, wanted: Kind | None
) -> Predictions:
    """Read predictions from a mapping by id, or a list of records.

    ``wanted`` is what the caller asked to score, which settles a file that holds both kinds.
    """
    dataset = references.file
    if isinstance(content := _unwrapped(content, source, options), Mapping | list) and not content:
        raise WaywordError(f"{source} holds no prediction for {dataset}.")
    ids, values, kind, found = _columns(content, source, options, references, wanted)
    pairs = list(zip(ids, values, strict=True))
    if kind == "instructions":
        pairs = list(_texts(pairs, found.field, source, options))
    if repeated := [item for item, n in Counter(item for item, _ in pairs).items() if n > 1]:
        several = ", or give several candidates the ids <path_id>_0, <path_id>_1 and so on"
        raise WaywordError(
            f"{source} repeats these ids of {dataset}: {listing(repeated)}. Keep one of each"
            f"{several * (kind == 'instructions')}."
        )
    if kind == "routes":
        found.routes.update((i, parse_route(value, f"{source}, id {i}")) for i, value in pairs)
        return found
    if wrong := [(item, value) for item, value in pairs if not isinstance(value, str)]:
        raise WaywordError(
            f"{source} gives something other than text, such as {excerpt(wrong[0][1])}, for these "
            f"ids of {dataset}: {listing(item for item, _ in wrong)}. Give a string for each."
        )
    for item, text in pairs:
        where = f"{source}, id {item}"
        found.texts[item] = spoken_text(check_text(text, where), where)
    return found


def read_content(path: Path, options: ReadOptions, references: References) -> Any:
    """Return what a file of predictions holds, as Python's values."""
    names = {field_name(options.id_column)} if options.id_column else ID_FIELDS
    try:
        return read_items(
            path, names, "Add a header such as id,text, or use --id-column.", ("id", "text")
        )
    except RepeatedIdsError as error:
        raise WaywordError(f"Cannot score against {references.file}: {error}") from None
