"""Which run folder and snapshot a scoring came from. A score file names neither."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.store.leases import reader_lease
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, read_snapshot
from wayword.features.store.tables import load_episodes
from wayword.features.support.files import fingerprint, read_record
from wayword.features.support.locations import files_under
from wayword.scoring.result import Result


@dataclass(frozen=True)
class Origin:
    folder: Path
    """``runs/<name>/<id>``"""
    snapshot: Snapshot | None
    """None if the predictions have no record of theirs, or `wayword gc` has removed it."""

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


@contextmanager
def held_snapshots(work: Path | None) -> Iterator[list[Snapshot]]:
    """Yield the store's snapshots that can be read, and keep `wayword gc` off them meanwhile."""
    if work is None or not (work / "store/store.json").exists():
        yield []
        return
    store = Store(work / "store")
    store.check()
    with reader_lease(store.leases, None) or nullcontext():
        files = sorted(files_under(store.root / "snapshots"))
        found = (read_snapshot(store, name[:-5]) for name in files if name.endswith(".json"))
        yield list(filter(None, found))


def stored_episodes(snapshot: Snapshot, result: Result) -> list[Episode] | None:
    """Return each item's episode, unless the snapshot's split lacks some or has other routes."""
    partition = snapshot.tables.get("episodes", {}).get(result.split)
    if partition is None or not snapshot.store.standing_for(partition):
        return None
    known = {(e.path_id, e.path): e for e in load_episodes(snapshot.store.open(partition))}
    paths = (tuple(path or ()) for path in result.items["path"].to_pylist())
    keys = list(zip(result.items["path_id"].to_pylist(), paths, strict=True))
    return [known[key] for key in keys] if known.keys() >= set(keys) else None


def _digest(pairs: Iterable[tuple[Any, Any]]) -> str:
    return fingerprint(sorted((str(key), value) for key, value in pairs))


def _file_digest(file: Path) -> str | None:
    """Digest a file from `wayword generate` or `wayword navigate`. None for any other."""
    try:
        return _digest(
            (entry["path_id"], entry["text"])
            if "text" in entry
            else (
                entry["instr_id"],
                [name for name, _ in groupby(s[0] for s in entry["trajectory"])],
            )
            for entry in json.loads(file.read_bytes())
        )
    except (ValueError, LookupError, TypeError):
        return None


class Origins:
    """Finds predictions by their content, since one name may have several run folders."""

    def __init__(self, work: Path | None, snapshots: Sequence[Snapshot]) -> None:
        self._snapshots = {snapshot.id[:12]: snapshot for snapshot in snapshots}
        self._digest = cache(_file_digest)
        self._folders: dict[Path, Path] = {}
        self._by_name: dict[str, list[Path]] = {}
        if work is not None:
            for name in sorted(files_under(runs := work / "runs")):
                if name.endswith(".json") and name.count("/") >= 2:
                    self._folders[runs / name] = runs.joinpath(*name.split("/")[:2])
                    self._by_name.setdefault(name.partition("/")[0], []).append(runs / name)

    def _snapshot(self, file: Path) -> Snapshot | None:
        """Read the receipt of `wayword run`. With none, a folder may be named by the snapshot."""
        receipt = read_record(file.with_suffix(".scored"))
        names = [str(receipt.get("snapshot"))[:12]] if isinstance(receipt, dict) else file.parts
        return next((self._snapshots[name] for name in names if name in self._snapshots), None)

    @cached_property
    def _by_content(self) -> dict[str | None, list[Path]]:
        found: dict[str | None, list[Path]] = {}
        for file in self._folders:
            found.setdefault(self._digest(file), []).append(file)
        return found

    def find(self, run: str, result: Result) -> Origin | None:
        columns = ("item", "route") if result.items["text"].null_count else ("path_id", "text")
        wanted = _digest(zip(*(result.items[name].to_pylist() for name in columns), strict=True))
        # A run's own folder is read first, so that a report of a few runs reads few files.
        named = (f for f in self._by_name.get(run, ()) if result.split in f.name)
        files = [f for f in named if self._digest(f) == wanted] or self._by_content.get(wanted, [])
        found = [Origin(self._folders[file], self._snapshot(file)) for file in files]
        return min(found, key=lambda origin: origin.snapshot is None, default=None)
