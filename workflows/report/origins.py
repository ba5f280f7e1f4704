"""Which run folder and snapshot a scoring came from. A score file names neither."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.files import fingerprint
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, open_snapshot
from wayword.features.store.tables import load_episodes
from wayword.scoring.result import Result


@dataclass(frozen=True)
class Origin:
    folder: Path
    """``runs/<name>/<id>``"""
    snapshot: Snapshot | None
    """None if the predictions' folder names none that the store holds."""

    @property
    def name(self) -> str:
        return "/".join(self.folder.parts[-2:])


def read_snapshots(work: Path) -> list[Snapshot]:
    store = Store(work / "store")
    return [open_snapshot(store, f.stem) for f in sorted(store.root.glob("snapshots/*.json"))]


def stored_episodes(snapshot: Snapshot, result: Result) -> list[Episode] | None:
    """Return each item's episode, unless the snapshot's split lacks some or has other routes."""
    partition = snapshot.tables.get("episodes", {}).get(result.split)
    if partition is None or not snapshot.store.is_whole(partition):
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
        named = {snapshot.id[:12]: snapshot for snapshot in snapshots}
        self._digests: dict[Path, str | None] = {}
        self._files: list[tuple[Path, Origin]] = []
        if work is not None:
            runs = work / "runs"
            for file in sorted(runs.glob("*/*/**/*.json")):
                run, attempt, *below = file.parts[len(runs.parts) :]
                snapshot = next((named[part] for part in below if part in named), None)
                self._files.append((file, Origin(runs / run / attempt, snapshot)))

    def find(self, run: str, result: Result) -> Origin | None:
        columns = ("item", "route") if result.items["text"].null_count else ("path_id", "text")
        wanted = _digest(zip(*(result.items[name].to_pylist() for name in columns), strict=True))

        def unlikeliness(candidate: tuple[Path, Origin]) -> tuple[bool, ...]:
            file, origin = candidate
            own = origin.folder.parent.name == run
            return not own, result.split not in file.name, origin.snapshot is None

        for file, origin in sorted(self._files, key=unlikeliness):
            if file not in self._digests:
                self._digests[file] = _file_digest(file)
            if self._digests[file] == wanted:
                return origin
        return None
