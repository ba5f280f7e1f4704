"""JSON, JSON Lines and Parquet files as Python values, and the ids inside them."""

import io
import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import (
    check_expansion,
    decode,
    open_source,
    read_bytes,
    read_lines,
    read_text,
    starts_with,
)

PARQUET_MAGIC = b"PAR1"
MAX_RECORD_BYTES = 16 << 20

_BLOCK = 1 << 16
_MARK = re.compile(r"\S")
_WHOLE_FLOAT = re.compile(r"\d+\.0+")


class _RepeatedKeysError(ValueError):
    """The message lists the keys."""


class RepeatedIdsError(WaywordError):
    """A JSON object has the same key twice."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # The json module keeps the last of two equal keys, which would drop an item silently.
    value = dict(pairs)
    if len(value) != len(pairs):
        counts = Counter(key for key, _ in pairs)
        raise _RepeatedKeysError(listing(key for key, count in counts.items() if count > 1))
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


@contextmanager
def _json_errors(where: object, placed: bool) -> Iterator[None]:
    """Turn the decoder's errors into a user's. Its places are true only of a whole text."""
    try:
        yield
    except json.JSONDecodeError as error:
        if not placed:
            place = f"before {excerpt(error.doc[error.pos :][:30])}" if error.doc else "in the list"
        elif "\n" in error.doc:
            place = f"at line {error.lineno}, column {error.colno}"
        else:
            place = f"at column {error.colno}"
        raise WaywordError(
            f"{where} is not valid JSON: {error.msg.removesuffix(' at')} {place}. "
            "Check that the file is whole, and was written as JSON in UTF-8."
        ) from None
    except UnicodeDecodeError:
        raise WaywordError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except _RepeatedKeysError as error:
        raise RepeatedIdsError(
            f"{where} repeats these ids or keys: {error}. Keep one of each."
        ) from None
    except (RecursionError, ValueError):
        raise WaywordError(
            f"{where} is nested more than Python can follow, or has a number with too many digits. "
            "Check that this is the right file."
        ) from None


def parse_json_values(text: str, where: object) -> list[Any]:
    """Parse the values of a text: one for JSON, and one a line for JSON Lines."""
    values, end = [], 0
    with _json_errors(where, placed=True):
        while found := _MARK.search(text, end):
            value, end = _DECODER.raw_decode(text, found.start())
            values.append(value)
    if not values:
        raise WaywordError(f"{where} is empty. Check that it was written to the end.")
    return values


def parse_json(text: str, where: object) -> Any:
    """Parse a JSON value, or the list of the values in JSON Lines."""
    values = parse_json_values(text, where)
    return values[0] if len(values) == 1 else values


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


class _Window:
    """The part of a JSON text that is being read, which never holds much more than one item."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream = io.TextIOWrapper(stream, encoding="utf-8-sig")
        self._path, self._text, self._at = path, "", 0

    def _extend(self) -> bool:
        """Read on, and say whether there was more. Doubling keeps a long item's time linear."""
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise WaywordError(
                f"{self._path} has an item past the limit of {MAX_RECORD_BYTES >> 20} MiB. Check "
                "that this is the right file."
            )
        more = self._stream.read(max(held, _BLOCK))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """Return the next character that is not white space, or nothing at the end."""
        while not (found := _MARK.search(self._text, self._at)):
            if not self._extend():
                return ""
        self._at = found.start()
        return found[0]

    def skip(self, mark: str) -> bool:
        """Pass over a mark if it comes next, and say whether it did."""
        if found := self.peek() == mark:
            self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < len("-Infinity")
                if not ((near_end or error.msg.startswith("Unterminated")) and self._extend()):
                    raise
                continue
            # A number may go on in what has not been read.
            if len(self._text) - end > len("e+") or not isinstance(value, int | float):
                self._at = end
                return value
            length = end - self._at
            if not self._extend():
                self._at = length
                return value


def stream_json_items(path: Path) -> Iterator[Any]:
    """Stream the items of a JSON list, of any length, or the values of a JSON Lines file.

    Lists that follow each other, as in files that were joined, give all their items.
    """
    with open_source(path) as stream, _json_errors(path, placed=False):
        window = _Window(stream, path)
        while window.peek():
            if not window.skip("["):
                yield window.value()
            elif not window.skip("]"):
                yield window.value()
                while window.skip(","):
                    yield window.value()
                if not window.skip("]"):
                    raise json.JSONDecodeError("Expecting ',' or ']' after an item", "", 0)


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> Any:
    """Read a Parquet file of Wayword's own as a table, checking each page's checksum."""
    import pyarrow.parquet as pq

    with path.open("rb") as stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        return file.read(columns, use_threads=False)


def _check_expansion(metadata: Any, path: Path) -> None:
    """Parquet can hold a billion equal rows, or a huge equal value, in a few bytes."""
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    columns = [group.column(i) for group in groups for i in range(group.num_columns)]
    packed = sum(column.total_compressed_size for column in columns)
    # A value takes at least eight bytes once it is read.
    unpacked = sum(column.total_uncompressed_size + 8 * column.num_values for column in columns)
    check_expansion(unpacked, packed, path, "write it again without compression or dictionaries")


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    """Stream the rows of a Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            plain = stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
            file = pq.ParquetFile(stream if plain else pa.BufferReader(read_bytes(path)))
            _check_expansion(file.metadata, path)
            for batch in file.iter_batches(batch_size=16_384):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise WaywordError(
            f"{path} is not a whole Parquet file ({error}). Write it again."
        ) from None


def stream_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Stream a Parquet, JSON or JSON Lines file, as pairs of a place for messages and a record."""
    if starts_with(path, PARQUET_MAGIC):
        for number, record in enumerate(parquet_records(path), 1):
            yield f"{path}, row {number}", record
        return
    with open_source(path) as stream:
        start = stream.peek().removeprefix(BOM_UTF8).lstrip()
    if re.match(rb"\[|\{\s*\n", start):  # a list, or objects that are laid out over lines
        for number, record in enumerate(stream_json_items(path), 1):
            yield f"{path}, item {number}", record
        return
    for number, line in read_lines(path, MAX_RECORD_BYTES):
        where = f"{path}, line {number}"
        for record in parse_json_values(decode(line, where), where):
            yield where, record


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """Spell a key or column name one way: ``Path ID`` and ``path-id`` give ``path_id``."""
    return "_".join(name.lower().replace("-", " ").split())


def fields(record: Any, where: object) -> dict[str, Any]:
    """Return a record with its keys spelled by :func:`field_name`."""
    if not isinstance(record, dict):
        raise WaywordError(f"{where}: expected an object with named fields, not {excerpt(record)}.")
    return {field_name(str(key)): value for key, value in record.items()}


def as_id(value: Any, where: object) -> str:
    """Spell an id one way: ``15``, ``"15"`` and the ``15.0`` of a data frame give ``"15"``."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str) or not str(value).strip():
        raise WaywordError(f"{where}: an id is a whole number or a string, not {excerpt(value)}.")
    text = str(value).strip()
    return text.partition(".")[0] if _WHOLE_FLOAT.fullmatch(text) else text


def is_null(value: Any) -> bool:
    """Say whether a value is nothing, as JSON, Python or a data frame writes that."""
    return str(value).strip().lower() in ("none", "null", "nan", "")


def leaves(value: Any) -> Iterator[Any]:
    """Yield in order what a value holds inside its lists and objects, however deep."""
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict | list):
            waiting += reversed(part.values() if isinstance(part, dict) else part)
        else:
            yield part


def id_as_given(name: str) -> int | str:
    """Return an id for the field's code, which expects a number where it can be one."""
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name
