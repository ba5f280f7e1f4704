"""Writing a file again in its own layout, with only the instructions that passed."""

import ast
import csv
import gzip
import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import open_source, publishing, read_text, starts_with
from wayword.features.support.item_files import find_header, read_items
from wayword.features.support.records import PARQUET_MAGIC, field_name, stream_json_items
from wayword.scoring.inputs.fields import TWO_WORDS
from wayword.scoring.inputs.ids import ID_FIELDS

_WRAPPERS = ("annotations", "episodes", "gt", "predictions", "results")
_PER_INSTRUCTION = ("instr_encodings", "instructions_l", "chunk_view", "new_instructions")
"""Lists that have an entry for each of an item's instructions, and so must be cut with them."""


class _Sieve:
    """Filters a file's items, given whether each of their texts passed, in order."""

    def __init__(self, file: Path, field: str | None, passed: Iterable[int]) -> None:
        self._file, self._field, self._passed = file, field, iter(passed)

    def _lost_count(self) -> WaywordError:
        return WaywordError(
            f"--keep cannot tell which item of {self._file} holds each instruction, or the file "
            "changed while it was checked. Write it in R2R's layout, and check it again."
        )

    def _take(self, texts: Any) -> list[int]:
        """Return whether each of an item's texts passed. A list may be one text's tokens."""
        several = isinstance(texts, list) and (
            self._field == "instructions"
            or any(isinstance(text, str) and TWO_WORDS.search(text) for text in texts)
        )
        count = len(texts) if several else 1
        if len(passed := list(islice(self._passed, count))) < count:
            raise self._lost_count()
        return passed

    def finish(self) -> None:
        if next(self._passed, None) is not None:
            raise self._lost_count()

    def _key(self, record: dict[str, Any]) -> str | None:
        return next((key for key in record if field_name(key) == self._field), None)

    def item(self, item: Any) -> Any:
        """Return a record, or a bare text or list of texts, with what passed. None if none did."""
        key = self._key(item) if isinstance(item, dict) else None
        passed = self._take(item if key is None else item[key])
        if all(passed) or not any(passed):
            return item if any(passed) else None
        if key is None:
            return _cut(item, passed)
        beside = _PER_INSTRUCTION if self._field == "instructions" else ()
        return {
            name: _cut(value, passed) if name == key or field_name(name) in beside else value
            for name, value in item.items()
        }

    def items(self, items: Iterable[Any]) -> Iterator[Any]:
        return (kept for item in items if (kept := self.item(item)) is not None)

    def value(self, value: dict[str, Any]) -> dict[str, Any] | None:
        """Filter a JSON object that is a whole file, or one line of it."""
        for name, inner in value.items():
            if field_name(name) in _WRAPPERS and isinstance(inner, list | dict):
                own = list(self.items(inner)) if isinstance(inner, list) else self._by_id(inner)
                return value | {name: own}
        key = self._key(value)
        if key is not None and isinstance(value[key], dict):  # a data frame, column by column
            texts = self._by_id(value[key])
            columns = {name: {row: cells[row] for row in texts} for name, cells in value.items()}
            return columns | {key: texts}
        is_record = key is not None or (
            self._field is not None and not all(isinstance(v, dict) for v in value.values())
        )
        kept: dict[str, Any] | None = self.item(value) if is_record else self._by_id(value)
        return kept

    def _by_id(self, items: dict[str, Any]) -> dict[str, Any]:
        return {key: kept for key, item in items.items() if (kept := self.item(item)) is not None}


def _cut(values: Any, passed: list[int]) -> Any:
    """Keep a list's entries for the texts that passed. It may lack those of the last texts."""
    if isinstance(values, str):  # FGR2R's chunks, as a Python literal
        try:
            return repr(_cut(ast.literal_eval(values), passed))
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            return values
    if not isinstance(values, list):
        return values
    return [value for value, kept in zip(values, passed, strict=False) if kept]


def _write_parquet(file: Path, sieve: _Sieve, out: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        source = pq.ParquetFile(stream)
        with pq.ParquetWriter(out, source.schema_arrow) as writer:
            for batch in source.iter_batches():
                rows = list(sieve.items(batch.to_pylist()))
                writer.write_table(pa.Table.from_pylist(rows, source.schema_arrow))


def _write_list(file: Path, sieve: _Sieve, out: IO[str]) -> None:
    out.write("[")
    for number, item in enumerate(sieve.items(stream_json_items(file))):
        out.write((",\n" if number else "\n") + json.dumps(item))
    out.write("\n]\n")


def _write_objects(file: Path, sieve: _Sieve, out: IO[str]) -> None:
    for value in stream_json_items(file):
        if (kept := sieve.value(value)) is not None:
            out.write(json.dumps(kept) + "\n")


def _write_table(file: Path, sieve: _Sieve, out: IO[str], id_column: str | None) -> None:
    spellings = {*ID_FIELDS, *(name.replace("_", "") for name in ID_FIELDS)}
    ids, unnamed = {field_name(id_column)} if id_column else spellings, ("id", "text")
    header = find_header(text := read_text(file), ids, unnamed)
    assert header is not None
    separator, lines, names = header
    out.writelines(islice(io.StringIO(text, newline=""), lines))
    rows = sieve.items(read_items(file, ids, "", unnamed))
    writer = csv.writer(out, delimiter=separator, lineterminator="\r\n" if "\r\n" in text else "\n")
    writer.writerows([row.get(name, "") for name in names] for row in rows)


def write_kept(
    file: Path, field: str | None, id_column: str | None, passed: Iterable[int], out: Path
) -> None:
    """Write what passed of a file, whose texts are in ``field``. A ``.gz`` is compressed."""
    sieve = _Sieve(file, field, passed)
    with open_source(file) as source:
        start = source.peek().removeprefix(BOM_UTF8).lstrip()[:1]
    with publishing(out) as temporary:
        if starts_with(file, PARQUET_MAGIC):
            _write_parquet(file, sieve, temporary)
        else:
            opener = gzip.open if out.suffix.lower() == ".gz" else open
            with opener(temporary, "wt", encoding="utf-8", newline="") as stream:
                if start == b"[":
                    _write_list(file, sieve, stream)
                elif start == b"{":
                    _write_objects(file, sieve, stream)
                else:
                    _write_table(file, sieve, stream, id_column)
        sieve.finish()
