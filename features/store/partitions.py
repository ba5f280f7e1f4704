"""Immutable partitions: written under a fresh attempt id, with a commit record written last.

Each attempt has one writer and its own folder, so retries, crashes and overlapping builds need
no locks. A partition exists once its ``commit.json`` does.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from wayword.features.errors import WaywordError
from wayword.features.files import check_format, file_digest, fingerprint, publish_json, sync

FORMAT = 1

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


def read_record(path: Path) -> Any:
    """Read one of the store's JSON files; ``None`` if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


@dataclass(frozen=True)
class Store:
    """The folder that holds partitions and snapshots."""

    root: Path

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
        """Say whether every file of a partition is there, at its size."""
        folder = self.root / partition.folder
        try:
            return all(
                (folder / n).stat().st_size == size for n, (size, _) in partition.files.items()
            )
        except FileNotFoundError:
            return False

    def find(self, table: str, key: str, inputs: str) -> Partition | None:
        """Return the committed partition that was built from these inputs, if it is whole."""
        record = read_record(self._home(table, key, inputs) / "commit.json")
        if record is None:
            return None
        partition = Partition.from_json(record)
        return partition if self.is_whole(partition) else None

    def write(self, table: str, key: str, inputs: str, writer: Writer) -> Partition:
        """Build a partition and commit it. A failed attempt leaves nothing behind."""
        home = self._home(table, key, inputs)
        attempt = home / os.urandom(6).hex()
        attempt.mkdir(parents=True)
        try:
            meta = writer(attempt)
            files = {}
            for path in sorted(p for p in attempt.rglob("*") if p.is_file()):
                sync(path)
                files[path.relative_to(attempt).as_posix()] = (
                    path.stat().st_size,
                    file_digest(path),
                )
        except BaseException:
            shutil.rmtree(attempt, ignore_errors=True)
            raise
        folder = attempt.relative_to(self.root).as_posix()
        partition = Partition(table, key, inputs, folder, files, meta)
        publish_json(home / "commit.json", asdict(partition))
        return partition

    def open(self, partition: Partition) -> Path:
        """Return a partition's folder for reading."""
        folder = self.root / partition.folder
        if not self.is_whole(partition):
            raise WaywordError(
                f"A file in {folder} is missing or cut short. Run `wayword build` to mend it."
            )
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder for spooling. It is on the store's disk, since /tmp is often memory."""
        folder = self.root / "scratch" / os.urandom(6).hex()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
