"""Predicted instructions or routes, in the layouts that the field's code writes."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.episodes import check_text
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import read_text
from wayword.features.support.item_files import read_items
from wayword.features.support.records import RepeatedIdsError, as_id, field_name, fields
from wayword.scoring.inputs.fields import TWO_WORDS, Field, content_field
from wayword.scoring.inputs.ids import ID_FIELDS, Ids, choose_ids, id_columns
from wayword.scoring.inputs.markup import Markup
from wayword.scoring.inputs.references import References
from wayword.scoring.inputs.values import (
    TOKEN_IDS,
    Kind,
    PredictedRoute,
    RouteReader,
    from_ids,
    plain,
)

_WRAPPERS = ("annotations", "predictions", "results", "instances")
_COCO_LISTS = ("images", "licenses", "categories")
_FILE_NAME = re.compile(r"[^.].*\.(json|jsonl|ndjson|csv|tsv|parquet)(\.gz)?", re.IGNORECASE)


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
    remarks: tuple[str, ...] = ()
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)
    """Once routes are paired, the dataset's id for each that was given under another."""
    cleaned: frozenset[str] | None = None
    """The ids of the texts that lost markup. None for routes, and for texts taken verbatim."""

    @property
    def fields(self) -> dict[str, str | None]:
        return {"id": self.id_field, "prediction": self.field}

    def count_cleaned(self) -> int | None:
        return None if self.cleaned is None else len(self.cleaned & self.texts.keys())


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    text_column: str | None = None
    """The field that holds the predictions, be they instructions or routes."""
    vocabulary: Path | None = None
    """One word a line, for predictions that are token ids."""
    verbatim: bool = False
    """Whether texts are scored as they are, with any markup, and even if all are empty."""


class _Columns(NamedTuple):
    """What a file gives for each id, and where it was read."""

    items: list[str]
    values: list[Any]
    kind: Kind
    records: Sequence[Mapping[str, Any]]
    id_field: str | None = None
    field: str | None = None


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
    names = {name.replace("_", "") for name in (*ID_FIELDS, field_name(options.id_column or "id"))}
    if not (named := [name for name in top if name.replace("_", "") in names]):
        return content
    if isinstance(rows := top[named[0]], dict):  # a data frame, saved column by column
        columns = {name: cells for name, cells in top.items() if isinstance(cells, dict)}
        return [{name: cells.get(row) for name, cells in columns.items()} for row in rows]
    return [top]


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


def candidates(
    values: Sequence[Any], field: str | None, places: Sequence[str], options: ReadOptions
) -> Iterator[list[Any]]:
    """Yield each value's texts: one, a list of candidates, or one from its tokens or their ids."""

    def all_are(value: Any, kind: type) -> bool:
        return isinstance(value, list) and all(type(item) is kind for item in value)

    words = read_text(options.vocabulary).strip().splitlines() if options.vocabulary else None
    if 2 * sum(type(v) is str and bool(TOKEN_IDS.fullmatch(v)) for v in values) > len(values):
        values = [plain(f"[{v}]") if type(v) is str else v for v in values]
    tokens = (field or "").rpartition("_")[2] in ("words", "tokens")
    strings = [text for value in values if all_are(value, str) for text in value]
    worded = 2 * sum(bool(TWO_WORDS.search(text)) for text in strings) > len(strings)
    for where, value in zip(places, values, strict=True):
        if value and all_are(value, int):
            yield [from_ids(value, words, where)]
        elif not all_are(value, str):
            yield [value]
        elif tokens or (words and not value):
            yield [" ".join(value)]
        elif len(value) > 1 and not worded:
            raise WaywordError(
                f"{where}: {excerpt(value)} is ambiguous: the tokens of one instruction, or "
                "several candidates? Join tokens with spaces, or give each candidate its own id, "
                "such as <path_id>_0 and <path_id>_1."
            )
        else:
            yield value or [value]


def named_field(
    option: str, records: Sequence[Mapping[str, Any]], source: str, flag: str
) -> tuple[str, list[Any]]:
    """Return the name and the values of a field that the user chose."""
    name = field_name(option)
    if not any(name in record for record in records):
        raise WaywordError(
            f"{source} has no field named {option}. It has {listing(records[0])}. Choose one of "
            f"those with {flag}."
        )
    return name, [record.get(name) for record in records]


def _from_mapping(
    content: Mapping[Any, Any], source: str, options: ReadOptions, ids: Ids, reader: RouteReader
) -> _Columns:
    """Read an object that maps ids straight to predictions."""
    if option := options.id_column or options.text_column:
        raise WaywordError(
            f"{source} maps ids straight to predictions, so it has no field {option}. Leave "
            "out --id-column and --field."
        )
    values = [plain(value) for value in content.values()]
    nested = all(isinstance(v, list) and v and isinstance(v[0], list) for v in values)
    kind = "routes" if nested else Field("", values, ids.references, reader).kind or "instructions"
    items = ids.without_prefix([as_id(plain(key), source) for key in content], kind == "routes")
    return _Columns(items, values, kind, [{}] * len(items))


