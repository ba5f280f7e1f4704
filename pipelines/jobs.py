"""Units of work. A job carries all that a worker needs, and leaves its result in the store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from wayword.features.store.partitions import Meta, Partition, Store, Writer
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint, publish_json, read_record
from wayword.pipelines.origins import Origin
from wayword.pipelines.sources import Source


@dataclass(frozen=True)
class PartitionJob:
    """Builds one partition."""

    table: str
    key: str
    inputs: str
    """The fingerprint."""
    writer: Writer
    sources: tuple[Source, ...] = ()
    work: Mapping[str, int] = field(default_factory=dict)
    """The viewpoints and views that it must look at."""
    origin: Origin = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.table}/{self.key}"

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)

    def find(self, store: Store) -> list[Partition] | None:
        """Return the job's result, if the store has it."""
        partition = store.find(self.table, self.key, self.inputs)
        return [partition] if partition else None

    def run(self, store: Store) -> list[str]:
        """Do the job, and return the keys of the partitions that it wrote."""

        def write(folder: Path) -> Meta:
            meta = self.writer(folder)
            for source in self.sources:
                source.check_unchanged()
            return meta

        store.write(self.table, self.key, self.inputs, write)
        return [self.key]


class Spooled(Protocol):
    """One scan's share of a source."""

    @property
    def digest(self) -> str: ...

    def write(self, folder: Path) -> Meta: ...


@dataclass(frozen=True)
class ImportJob:
    """Splits a source that holds every scan, and writes the scans whose rows are new."""

    table: str
    settings: str
    """The fingerprint of what shapes a partition, apart from its rows."""
    context: str
    """The fingerprint of what the rows are checked against."""
    source: Source
    spool: Callable[[Path], Mapping[str, Spooled]]
    keys: tuple[str, ...]
    """The scans that are expected. Only reading the source tells which it has."""
    origin: Origin = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.table

    @property
    def key(self) -> str:
        return self.source.path.name

    def _index(self, store: Store) -> Path:
        name = fingerprint(self.table, self.settings, self.context, self.source.digest)
        return store.root / "imports" / f"{name}.json"

    def find(self, store: Store) -> list[Partition] | None:
        index = read_record(self._index(store)) or {}
        found = [p for scan, inputs in index.items() if (p := store.find(self.table, scan, inputs))]
        return found if index and len(found) == len(index) else None

    def run(self, store: Store) -> list[str]:
        written = []
        with store.spool() as scratch:
            scans = self.spool(scratch)
            if not scans:
                raise WaywordError(f"{self.source.path} holds no rows. Check that it is whole.")
            self.source.check_unchanged()
            index = {s: fingerprint(self.settings, s, rows.digest) for s, rows in scans.items()}
            for scan, rows in scans.items():
                if store.find(self.table, scan, index[scan]) is None:
                    store.write(self.table, scan, index[scan], rows.write)
                    written.append(scan)
        publish_json(self._index(store), index)
        return written


@dataclass(frozen=True)
class FailedJob:
    """A partition whose sources were found wanting when it was planned."""

    table: str
    key: str
    error: str


Job = PartitionJob | ImportJob | FailedJob
