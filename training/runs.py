"""Run folders. Each choice of settings and data has its own, so none is overwritten or mixed."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from wayword.features.errors import WaywordError
from wayword.features.files import file_digest, fingerprint, publish_json
from wayword.features.store.partitions import Partition
from wayword.training.settings import LoopSettings

log = logging.getLogger(__name__)

# These change where or how loudly a model trains, so a run may be resumed under other values.
_PROVENANCE = {"device", "precision", "cuda_graphs", "log_every", "init", "name"}


def run_folder(runs: Path, settings: LoopSettings, inputs: Iterable[Partition]) -> Path:
    """Return the folder of the run that has these settings and reads these partitions."""
    start = None
    if settings.init:
        init = (
            Path(settings.init) / "best.pt" if Path(settings.init).is_dir() else Path(settings.init)
        )
        if not init.is_file():
            raise WaywordError(f"The checkpoint {init}, which init names, does not exist.")
        start = file_digest(init)
    # Leaving out defaults keeps a run's folder when a later release adds a setting.
    chosen = settings.model_dump(
        mode="json", exclude=_PROVENANCE | {"preset"}, exclude_defaults=True
    )
    data = sorted((p.table, p.key, p.digest) for p in inputs)
    return runs / settings.name / fingerprint(chosen, start, data)[:12]


def finish_run(folder: Path, settings: LoopSettings, work: Callable[[], None]) -> Path:
    """Call ``work`` unless the run is finished, and return its best checkpoint."""
    best, done = folder / "best.pt", folder / "done.json"
    if done.exists() and best.exists():
        return best
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another process is training %s. Waiting for it.", folder)
        lock.acquire()
    try:
        if not done.exists():
            publish_json(folder / "settings.json", settings.model_dump(mode="json"))
            work()
            publish_json(done, {"iterations": settings.iterations})
    finally:
        lock.release()
    if not best.exists():
        raise WaywordError(f"{best} is missing. Delete {folder} to train it again.")
    return best
