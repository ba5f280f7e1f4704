"""Run folders. Each choice of model, settings and data has one, whatever names it is given."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wayword.features.holdout import ASIDE
from wayword.features.store.leases import alone
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import DamageError, WaywordError, listing
from wayword.features.support.files import (
    file_digest,
    fingerprint,
    publish_json,
    publishing,
    read_record,
)
from wayword.features.support.locations import locate
from wayword.features.support.registry import source_digest
from wayword.features.support.versions import versions
from wayword.scoring.metrics.interface import METRICS, metric_registry
from wayword.training.data.leaks import trained_scans
from wayword.training.engine import distributed
from wayword.training.engine.keys import cache_key, digests, overrides
from wayword.training.engine.record import ModelRecord, check_intact, model_digest
from wayword.training.engine.settings import ModelSettings


def _chooser(settings: ModelSettings) -> str | None:
    """Name the code of the metric for model selection."""
    name = getattr(settings, "select_metric", None) or ""
    metric = METRICS.get(name) if ":" in name else metric_registry().get(name)
    return metric.code_version() if metric else None


def publish_newest(runs: Path, name: str, checkpoint: Path) -> Path:
    """Have ``<name>/newest.pt`` hold a model. It is a copy, since object stores have no links."""
    newest = runs / name / "newest.pt"
    with suppress(WaywordError):
        if model_digest(newest) == model_digest(checkpoint):
            return newest
    with publishing(newest) as temporary:
        temporary.write_bytes(checkpoint.read_bytes())
    return newest


class Fitted(NamedTuple):
    """A model that has been trained."""

    checkpoint: Path
    settings: ModelSettings
    """With the defaults that follow from the data filled in."""
    system: str
    """A digest of all that made the model but its seed, and so the same for all its seeds."""


class Run:
    """The training of a model with some settings on a snapshot.

    Its folder is ``<name>/<key>`` under ``runs``, with the name that first asked for it.

    Args:
        work: Fills that folder with checkpoints that have the given record.
        also_reads: The partitions that it reads besides its own splits and the model's inputs.
        rules: Names, as JSON values, the rules that score its routes.
    """

    def __init__(
        self,
        runs: Path,
        settings: ModelSettings,
        snapshot: Snapshot,
        work: Callable[[Path, ModelRecord], None],
        also_reads: Sequence[Partition] = (),
        rules: object = None,
    ) -> None:
        self.settings, self._runs, self._snapshot, self._work = settings, runs, snapshot, work
        splits = settings.train_split, *settings.select_splits
        read = [*(snapshot.partition("episodes", split) for split in splits), *also_reads]
        self._routes = [p for p in read if p.table in ("episodes", "labelled")]
        read += settings.inputs(snapshot, {s for p in self._routes for s in p.meta["scans"]})
        network = type(settings).network
        self._settings = overrides(settings) | {"kind": settings.kind}
        self._parts = {
            "init": model_digest(locate(settings.init)) if settings.init else None,
            "what it trains on": digests(p for p in read if p.table != "labelled"),
            "its labels": digests(p for p in read if p.table == "labelled"),
            "its code": None if isinstance(network, str) else source_digest(network),
            "its pretrained weights": [*map(file_digest, settings.pretrained_files(True) or ())],
            "the metric that chooses": _chooser(settings),
            "the benchmark's rules": rules,
        }
        self._key = cache_key(settings=self._settings, **self._parts)

    @property
    def system(self) -> str:
        """A digest that all seeds share. It omits back-translated routes, which have a seed."""
        unseeded = {key: value for key, value in self._settings.items() if key != "seed"}
        return cache_key(settings=unseeded, **self._parts | {"its labels": None})

    def _explained_key(self) -> dict[str, str]:
        """Return a digest of each part of the key, by which a later run can say what changed."""
        return {name: fingerprint(part) for name, part in (self._settings | self._parts).items()}

    def _record(self) -> ModelRecord:
        settings, snapshot = self.settings, self._snapshot
        # Scans that are kept aside may serve for model selection, and still be scored.
        seen = {scan for p in self._routes if p.key != ASIDE for scan in p.meta["scans"]}
        seen |= snapshot.scans_of(settings.train_split)
        if settings.init:
            seen |= set(trained_scans(locate(settings.init), snapshot.store) or ())
        training = snapshot.partition("episodes", settings.train_split)
        benchmark, tables = training.meta.get("benchmark"), list(settings.tables(snapshot.tables))
        return ModelRecord(snapshot.id, sorted(seen), benchmark, training.digest, tables)

    @cached_property
    def folder(self) -> Path:
        own = self._runs / self.settings.name
        names = [own, *sorted(self._runs.iterdir())] if self._runs.is_dir() else []
        folders = [name / self._key for name in names]
        found = [folder for folder in folders if (folder / "settings.json").exists()]
        finished = (folder for folder in found if (folder / "done.json").exists())
        return next(finished, None) or next(iter(found), own / self._key)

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
        ours, named = self._explained_key(), self.folder.parent
        folders = [f for f in named.iterdir() if f.is_dir()] if named.is_dir() else ()
        earlier = filter(None, (read_record(folder / "key.json") for folder in folders))
        changes = [
            [part for part in ours | theirs if theirs.get(part) != ours.get(part)]
            for theirs in earlier
        ]
        nearest = min(changes, key=len, default=None)
        return f"{listing(nearest)} changed" if nearest else "not trained yet"

    def finish(self) -> None:
        """Train or resume, unless another process finishes the run first."""
        leads = distributed.rank() == 0
        with alone(self.folder / "lock", f"training of {self.folder}") if leads else nullcontext():
            if distributed.any_process(leads and not self._is_done()):
                if leads:
                    settings = self.settings.model_dump(mode="json")
                    publish_json(self.folder / "key.json", self._explained_key())
                    publish_json(self.folder / "settings.json", settings)
                self._work(self.folder, self._record())
                if leads:
                    done = {"iterations": self.settings.iterations, "versions": versions()}
                    publish_json(self.folder / "done.json", done)
        distributed.barrier()
