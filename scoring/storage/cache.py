"""Results of the Java tools, kept in Parquet so that no text is sent to them twice."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.support.files import cache_folder, publishing

log = logging.getLogger(__name__)

_MOST_FILES = 32


class TextCache:
    """JSON values by text. Files are immutable, so any number of jobs can share the folder.

    ``name`` must change whenever the values would.
    """

    def __init__(self, name: str) -> None:
        self._folder = cache_folder() / "scoring" / name
        self._values: dict[str, str] = {}
        self._read: set[Path] = set()

    def _refresh(self) -> None:
        for path in set(self._folder.glob("*.parquet")) - self._read:
            try:
                with pq.ParquetFile(path, page_checksum_verification=True) as file:
                    table = file.read(use_threads=False)
                self._values.update(
                    zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True)
                )
                self._read.add(path)
            except (FileNotFoundError, PermissionError):
                continue  # merged into another file just now, or another user's
            except (pa.ArrowException, OSError, KeyError, ValueError):
                log.warning("Discarding the damaged cache file %s.", path)
                with suppress(OSError):
                    path.unlink()

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of those keys that are cached."""
        wanted = dict.fromkeys(keys)
        if not wanted.keys() <= self._values.keys():
            self._refresh()
        found = [key for key in wanted if key in self._values]
        values = json.loads("[" + ",".join(self._values[key] for key in found) + "]")
        return dict(zip(found, values, strict=True))

    def put(self, values: Mapping[str, Any]) -> None:
        if not values:
            return
        new = {key: json.dumps(value, separators=(",", ":")) for key, value in values.items()}
        self._values.update(new)
        merged = set(self._read) if len(self._read) >= _MOST_FILES else set()
        rows = self._values if merged else new
        path = self._folder / f"{os.urandom(8).hex()}.parquet"
        try:
            with publishing(path) as temporary:
                table = pa.table({"key": list(rows), "value": list(rows.values())})
                pq.write_table(table, temporary, use_dictionary=False, write_page_checksum=True)
            for old in merged:
                old.unlink(missing_ok=True)
        except OSError as error:
            log.warning(
                "Cannot write to the cache (%s). Set WAYWORD_CACHE to another folder.", error
            )
        else:
            self._read = self._read - merged | {path}

    def fill(
        self, keys: Iterable[str], compute: Callable[[list[str]], list[Any]]
    ) -> dict[str, Any]:
        """Return the value of every key, computing in one call those that are not cached."""
        wanted = list(dict.fromkeys(keys))
        found = self.get(wanted)
        if missing := [key for key in wanted if key not in found]:
            new = dict(zip(missing, compute(missing), strict=True))
            self.put(new)
            found |= new
        return found
