"""Predicted instructions or routes, in the layouts that the field's code writes."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.episodes import MAX_STEPS, check_text
from wayword.features.errors import WaywordError, excerpt, listing
from wayword.features.files import read_text
from wayword.features.item_files import read_items
from wayword.features.records import RepeatedIdsError, as_id, field_name, fields
from wayword.scoring.inputs.references import References

ID_FIELDS = ("instr_id", "instruction_id", "image_id", "path_id", "id", "item")
"""The first that a record has is its id."""

_CONTENT_FIELDS = (
    ("trajectory",),
    (
        "generated_instr",
        "inference",
        "test",
        "prediction",
        "pred",
        "hypothesis",
        "candidate",
        "generated",
        "output",
    ),
    ("text", "caption", "instruction", "sentence"),
    ("words", "tokens"),
    ("instructions",),
    ("word_indices",),
    ("path", "route"),
)
"""Earlier groups win, since files often carry the references or the route beside the prediction."""

_ROUTE_FIELDS = {"trajectory", "path", "route"}
_TWO_WORDS = re.compile(r"\w\W*\s\W*\w")


class Step(NamedTuple):
    viewpoint: str
    heading: float | None = None
    elevation: float | None = None


@dataclass(frozen=True)
class Predictions:
    """Either ``texts`` or ``routes``, by id as given."""

    source: str
    texts: dict[str, str]
    routes: dict[str, list[Step]]
    id_field: str | None = None


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    text_column: str | None = None
    vocabulary: Path | None = None
    """One word a line, for predictions that are token ids."""


def _content_field(record: Mapping[str, Any], where: str, options: ReadOptions) -> str:
    groups = ((field_name(options.text_column),),) if options.text_column else _CONTENT_FIELDS
    for group in groups:
        present = [name for name in group if name in record]
        if len(present) > 1:
            raise WaywordError(
                f"{where} has both {' and '.join(present)}. Choose with --text-column."
            )
        if present:
            return present[0]
    others = [
        name
        for name in record
        if name not in ID_FIELDS and name != field_name(options.id_column or "")
    ]
    if len(others) == 1 and len(record) == 2 and not options.text_column:
        return others[0]
    raise WaywordError(
        f"{where} has no field for the prediction, such as "
        f"{options.text_column or 'text or trajectory'}. "
        f"It has {listing(record)}. Choose one with --text-column."
    )


def _id_field(record: Mapping[str, Any], where: str, options: ReadOptions) -> str:
    for name in (field_name(options.id_column),) if options.id_column else ID_FIELDS:
        if name in record:
            return name
    raise WaywordError(
        f"{where} has no id, such as {options.id_column or 'path_id or instr_id'}. "
        f"It has {listing(record)}. Choose one with --id-column."
    )


class _Entry(NamedTuple):
    id: str
    value: Any
    field: str | None
    id_field: str | None


def _entries(content: Any, source: str, options: ReadOptions) -> Iterator[_Entry]:
    if isinstance(content, Mapping):
        top = fields(dict(content), source)
        wrapped = [top[k] for k in ("annotations", "predictions", "results") if k in top]
        if len(wrapped) == 1:
            yield from _entries(wrapped[0], source, options)
            return
        if not top.keys() & {*ID_FIELDS, field_name(options.id_column or "id")}:
            chosen = None
            for key, value in content.items():
                where = f"{source}, id {key}"
                if isinstance(value, dict):
                    record = fields(value, where)
                    chosen = chosen or _content_field(record, where, options)
                    value = record.get(chosen)
                yield _Entry(as_id(key, where), value, chosen, None)
            return
        content = [top]
    if isinstance(content, str) or not isinstance(content, Sequence):
        raise WaywordError(
            f"{source}: expected a list of items or an object by id, not {excerpt(content)}."
        )
    # The first item fixes the fields: one that lacks its prediction must not score its references.
    key = name = None
    for number, item in enumerate(content, 1):
        where = f"{source}, item {number}"
        record = (
            item if isinstance(item, dict) and key in item and name in item else fields(item, where)
        )
        key = key or _id_field(record, where, options)
        name = name or _content_field(record, where, options)
        yield _Entry(as_id(record.get(key), where), record.get(name), name, key)


def _step(step: Any) -> list[Step] | None:
    if isinstance(step, str):
        return [Step(step)]
    if isinstance(step, list | tuple) and step and isinstance(step[0], str):
        if len(step) == 3 and isinstance(step[1], int | float) and isinstance(step[2], int | float):
            return [Step(*step)] if abs(step[1]) + abs(step[2]) < math.inf else None
        if all(isinstance(name, str) for name in step):  # DUET lists the viewpoints of each hop
            return [Step(name) for name in step]
    return None


def _route(value: Any, where: str) -> list[Step]:
    if isinstance(value, str):  # a table's cell
        try:
            value = json.loads(value.replace("'", '"').replace("(", "[").replace(")", "]"))
        except (ValueError, RecursionError):
            value = value.split() if "[" not in value else None
    if not isinstance(value, list | tuple) or not value:
        raise WaywordError(
            f"{where}: a route is a list that begins at the start, not {excerpt(value)}."
        )
    route: list[Step] = []
    for step in value:
        if (steps := _step(step)) is None:
            raise WaywordError(
                f"{where}: a step is [viewpoint, heading, elevation], a viewpoint or a list of "
                f"viewpoints, not {excerpt(step)}."
            )
        route += steps
    if len(route) > MAX_STEPS:
        raise WaywordError(f"{where}: {len(route):,} steps are past the limit of {MAX_STEPS:,}.")
    return route


def _all(value: Any, kind: type) -> bool:
    return isinstance(value, list | tuple) and all(type(item) is kind for item in value)


def _from_ids(ids: Sequence[int], words: Sequence[str] | None, where: str) -> str:
    if words is None:
        raise WaywordError(
            f"{where} holds token ids. Give their words with --vocab FILE, one a line."
        )
    # EnvDrop and its descendants add BOS after the file's last word.
    if bad := [i for i in ids if not 0 <= i <= len(words)]:
        raise WaywordError(f"{where}: the vocabulary has {len(words):,} words, and no id {bad[0]}.")
    tokens = [words[i] if i < len(words) else "<BOS>" for i in ids]
    return _from_tokens(tokens)


def _from_tokens(tokens: Sequence[str]) -> str:
    end = tokens.index("<EOS>") if "<EOS>" in tokens else len(tokens)
    return " ".join(token for token in tokens[:end] if token not in ("<PAD>", "<BOS>"))


def _texts(entries: list[_Entry], source: str, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    words = read_text(options.vocabulary).strip().splitlines() if options.vocabulary else None
    lists = [
        e
        for e in entries
        if _all(e.value, str) and e.field not in ("words", "tokens", "instructions")
    ]
    strings = [text for entry in lists for text in entry.value]
    several = next((entry for entry in lists if len(entry.value) > 1), None)
    if several and 2 * sum(bool(_TWO_WORDS.search(text)) for text in strings) <= len(strings):
        raise WaywordError(
            f"{source}, id {several.id}: {excerpt(several.value)} is ambiguous: the tokens of one "
            "instruction, or several candidates? Join tokens with spaces, or give each candidate "
            f"its own id, such as {several.id}_0 and {several.id}_1."
        )
    for item, value, name, _ in entries:
        if value and _all(value, int):
            yield item, _from_ids(value, words, f"{source}, id {item}")
        elif not _all(value, str):
            yield item, value
        elif name in ("words", "tokens") or (words and not value):
            yield item, _from_tokens(value)
        elif len(value) <= 1:
            yield item, value[0] if value else value
        else:
            yield from ((f"{item}_{k}", text) for k, text in enumerate(value))


def _is_route(value: Any, references: References) -> bool:
    """Tell a bare list of steps from one of words: it is nested, or begins at some path's start."""
    if not isinstance(value, list | tuple) or not value:
        return False
    nested = isinstance(value[0], list | tuple)
    return nested or any(value[0] == episode.path[0] for episode in references.episodes.values())


