"""What any look-up could want from a large source, kept in the user's cache so it is read once.

An extract is a Parquet file, named by the source's content. It is published only after the whole
source has been read and checked.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import cache_folder, file_digest, publishing
from wayword.features.support.processes import waiting_for_lock

log = logging.getLogger(__name__)

LARGE_BYTES = 1 << 24
"""A smaller source is quick to read again."""

Digest = Callable[[], str]
"""Gives a source's SHA-256 as it is now, for a caller who knows it without reading the file."""


def _matching(table: pa.Table, keys: Sequence[str], wanted: pa.Array) -> pa.Array:
    return reduce(pc.or_, (pc.is_in(table[key], wanted) for key in keys))


def _from_extract(file: Path, keys: Sequence[str], wanted: pa.Array) -> list[pa.Table]:
    found = []
    with pq.ParquetFile(file, page_checksum_verification=True) as extract:
        # All keys at once, since each test hashes the wanted ones anew.
        matching, start = _matching(extract.read(keys), keys, wanted), 0
        for group in range(extract.num_row_groups):
            rows = extract.metadata.row_group(group).num_rows
            if pc.any(mask := matching.slice(start, rows)).as_py():
                found.append(extract.read_row_group(group).filter(mask))
            start += rows
    return found


def _write_extract(file: Path, tables: Iterator[pa.Table], verify: Callable[[], None]) -> None:
    with publishing(file) as temporary:
        first = next(tables)
        with pq.ParquetWriter(
            temporary,
            first.schema,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        verify()


def look_up(
    path: Path,
    kind: str,
    read: Callable[[Path], Iterator[pa.Table]],
    keys: Sequence[str],
    wanted: Collection[str],
    digest: Digest | None = None,
) -> list[pa.Table]:
    """Return, in order, the rows of ``read(path)`` in which any of ``keys`` is a wanted text.

    ``read`` gives at least one table, whose keys are bytes. ``kind`` must change when they would.
    """
    values = pa.array([text.encode() for text in wanted], pa.binary())
    if path.stat().st_size > LARGE_BYTES:
        digest = digest or partial(file_digest, path)
        before = digest()
        file = cache_folder() / "knowledge" / f"{kind}-{before[:32]}.parquet"

        def verify() -> None:
            if digest() != before:
                raise WaywordError(f"{path} changed while it was read. Try again.")

        with suppress(pa.ArrowException, OSError):  # not there, or damaged
            return _from_extract(file, keys, values)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with waiting_for_lock(file.with_suffix(".lock"), f"another reader of {path}"):
                with suppress(pa.ArrowException, OSError):  # unless that one has written it
                    return _from_extract(file, keys, values)
                log.info("Reading %s once, and keeping an extract in %s.", path, file.parent)
                _write_extract(file, read(path), verify)
            return _from_extract(file, keys, values)
        except OSError as error:
            log.warning(
                "Cannot write to the cache (%s). Set WAYWORD_CACHE to another folder.", error
            )
    return [table.filter(_matching(table, keys, values)) for table in read(path)]
