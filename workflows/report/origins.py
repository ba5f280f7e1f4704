"""Which run folder and snapshot a scoring came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath

from wayword.features.episodes import Episode
from wayword.features.store.leases import reader_lease
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, read_snapshot
from wayword.features.store.tables import load_episodes
from wayword.features.support.locations import files_under
from wayword.scoring.result import Result
from wayword.scoring.storage.cache_entries import cache_entries_under
from wayword.scoring.storage.tables import Scoring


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
    if partition is None or not snapshot.store.active_version(partition):
        return None
    known = {(e.path_id, e.path): e for e in load_episodes(snapshot.store.open(partition))}
    paths = (tuple(path or ()) for path in result.items["path"].to_pylist())
    keys = list(zip(result.items["path_id"].to_pylist(), paths, strict=True))
    return [known[key] for key in keys] if known.keys() >= set(keys) else None


class RunFolders:
    """Looks up the run folders of a work folder by what was recorded of each scoring."""

    def __init__(self, work: Path | None, snapshots: Sequence[Snapshot]) -> None:
        self._runs = work / "runs" if work else None
        self._snapshots = {snapshot.id: snapshot for snapshot in snapshots}
        self._cached = cache_entries_under(self._runs) if self._runs else {}

    def find(self, scoring: Scoring) -> Origin | None:
        """Return the folder that the scoring names, or one with its cache entry."""
        if self._runs is None:
            return None
        cached = self._cached.get(scoring.predictions, {})
        # `wayword generate` and `navigate` write beside the checkpoint, at runs/<name>/<id>/.
        beside = PurePath(scoring.origin.get("file", "")).parts[-4:-1]
        folders = [scoring.origin.get("folder"), *cached]
        if beside[:1] == ("runs",):
            folders.append("/".join(beside[1:]))
        for folder in filter(None, folders):
            if (self._runs / folder).is_dir():
                snapshot = scoring.origin.get("snapshot") or cached.get(folder)
                return Origin(self._runs / folder, self._snapshots.get(str(snapshot)))
        return None
