"""All that a store holds, from one listing. Only maintenance looks at a store in this way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wayword.features.store.partitions import COMMIT, TABLE, Partition, Store
from wayword.features.store.snapshots import Snapshot, read_snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.locations import FileStatus, files_under

HOME = rf"{TABLE}/[^/]*-[0-9a-f]{{24}}"
_SNAPSHOT = re.compile(r"snapshots/([0-9a-f]{24})\.json")
_COMMIT = re.compile(rf"({HOME})/{re.escape(COMMIT)}")


@dataclass(frozen=True)
class Inventory:
    files: dict[str, FileStatus]
    snapshots: dict[str, Snapshot | None]
    """By id. None stands for a damaged one."""
    commits: dict[str, Partition | None]
    """By home folder, likewise."""

    def named(self) -> Iterator[Partition]:
        """Yield the partitions of every snapshot."""
        for snapshot in filter(None, self.snapshots.values()):
            yield from snapshot.partitions


def require_store(store: Store) -> None:
    if not (store.root / "store.json").exists():
        raise WaywordError(
            f"{store.root.parent} holds no store. Name the work folder that `wayword build` filled."
        )
    store.check()


def take_inventory(store: Store) -> Inventory:
    files = dict(sorted(files_under(store.root).items()))
    snapshots = {m[1]: read_snapshot(store, m[1]) for m in map(_SNAPSHOT.fullmatch, files) if m}
    commits = {m[1]: store.committed(store.root / m[1]) for m in map(_COMMIT.fullmatch, files) if m}
    return Inventory(files, snapshots, commits)
