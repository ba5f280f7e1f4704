"""Run folders. Each choice of settings and data has its own, so none is overwritten or mixed."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wayword.features.errors import WaywordError, listing
from wayword.features.files import file_digest, fingerprint, publish_json, read_record
from wayword.features.locations import files_under, is_remote, locate
from wayword.features.store.leases import exclusive
from wayword.features.store.partitions import Partition
from wayword.training.checkpoint_files import checkpoint_file
from wayword.training.settings import LoopSettings

log = logging.getLogger(__name__)

# These change where or how loudly a model trains, so a run may be resumed under other values.
_PROVENANCE = {"device", "precision", "cuda_graphs", "log_every", "init", "name", "preset"}


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Wait until no other process trains in a folder."""
    if is_remote(folder):
        with exclusive(folder / "leases", "training"):
            yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another process is training %s. Waiting for it.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Run:
    """The training of a model with some settings on some partitions. ``work`` fills its folder."""

    def __init__(
        self,
        runs: Path,
        settings: LoopSettings,
        inputs: Iterable[Partition],
        work: Callable[[Path], None],
    ) -> None:
        start = file_digest(checkpoint_file(locate(settings.init))) if settings.init else None
        # Leaving out defaults keeps a run's folder when a later release adds a setting.
        chosen = settings.model_dump(mode="json", exclude=_PROVENANCE, exclude_defaults=True)
        data = sorted((p.table, p.key, p.digest) for p in inputs)
        self.folder = runs / settings.name / fingerprint(chosen, start, data)[:12]
        self.best, self._done = self.folder / "best.pt", self.folder / "done.json"
        self.settings, self._work = settings, work

    def why_stale(self) -> str | None:
        """Say why it must train, by the nearest earlier run of its name. None if it is done."""
        if self._done.exists() and self.best.exists():
            return None
        if (self.folder / "settings.json").exists():
            return "unfinished"
        ours = self.settings.model_dump(mode="json", exclude=_PROVENANCE)
        defaults = type(self.settings).model_fields
        names = [n for n in files_under(self.folder.parent) if n.endswith("/settings.json")]
        changes = [
            [key for key in ours if theirs.get(key, defaults[key].default) != ours[key]]
            for theirs in filter(None, (read_record(self.folder.parent / name) for name in names))
        ]
        if not changes:
            return "not trained yet"
        nearest = min(changes, key=len)
        return f"{listing(nearest) or 'what it trains on'} changed"

    def finish(self) -> Path:
        """Train or resume unless the run is finished, and return its best checkpoint."""
        if not self._done.exists():
            with _alone(self.folder):
                if not self._done.exists():
                    settings = self.settings.model_dump(mode="json")
                    publish_json(self.folder / "settings.json", settings)
                    self._work(self.folder)
                    publish_json(self._done, {"iterations": self.settings.iterations})
        if not self.best.exists():
            raise WaywordError(f"{self.best} is missing. Delete {self.folder} to train it again.")
        return self.best
