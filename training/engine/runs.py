"""Run folders. Each choice of model, settings and data has one, whatever names it is given."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

from wayword.features.store.leases import exclusive
from wayword.features.store.partitions import Partition
from wayword.features.support.errors import DamageError, listing
from wayword.features.support.files import file_digest, fingerprint, publish_json, publishing
from wayword.features.support.locations import is_remote, locate
from wayword.features.support.processes import waiting_for_lock
from wayword.features.support.registry import source_digest
from wayword.features.support.versions import versions
from wayword.scoring.metrics.interface import METRICS, families
from wayword.training.engine import distributed
from wayword.training.engine.keys import departures, recorded_departures
from wayword.training.engine.migration import first_folders
from wayword.training.engine.record import check_intact, checkpoint_file
from wayword.training.engine.settings import ModelSettings


def _alone(folder: Path) -> AbstractContextManager[None]:
    """Wait until no other process trains in a folder."""
    if is_remote(folder):
        return exclusive(folder / "leases", "training")
    folder.mkdir(parents=True, exist_ok=True)
    return waiting_for_lock(folder / "lock", f"another process, which is training {folder}")


def _chooser(settings: ModelSettings) -> list[str]:
    """Name the code of the metric that chooses the checkpoint, unless it is our first version."""
    name = getattr(settings, "select_metric", None) or ""
    metric = METRICS.get(name) if ":" in name else families().get(name)
    return [metric.edition()] if metric and metric.edition() != "1" else []


def publish_newest(runs: Path, name: str, checkpoint: Path) -> None:
    """Copy a checkpoint to ``<name>/newest.pt``. It is no link, since object stores have none."""
    newest = runs / name / "newest.pt"
    if not newest.exists() or file_digest(newest) != file_digest(checkpoint):
        with publishing(newest) as temporary:
            temporary.write_bytes(checkpoint.read_bytes())


class Run:
    """The training of a model with some settings on some partitions.

    Its folder is ``<name>/<identity>`` under ``runs``, with the name that first asked for it.
    ``work`` fills that folder. ``also`` names, as JSON values, whatever else decides the result.
    """

    def __init__(
        self,
        runs: Path,
        settings: ModelSettings,
        inputs: Iterable[Partition],
        work: Callable[[Path], None],
        also: Sequence[object] = (),
    ) -> None:
        self._start = file_digest(checkpoint_file(locate(settings.init))) if settings.init else None
        self._stored = sorted((p.table, p.key, p.digest) for p in inputs)
        network = type(settings).network
        self._code = [] if isinstance(network, str) else [source_digest(network)]
        pretrained = map(file_digest, settings.pretrained_files(download=True) or ())
        self._others = [*self._code, *pretrained, *_chooser(settings), *also]
        self._reads = [self._start, self._stored, *self._others]
        self._chosen = departures(settings)
        self._identity = fingerprint(settings.kind, self._chosen, *self._reads)[:12]
        self._runs = runs
        self.settings, self._work = settings, work

    @property
    def system(self) -> str:
        """A digest that all seeds share. Labelled routes are left out, since they have a seed."""
        unseeded = {key: value for key, value in self._chosen.items() if key != "seed"}
        given = [partition for partition in self._stored if partition[0] != "labelled"]
        return fingerprint(self.settings.kind, unseeded, self._start, given, self._others)

    @cached_property
    def folder(self) -> Path:
        own = self._runs / self.settings.name
        names = [own, *sorted(self._runs.iterdir())] if self._runs.is_dir() else []
        folders = [name / self._identity for name in names]
        found = [folder for folder in folders if (folder / "settings.json").exists()]
        found = found or list(first_folders(names, self.settings, self._reads))
        finished = (folder for folder in found if (folder / "done.json").exists())
        return next(finished, None) or next(iter(found), own / self._identity)

    @property
    def best(self) -> Path:
        return self.folder / "best.pt"

    def _is_done(self) -> bool:
        if not (self.folder / "done.json").exists():
            return False
        if not self.best.exists():
            raise DamageError(f"{self.best} is missing. Delete {self.folder} to train it again.")
        with self.best.open("rb") as stream:
            check_intact(stream, self.best)
        return True

    def why_stale(self) -> str | None:
        """Say why it must train, by the nearest earlier run of its name. None if it is done."""
        if self._is_done():
            return None
        if (self.folder / "settings.json").exists():
            return "unfinished"
        ours, named = self._chosen, self.folder.parent
        folders = [f for f in named.iterdir() if f.is_dir()] if named.is_dir() else ()
        earlier = (recorded_departures(type(self.settings), folder) for folder in folders)
        changes = [
            [key for key in ours | theirs if theirs.get(key, ...) != ours.get(key, ...)]
            for theirs in earlier
            if theirs is not None
        ]
        if not changes:
            return "not trained yet"
        nearest = min(changes, key=len)
        other = "its code or what it trains on" if self._code else "what it trains on"
        return f"{listing(nearest) or other} changed"

    def finish(self) -> None:
        """Train or resume, unless another process finishes the run first."""
        leads = distributed.rank() == 0
        with _alone(self.folder) if leads else nullcontext():
            if distributed.any_process(leads and not self._is_done()):
                if leads:
                    settings = self.settings.model_dump(mode="json")
                    publish_json(self.folder / "settings.json", settings)
                self._work(self.folder)
                if leads:
                    done = {
                        "iterations": self.settings.iterations,
                        "version": self.settings.version,
                        "versions": versions(),
                    }
                    publish_json(self.folder / "done.json", done)
        distributed.barrier()
