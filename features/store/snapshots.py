"""Snapshots: the partitions that one build chose. Readers pin one and never list data folders."""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.geometry import VIEWS
from wayword.features.perturbations.interface import BasePerturbation, View
from wayword.features.store.leases import held_open, reader_lease
from wayword.features.store.partitions import FORMAT, Partition, Store
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import check_format, fingerprint, publish_json, read_record
from wayword.features.support.locations import files_under

Tables = dict[str, dict[str, Partition]]
"""Partitions by table and key."""
BAG = "bag of words"
"""What a partition's record calls views that say which words each caption has."""


@dataclass(frozen=True)
class Snapshot:
    store: Store
    id: str
    tables: Tables
    caption_words: tuple[str, ...] | None = None
    """A model's own words. Views are then bags of these, whatever the store was built with."""
    joined_words: tuple[str, ...] | None = None
    """A model's own words, whose bag follows the stored features. Otherwise, any of the store's."""
    pinned_by: "Snapshot | None" = None
    """The snapshot that this was derived from, which holds the lease."""
    held: Mapping[str, Sequence[Episode]] = field(default_factory=dict, repr=False)
    """The splits that are in memory, and not in the store."""
    perturbation: BasePerturbation | None = None
    shown: Callable[[str], Mapping[View, View | None]] | None = None
    """Under a perturbation of views, what stands for each view of a scan. None is a blank."""

    def under_words(self, words: Iterable[str]) -> "Snapshot":
        """Return the same snapshot, with views that say which of these words each caption has."""
        return replace(self, caption_words=tuple(words), pinned_by=self)

    def joined_with(self, words: Iterable[str]) -> "Snapshot":
        """Return the same snapshot, with a bag of these words after each view's stored features."""
        return replace(self, joined_words=tuple(words), pinned_by=self)

    @property
    def partitions(self) -> list[Partition]:
        return [partition for table in self.tables.values() for partition in table.values()]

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
        if table == "episodes" and key in self.held:
            raise WaywordError(f"The split {key} is held in memory, and has no file in the store.")
        return self.store.open(self.partition(table, key))

    def feature_kind(self) -> dict[str, Any]:
        """Describe the view features: their width, and what is known of their origin."""
        if self.caption_words is not None:
            return {"views": VIEWS, "width": len(self.caption_words), "captions": BAG}
        partition = next(iter(self.table("views").values()))
        kind = {key: value for key, value in partition.meta.items() if key != "viewpoints"}
        if kind.get("captions") == BAG:
            terms = self.partition("terms", "all")
            kind |= {"width": terms.meta["words"], "terms": terms.digest}
        elif joined := self._joined_width():
            kind |= {"width": kind["width"] + joined, "joined": joined}
        return kind

    def _joined_width(self) -> int:
        if self.joined_words is not None:
            return len(self.joined_words)
        return self.partition("terms", "all").meta["words"] if "terms" in self.tables else 0

    @property
    def views_from_captions(self) -> bool:
        """Whether views are a bag of words or sentence vectors, and not features of images."""
        return "captions" in self.feature_kind()

    def of_scans(self, scans: Iterable[str], tables: Iterable[str]) -> list[Partition]:
        """Return all that decides what some tables hold for these scans."""
        scans, tables = sorted(set(scans)), set(tables)
        if "views" in tables and self.feature_kind().get("captions") == BAG:
            # A bag is made from the captions, by way of their words where those are stored.
            tables |= {"captions"} if self.caption_words is not None else {"captions", "terms"}
            tables -= {"views"} - self.tables.keys()
        elif "views" in tables and "joined" in self.feature_kind():
            tables |= {"captions"} if self.joined_words else {"captions", "terms"}
        return [
            self.partition(table, key)
            for table in sorted(tables)
            for key in (["all"] if "all" in self.table(table) else scans)
        ]

    def scans_of(self, *splits: str) -> set[str]:
        return {
            scan for split in splits for scan in self.partition("episodes", split).meta["scans"]
        }

    def seen_by(self, splits: Collection[str], tables: Iterable[str]) -> list[Partition]:
        """Return some splits' episodes, and what the tables hold for their scans or for all."""
        episodes = [self.partition("episodes", split) for split in splits]
        return episodes + self.of_scans(self.scans_of(*splits), tables)