def parse_predictions(
    content: Any, source: str, options: ReadOptions, references: References
) -> Predictions:
    """Read predictions from a mapping by id, or a list of records."""
    dataset = references.file
    entries = list(_entries(content, source, options))
    if not entries:
        raise WaywordError(f"{source} holds no prediction for {dataset}.")
    first = entries[0]
    are_routes = first.field in _ROUTE_FIELDS or (
        first.field is None and _is_route(first.value, references)
    )
    pairs = (
        [(e.id, e.value) for e in entries] if are_routes else list(_texts(entries, source, options))
    )
    if repeated := [
        item for item, count in Counter(item for item, _ in pairs).items() if count > 1
    ]:
        raise WaywordError(
            f"{source} repeats these ids of {dataset}: {listing(repeated)}. Keep one of each"
            + (
                "."
                if are_routes
                else ", or give several candidates the ids <path_id>_0, <path_id>_1 and so on."
            )
        )
    if are_routes:
        routes = {item: _route(value, f"{source}, id {item}") for item, value in pairs}
        return Predictions(source, {}, routes, first.id_field)
    if wrong := [(item, value) for item, value in pairs if not isinstance(value, str)]:
        raise WaywordError(
            f"{source} gives something other than text, such as {excerpt(wrong[0][1])}, for these "
            f"ids of {dataset}: {listing(item for item, _ in wrong)}. Give a string for each."
        )
    texts = {item: check_text(text, f"{source}, id {item}") for item, text in pairs}
    return Predictions(source, texts, {}, first.id_field)


def read_predictions(path: Path, options: ReadOptions, references: References) -> Predictions:
    names = {field_name(options.id_column)} if options.id_column else ID_FIELDS
    try:
        content = read_items(
            path, names, "Add a header such as id,text, or use --id-column.", ("id", "text")
        )
    except RepeatedIdsError as error:
        raise WaywordError(f"Cannot score against {references.file}: {error}") from None
    return parse_predictions(content, str(path), options, references)
