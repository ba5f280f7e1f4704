"""Writing a file again in its own layout, with only the instructions that passed."""

import ast
import gzip
import io
import json
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import (
    file_digest,
    open_source,
    publishing,
    read_bytes,
    read_text,
    starts_with_archive,
)
from wayword.features.support.item_files import find_header, read_items
from wayword.features.support.records import PARQUET_MAGIC, field_name, leaves, stream_json_items
from wayword.scoring.inputs.fields import TWO_WORDS
from wayword.scoring.inputs.predictions import id_names
from wayword.workflows.tabular import csv_line

_WRAPPERS = ("annotations", "episodes", "gt", "predictions", "results")
_PER_INSTRUCTION = ("instr_encodings", "instructions_l", "chunk_view", "new_instructions")
"""The datasets' own lists beside ``instructions``. FGR2R's lack a path's fourth."""
_REFERENCES = ("instructions", "refs", "references")
_SUFFIXES = {
    "Parquet": (".parquet",),
    "a JSON list": (".json",),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "a table": (".csv", ".tsv"),
}
_UNNAMED = ("id", "text")

Change = Callable[[Any], Any]
"""Returns what is written in place of an item, or None to leave it out."""


def _key(record: dict[str, Any], field: str | None) -> str | None:
    return next((key for key in record if field_name(key) == field), None)


def _as_list(value: Any) -> list[Any] | None:
    """Return a list, also from the Python literal in which FGR2R and tables hold one."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = ast.literal_eval(value)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
    return value if isinstance(value, list) else None


def _lists(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield a record's lists by name. One inside an object is named as in ``meta.scores``."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _lists(value, f"{prefix}{field_name(key)}.")
        elif found := _as_list(value):
            yield prefix + field_name(key), found


def _cut(value: Any, name: str, names: Collection[str], passed: list[int]) -> Any:
    """Return a value in which the lists of some names have only the entries that passed."""
    if isinstance(value, dict):
        prefix = f"{name}." if name else ""
        return {k: _cut(v, prefix + field_name(k), names, passed) for k, v in value.items()}
    if name not in names or (entries := _as_list(value)) is None:
        return value
    kept = [entry for entry, passes in zip(entries, passed, strict=False) if passes]
    return repr(kept) if isinstance(value, str) else kept


def _has_another_reading(name: str, entries: list[Any], path: list[Any]) -> bool:
    """Say whether a list could be of references, of viewpoints, of steps, or be a point."""
    if name in _REFERENCES or any(entry in path for entry in entries if isinstance(entry, str)):
        return True
    if any(isinstance(leaf, str) for leaf in leaves(entries)):
        return False
    is_point = len(entries) == 3 and float in map(type, entries)
    return is_point or len(entries) in (len(path), len(path) - 1)


class Keeper:
    """Writes what passes of a file, whose texts are in ``field``. Make it before the verdicts come.

    Args:
        digest: The file's, from before it was read for checking.
        cut: The lists that have an entry for each of an item's texts. By default, those that do.
    """

    def __init__(
        self,
        file: Path,
        digest: str,
        field: str | None,
        id_column: str | None,
        out: Path,
        cut: Collection[str] | None = None,
    ) -> None:
        self._file, self._digest, self._field, self._out = file, digest, field, out
        self._ids = id_names(id_column)
        with open_source(file) as source:
            start = source.peek().removeprefix(BOM_UTF8).lstrip()
        forms = {PARQUET_MAGIC: "Parquet", b"[": "a JSON list", b"{": "JSON"}
        self._form = next((forms[mark] for mark in forms if start.startswith(mark)), "a table")
        self._refuse_other_suffix()
        self.cut = self._lists_to_cut(None if cut is None else set(map(field_name, cut)))

    def _refuse_other_suffix(self) -> None:
        ours, given = (
            Path(p.name.lower().removesuffix(".gz")).suffix for p in (self._out, self._file)
        )
        fitting = _SUFFIXES[self._form]
        if self._form == "a table" and given in fitting:
            fitting = (given,)
        known = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes}
        if ours == ".zip" or (ours in known and ours not in (*fitting, given)):
            raise WaywordError(
                f"{self._file} is {self._form}, and --keep writes the same. End the name of "
                f"{self._out} in {fitting[0]} or {fitting[0]}.gz."
            )

    def _count(self, item: Any) -> int:
        """Return how many texts an item has. A list may be one text's tokens."""
        key = _key(item, self._field) if isinstance(item, dict) else None
        texts = _as_list(item if key is None else item[key])
        worded = any(isinstance(text, str) and TWO_WORDS.search(text) for text in texts or ())
        return len(texts) if texts is not None and (worded or self._field == "instructions") else 1

    def _lists_to_cut(self, asked: set[str] | None) -> list[str]:
        """Find the lists that are as long as the texts' in every item. In doubt, refuse."""
        held, alike, doubtful, needed = Counter[str](), Counter[str](), Counter[str](), set()

        def survey(item: Any) -> None:
            if not isinstance(item, dict):
                return
            count, lists = self._count(item), dict(_lists(item))
            path = lists.pop("path", [])
            for name, entries in lists.items():
                if name != self._field and entries != path:
                    held[name] += 1
                    alike[name] += len(entries) == count
                    doubtful[name] += _has_another_reading(name, entries, path)
                    needed.update([name] if count > 1 else [])

        self._rewrite(survey, io.BytesIO())
        known = needed.intersection(_PER_INSTRUCTION if self._field == "instructions" else ())
        if asked is not None:
            if lost := asked - held.keys() - {self._field}:
                raise WaywordError(
                    f"--cut names {listing(lost)}, which is no list of {self._file}."
                )
            return sorted(known | asked)
        likely = sorted(name for name in needed - known if 2 * alike[name] > held[name])
        if unsure := [n for n in likely if alike[n] < held[n] or doubtful[n] == held[n]]:
            raise WaywordError(
                f"In {self._file}, {listing(unsure)} may or may not have an entry for each "
                f"instruction. Name the lists that do, as in --cut {','.join(likely)}, or give "
                "--cut '' if none does."
            )
        return sorted([*known, *likely])

    def write(self, verdicts: Collection[int]) -> None:
        """Write the file, given whether each of its texts passed. A ``.gz`` is compressed."""
        if not any(verdicts):
            raise WaywordError(
                f"No instruction of {self._file} passes, so {self._out} was not written. Lower the "
                "bar with --min-faithfulness."
            )
        left, taken = iter(verdicts), 0

        def sift(item: Any) -> Any:
            nonlocal taken
            taken += (count := self._count(item))
            passed = list(islice(left, count))
            if all(passed) or not any(passed):
                return item if any(passed) else None
            return _cut(item, "", {"", self._field or "", *self.cut}, passed)

        opener = gzip.open if self._out.suffix.lower() == ".gz" else open
        with publishing(self._out) as temporary:
            with opener(temporary, "wb") as stream:
                self._rewrite(sift, stream)
            if file_digest(self._file) != self._digest:
                raise WaywordError(f"{self._file} changed while it was checked. Check it again.")
            if taken != len(verdicts):
                raise WaywordError(
                    f"--keep cannot tell which item of {self._file} holds each instruction. Write "
                    "it in R2R's layout, and check it again."
                )

    def _rewrite(self, change: Change, out: Any) -> None:
        if self._form == "Parquet":
            _write_parquet(self._file, change, out)
            return
        with io.TextIOWrapper(out, encoding="utf-8", newline="") as text:
            if self._form == "a JSON list":
                _write_list(self._file, change, text)
            elif self._form == "JSON":
                for value in stream_json_items(self._file):
                    if (kept := _changed_object(value, self._field, change)) is not None:
                        text.write(json.dumps(kept) + "\n")
            else:
                _write_table(self._file, change, text, self._ids)