def _pointer(store: Store, key: str) -> Path:
    return store.root / "current" / f"{key}.json"


def snapshot_file(store: Store, name: str) -> Path:
    return store.root / "snapshots" / f"{name}.json"


def _records(tables: Tables) -> dict[str, Any]:
    return {t: {k: vars(p) for k, p in sorted(ps.items())} for t, ps in tables.items()}


def make_snapshot(store: Store, tables: Tables) -> Snapshot:
    """Name a choice of partitions, without publishing it."""
    return Snapshot(store, fingerprint(_records(tables)), tables)


def _pinned(store: Store, name: str, read: Callable[[], Snapshot]) -> Snapshot:
    """Keep `wayword gc` off a snapshot for as long as the object that ``read`` gives exists."""
    with ExitStack() as on_failure:
        if lease := reader_lease(store.leases, name):
            on_failure.push(lease)
        snapshot = read()
        on_failure.enter_context(held_open(snapshot_file(store, name)))
        weakref.finalize(snapshot, on_failure.pop_all().close)
    return snapshot


def publish_snapshot(
    store: Store, key: str, tables: Tables, check: Callable[[Snapshot], None]
) -> Snapshot:
    """Make these partitions the current ones under a key. A new choice must pass ``check``."""
    snapshot = make_snapshot(store, tables)
    if read_snapshot(store, snapshot.id) is None:
        check(snapshot)
        record = {"format": FORMAT, "tables": _records(tables)}
        publish_json(snapshot_file(store, snapshot.id), record)
    if current_id(store, key) != snapshot.id:
        publish_json(_pointer(store, key), {"snapshot": snapshot.id})
    return _pinned(store, snapshot.id, lambda: snapshot)


def read_snapshot(store: Store, name: str) -> Snapshot | None:
    """Read a snapshot without pinning it. None if it is missing, or not as it was written."""
    record = read_record(path := snapshot_file(store, name))
    if not isinstance(record, dict) or "format" not in record:
        return None
    check_format(record["format"], FORMAT, path)
    if fingerprint(record.get("tables")) != name:
        return None
    tables = {
        table: {key: Partition.from_json(partition) for key, partition in partitions.items()}
        for table, partitions in record["tables"].items()
    }
    return Snapshot(store, name, tables)


def open_snapshot(store: Store, name: str) -> Snapshot:
    """Open a snapshot by its id."""
    store.check()
    refusal = WaywordError(
        f"The store {store.root} has no snapshot {name}, or it is damaged. Name the folder that "
        "it was built in with --work, or run `wayword build`."
    )

    def read() -> Snapshot:
        if (snapshot := read_snapshot(store, name)) is None:
            raise refusal
        return snapshot

    if not snapshot_file(store, name).exists():  # and so leave no lease in a mistyped folder
        raise refusal
    return _pinned(store, name, read)


def current_id(store: Store, key: str) -> str | None:
    pointer = read_record(_pointer(store, key))
    return pointer.get("snapshot") if isinstance(pointer, dict) else None


def current_ids(store: Store) -> dict[str, str | None]:
    """Return the current snapshot under each key. None stands for a damaged pointer."""
    keys = (n.removesuffix(".json") for n in files_under(store.root / "current") if n[0] != ".")
    return {key: current_id(store, key) for key in sorted(keys)}


def current_snapshot(store: Store, key: str) -> Snapshot:
    """Open what the last successful build published under a key."""
    store.check()
    if current_id(store, key) is None:
        raise WaywordError(
            f"{store.root} holds no build of this recipe's sources. Run `wayword build` with the "
            "same recipe and --set options first, or name another folder with --work."
        )
    # Until the snapshot is pinned, a build could replace it and `wayword gc` remove it.
    with reader_lease(store.leases, None) or nullcontext():
        return open_snapshot(store, str(current_id(store, key)))