def _from_records(
    content: Any,
    source: str,
    options: ReadOptions,
    ids: Ids,
    reader: RouteReader,
    wanted: Kind | None,
) -> _Columns:
    keys, records = _records(content, source)
    if keys and records[0] and len(ids.readings(records[0], None, False)[0]) == len(records[0]):
        raise WaywordError(
            f"{source} holds the predictions of each of {listing(keys)}, by id. Save one system's "
            "in a file of its own."
        )
    evidence, columns = records, []
    if options.id_column:
        id_field: str | None = named_field(options.id_column, records, source, "--id-column")[0]
    else:
        columns = id_columns(keys, records, source, ids)
        likely = max(columns, key=lambda column: column.merit())
        # Records of other splits, as in a whole run on a subset, would look like no copies.
        known = zip(records, likely.items, strict=True)
        evidence = [record for record, item in known if item in likely.readings[0]] or records
        id_field = likely.name
    if options.text_column:
        name, values = named_field(options.text_column, records, source, "--field")
        kind = Field(name, values, ids.references, reader).kind or "instructions"
    else:
        id_fields = [id_field, *(column.name for column in columns)]
        name, kind = content_field(evidence, id_fields, source, ids.references, reader, wanted)
        values = [record.get(name) for record in records]
    if columns:
        id_field = choose_ids(columns, source, ids, kind == "routes").name
    if id_field is None:
        items = keys or []
    else:
        items = [as_id(r.get(id_field), f"{source}, item {n}") for n, r in enumerate(records, 1)]
    items = ids.without_prefix(items, kind == "routes")
    return _Columns(items, values, kind, records, id_field, name)


def _named_paths(given: _Columns, source: str) -> dict[str, str]:
    """Return the path that each record names beside its id."""
    found = {}
    for name in {"path_id", "pathid"} - {given.id_field}:
        for item, record in zip(given.items, given.records, strict=True):
            if record.get(name) not in (None, ""):
                found[item] = as_id(record[name], source)
    return found


def _refuse_repeats(items: Iterable[str], source: str, dataset: Path, advice: str = "") -> None:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise WaywordError(
            f"{source} repeats these ids of {dataset}: {listing(repeated)}. "
            f"Keep one of each{advice}."
        )


def parse_predictions(
    content: Any,
    source: str,
    options: ReadOptions,
    ids: Ids,
    reader: RouteReader,
    markup: Markup,
    wanted: Kind | None,
) -> Predictions:
    """Read predictions from a mapping by id, or a list of records.

    ``wanted`` is what the caller asked to score, which settles a file that holds both kinds.
    """
    dataset = ids.references.file
    if isinstance(content := _unwrapped(content, source, options), Mapping | list) and not content:
        raise WaywordError(f"{source} holds no prediction for {dataset}.")
    if isinstance(content, Mapping) and not any(isinstance(v, Mapping) for v in content.values()):
        given = _from_mapping(content, source, options, ids, reader)
    else:
        given = _from_records(content, source, options, ids, reader, wanted)
    paths = {} if options.id_column else _named_paths(given, source)
    found = Predictions(source, {}, {}, given.id_field, given.field, paths)
    if given.kind == "routes":
        walks = reader.walks(map(PredictedRoute, given.items, given.values, given.records), source)
        _refuse_repeats((walk.item for walk in walks), source, dataset)
        found.routes.update((walk.item, walk.steps) for walk in walks)
        found.records.update((walk.item, walk.record) for walk in walks)
        return found
    places = [f"{source}, id {item}" for item in given.items]
    listed = zip(given.items, candidates(given.values, given.field, places, options), strict=True)
    pairs = [(f"{i}_{k}" if own[1:] else i, v) for i, own in listed for k, v in enumerate(own)]
    several = ", or give several candidates the ids <path_id>_0, <path_id>_1 and so on"
    _refuse_repeats((item for item, _ in pairs), source, dataset, several)
    if wrong := [(item, value) for item, value in pairs if not isinstance(value, str)]:
        raise WaywordError(
            f"{source} gives something other than text, such as {excerpt(wrong[0][1])}, for these "
            f"ids of {dataset}: {listing(item for item, _ in wrong)}. Give a string for each."
        )
    texts = {item: check_text(text, f"{source}, id {item}") for item, text in pairs}
    if options.verbatim:
        return dataclasses.replace(found, texts=texts)
    markup.refuse_echoes(given.values, given.records, source)
    said, remarks = markup.read(texts, source)
    cleaned = frozenset(item for item in texts if said[item] != texts[item])
    return dataclasses.replace(found, texts=said, remarks=tuple(remarks), cleaned=cleaned)


def id_names(id_column: str | None) -> set[str]:
    """Return the names of which a table's header has one."""
    usual = {*ID_FIELDS, *(name.replace("_", "") for name in ID_FIELDS)}
    return {field_name(id_column)} if id_column else usual


def _read_file(path: Path, options: ReadOptions, references: References) -> Any:
    advice = "Add a header such as id,text, or use --id-column."
    try:
        return read_items(path, id_names(options.id_column), advice, ("id", "text"))
    except RepeatedIdsError as error:
        raise WaywordError(f"Cannot score against {references.file}: {error}") from None


def read_content(path: Path, options: ReadOptions, references: References) -> Any:
    """Return what a file of predictions holds, or the files of a folder, as Python's values."""
    if not path.is_dir():
        return _read_file(path, options, references)
    files = sorted(file for file in path.iterdir() if _FILE_NAME.fullmatch(file.name))
    if not files:
        raise WaywordError(f"{path} holds no JSON, CSV, TSV or Parquet file. Name the predictions.")
    parts = [_unwrapped(_read_file(f, options, references), str(f), options) for f in files]
    if all(isinstance(part, list) for part in parts):
        return [record for part in parts for record in part]
    listed = any(isinstance(part, list) for part in parts)
    for file, part in zip(files, parts, strict=True):
        if not isinstance(part, list if listed else Mapping):
            raise WaywordError(
                f"{file} is not laid out as the other predictions in {path} are. Move it away."
            )
    _refuse_repeats((key for part in parts for key in part), str(path), references.file)
    return {key: value for part in parts for key, value in part.items()}