def _changed(items: Iterable[Any], change: Change) -> Iterator[Any]:
    return (kept for item in items if (kept := change(item)) is not None)


def _changed_by_id(items: dict[str, Any], change: Change) -> dict[str, Any]:
    return {key: kept for key, item in items.items() if (kept := change(item)) is not None}


def _changed_object(value: dict[str, Any], field: str | None, change: Change) -> Any:
    """Change the items of a JSON object that is a whole file, or one line of it."""
    key = _key(value, field)
    for name, inner in value.items() if key is None else ():
        if field_name(name) in _WRAPPERS and isinstance(inner, list):
            return value | {name: list(_changed(inner, change))}
        if field_name(name) in _WRAPPERS and isinstance(inner, dict):
            return value | {name: _changed_by_id(inner, change)}
    if key is not None and isinstance(value[key], dict):  # a data frame, column by column
        rows = {row: {name: cells[row] for name, cells in value.items()} for row in value[key]}
        rows = _changed_by_id(rows, change)
        return {name: {row: cells[name] for row, cells in rows.items()} for name in value}
    is_record = key is not None or (field and not all(isinstance(v, dict) for v in value.values()))
    return change(value) if is_record else _changed_by_id(value, change)


def _write_parquet(file: Path, change: Change, out: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with io.BytesIO(read_bytes(file)) if starts_with_archive(file) else file.open("rb") as stream:
        source = pq.ParquetFile(stream)
        with pq.ParquetWriter(out, source.schema_arrow) as writer:
            for batch in source.iter_batches():
                rows = list(_changed(batch.to_pylist(), change))
                writer.write_table(pa.Table.from_pylist(rows, source.schema_arrow))


def _write_list(file: Path, change: Change, out: IO[str]) -> None:
    out.write("[")
    for number, item in enumerate(_changed(stream_json_items(file), change)):
        out.write((",\n" if number else "\n") + json.dumps(item))
    out.write("\n]\n")


def _write_table(file: Path, change: Change, out: IO[str], ids: Collection[str]) -> None:
    header = find_header(text := read_text(file), ids, _UNNAMED)
    assert header is not None
    separator, lines, names = header
    out.writelines(islice(io.StringIO(text, newline=""), lines))
    rows = _changed(read_items(file, ids, "", _UNNAMED), change)
    ending = "\r\n" if "\r\n" in text else "\n"
    out.writelines(csv_line([row.get(n, "") for n in names], separator) + ending for row in rows)
