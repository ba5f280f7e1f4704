"""Immutable partitions: written under a fresh attempt id, with a commit record written last.

Each attempt has one writer and its own folder, so retries, crashes and overlapping builds need
no locks. A partition exists once its ``commit.json`` does.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from wayword.features.support.errors import DamageError
from wayword.features.support.files import (
    check_format,
    file_digest,
    fingerprint,
    publish_json,
    read_record,
    sync,
)
from wayword.features.support.locations import files_under, is_remote, remove, upload

FORMAT = 1
COMMIT, SCRATCH = "commit.json", "scratch"
TABLE = "[a-z][a-z0-9_]*"
"""The form of a table's name, which is also its folder's."""
RESERVED = frozenset(("current", "imports", "leases", SCRATCH, "snapshots", "source"))
"""These name other things than tables."""
HOW_TO_MEND = "Run `wayword verify`, and then `wayword build`."
_CONDEMNED = "damaged.json"

Meta = dict[str, Any]
Writer = Callable[[Path], Meta]
"""Fills a folder with a partition's files, and returns what its commit record says of them."""


@dataclass(frozen=True)
class Partition:
    """A commit record."""

    table: str
    key: str
    """The scan or split, or ``all``."""
    fingerprint: str
    """Of everything that went in."""
    folder: str
    """Relative to the store, so that a store can be moved."""
    files: dict[str, tuple[int, str]]
    """Each file's size and SHA-256."""
    meta: Meta

    @property
    def digest(self) -> str:
        """Of what came out. Stages downstream depend on this."""
        return fingerprint(self.files)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Partition":
        files = {name: (size, digest) for name, (size, digest) in record["files"].items()}
        return cls(**{**record, "files": files})


@dataclass(frozen=True)
class Store:
    """The folder that holds partitions and snapshots."""

    root: Path

    @property
    def leases(self) -> Path:
        return self.root / "leases"

    def check(self) -> None:
        """Refuse a store that a newer release wrote."""
        if (record := read_record(self.root / "store.json")) is not None:
            check_format(record.get("format"), FORMAT, f"The store {self.root}")

    def create(self) -> None:
        self.check()
        if read_record(self.root / "store.json") is None:
            publish_json(self.root / "store.json", {"format": FORMAT})

    def _home(self, table: str, key: str, inputs: str) -> Path:
        return self.root / table / f"{quote(key, safe='')[:80]}-{inputs}"

    def is_whole(self, partition: Partition) -> bool:
        """Say whether every file of a partition is there at its size, and none is condemned."""
        found = files_under(self.root / partition.folder)
        return _CONDEMNED not in found and all(
            name in found and found[name].size == size
            for name, (size, _) in partition.files.items()
        )

    def condemn(self, partition: Partition) -> None:
        """Mark a damaged partition, so that readers refuse it and the next build replaces it."""
        publish_json(self.root / partition.folder / _CONDEMNED, {})

    def recommit(self, home: str, named: Sequence[Partition]) -> None:
        """Replace a damaged commit record with a snapshot's copy of it, or else remove it."""
        if named:
            publish_json(self.root / home / COMMIT, asdict(named[-1]))
        else:
            remove(self.root / home / COMMIT)

    def committed(self, home: Path) -> Partition | None:
        """Return the commit record in a partition's home, unless it is missing or damaged."""
        try:
            partition = Partition.from_json(read_record(home / COMMIT))
            named = self._home(partition.table, partition.key, partition.fingerprint)
            return partition if named == home == (self.root / partition.folder).parent else None
        except (AttributeError, KeyError, TypeError, ValueError):
            return None

    def find(self, table: str, key: str, inputs: str) -> Partition | None:
        """Return the committed partition that was built from these inputs, if it is whole."""
        partition = self.committed(self._home(table, key, inputs))
        return partition if partition and self.is_whole(partition) else None

    def write(self, table: str, key: str, inputs: str, writer: Writer) -> Partition:
        """Build a partition and commit it. A failed attempt leaves nothing behind."""
        home = self._home(table, key, inputs)
        attempt, files = home / os.urandom(6).hex(), {}
        try:
            with self.spool() if is_remote(attempt) else nullcontext(attempt) as local:
                local.mkdir(parents=True, exist_ok=True)
                meta = writer(local)
                for name, status in sorted(files_under(local).items()):
                    files[name] = status.size, file_digest(local / name)
                    if is_remote(attempt):
                        upload(local / name, attempt / name)
                    else:
                        sync(local / name)
        except BaseException:
            with suppress(Exception):
                remove(attempt)
            raise
        folder = f"{table}/{home.name}/{attempt.name}"
        partition = Partition(table, key, inputs, folder, files, meta)
        publish_json(home / COMMIT, asdict(partition))
        return partition

    def active_version(self, partition: Partition) -> Partition | None:
        """Return the partition if it is whole, or else a later build of the same bytes."""
        if self.is_whole(partition):
            return partition
        mended = self.find(partition.table, partition.key, partition.fingerprint)
        return mended if mended and mended.digest == partition.digest else None

    def open(self, partition: Partition) -> Path:
        """Return a partition's folder for reading."""
        if (whole := self.active_version(partition)) is None:
            raise DamageError(
                f"A file in {self.root / partition.folder} is damaged, missing or cut short. Run "
                "`wayword build` to mend it."
            )
        return self.root / whole.folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder that workers share. It is beside the partitions, local or not."""
        folder = self.root / SCRATCH / os.urandom(6).hex()
        if not is_remote(folder):
            folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)

    @contextmanager
    def spool(self) -> Iterator[Path]:
        """Yield a local folder: on the store's disk if it has one, since /tmp is often memory."""
        remote = is_remote(self.root)
        with TemporaryDirectory(prefix="wayword-") if remote else self.scratch() as folder:
            yield Path(folder)
