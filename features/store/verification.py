"""Checking every byte of a store against the hashes in its records."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wayword.features.store.inventory import take_inventory
from wayword.features.store.partitions import COMMIT, Partition, Store
from wayword.features.store.snapshots import current_ids, snapshot_file
from wayword.features.support.files import file_digest, read_record
from wayword.features.support.progress import progress


class Fault(NamedTuple):
    file: str
    problem: str
    fix: str


_BUILD = "run `wayword build`"


def _file_faults(store: Store, partition: Partition, current: bool) -> Iterator[Fault]:
    fix = _BUILD if current else "build its old sources again, or run `wayword gc --delete`"
    if partition.table == "labelled":
        fix = "run `wayword run`"
    for name, (_, digest) in partition.files.items():
        path = store.root / partition.folder / name
        try:
            if file_digest(path) != digest:
                yield Fault(str(path), "differs from what was written", fix)
        except FileNotFoundError:
            yield Fault(str(path), "is missing", fix)


def verify_store(store: Store) -> tuple[int, list[Fault]]:
    """Return how many files were read, and the faults. Damaged partitions are condemned.

    A partition that a later build has replaced with the same bytes is not a fault.
    """
    found = take_inventory(store)
    current = current_ids(store)
    faults = [
        Fault(str(store.root / "current" / f"{key}.json"), "names no snapshot", _BUILD)
        for key, name in current.items()
        if name not in found.snapshots
    ]
    if read_record(marker := store.root / "store.json") is None:
        faults.append(Fault(str(marker), "is damaged", _BUILD))
    for name in (name for name, snapshot in found.snapshots.items() if snapshot is None):
        fix = _BUILD if name in current.values() else "delete it; --recipe can stand in for it"
        faults.append(Fault(str(snapshot_file(store, name)), "is damaged", fix))
    named = {partition.folder: partition for partition in found.named()}
    for home, commit in found.commits.items():
        # A snapshot's id is its hash, so its copy of a record is the one to believe.
        if commit is None or named.get(commit.folder, commit) != commit:
            faults.append(Fault(str(store.root / home / COMMIT), "is damaged", _BUILD))
            with suppress(OSError):
                store.recommit(home, [p for p in named.values() if p.folder.startswith(f"{home}/")])
        else:
            named.setdefault(commit.folder, commit)
    active = (store.active_version(partition) or partition for partition in named.values())
    partitions = {partition.folder: partition for partition in active}.values()
    in_use = {
        (p.table, p.key, p.fingerprint)
        for name, snapshot in found.snapshots.items()
        if snapshot and name in current.values()
        for p in snapshot.partitions
    }
    for partition in progress("verifying", unit="partition", iterable=partitions):
        used = (partition.table, partition.key, partition.fingerprint) in in_use
        if damaged := list(_file_faults(store, partition, used)):
            faults += damaged
            with suppress(PermissionError):  # a reader may check a store that is not theirs
                store.condemn(partition)
    return sum(len(partition.files) for partition in partitions), faults
