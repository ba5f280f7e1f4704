"""Snapshots: the partitions that one build chose. Readers pin one and never list data folders."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from wayword.features.errors import WaywordError, listing
from wayword.features.files import check_format, fingerprint, publish_json
from wayword.features.store.partitions import FORMAT, Partition, Store, read_record

Tables = dict[str, dict[str, Partition]]
"""Partitions by table and key."""


@dataclass(frozen=True)
class Snapshot:
    store: Store
    id: str
    tables: Tables

    def table(self, name: str) -> dict[str, Partition]:
        if name not in self.tables:
            raise WaywordError(
                f"The store {self.store.root} has no {name} table for this recipe. Add the "
                "section that builds it to the recipe, and run `wayword build`."
            )
        return self.tables[name]

    def partition(self, table: str, key: str) -> Partition:
        partitions = self.table(table)
        if key not in partitions:
            raise WaywordError(
                f"The {table} table of {self.store.root} has no {key}, only {listing(partitions)}. "
                "Add it to the recipe, and run `wayword build`."
            )
        return partitions[key]

    def open(self, table: str, key: str) -> Path:
        """Return the folder of a partition."""
        return self.store.open(self.partition(table, key))


def _pointer(store: Store, key: str) -> Path:
    return store.root / "current" / f"{key}.json"


def publish_snapshot(
    store: Store, key: str, tables: Tables, check: Callable[[Snapshot], None]
) -> Snapshot:
    """Make these partitions the current ones under a key. A new choice must pass ``check``."""
    records = {t: {k: asdict(p) for k, p in sorted(ps.items())} for t, ps in tables.items()}
    snapshot = Snapshot(store, fingerprint(records), tables)
    path = store.root / "snapshots" / f"{snapshot.id}.json"
    if read_record(path) is None:
        check(snapshot)
        publish_json(path, {"format": FORMAT, "tables": records})
    if read_record(_pointer(store, key)) != {"snapshot": snapshot.id}:
        publish_json(_pointer(store, key), {"snapshot": snapshot.id})
    return snapshot


def open_snapshot(store: Store, name: str) -> Snapshot:
    """Open a snapshot by its id."""
    store.check()
    path = store.root / "snapshots" / f"{name}.json"
    record = read_record(path)
    if record is None:
        raise WaywordError(
            f"The store {store.root} has no snapshot {name}. Name the folder that it was built "
            "in with --work, or run `wayword build`."
        )
    check_format(record["format"], FORMAT, path)
    tables = {
        table: {key: Partition.from_json(partition) for key, partition in partitions.items()}
        for table, partitions in record["tables"].items()
    }
    return Snapshot(store, name, tables)


def current_snapshot(store: Store, key: str) -> Snapshot:
    """Open what the last successful build published under a key."""
    store.check()
    pointer = read_record(_pointer(store, key))
    if pointer is None:
        raise WaywordError(
            f"{store.root} holds no build of this recipe's sources. Run `wayword build` with the "
            "same recipe and --set options first, or name another folder with --work."
        )
    return open_snapshot(store, pointer["snapshot"])
