"""Run folders. Each choice of model, settings and data has one, whatever names it is given."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from wayword.features.store.leases import exclusive
from wayword.features.store.partitions import Partition
from wayword.features.support.errors import DamageError, listing
from wayword.features.support.files import file_digest, fingerprint, publish_json, read_record
from wayword.features.support.locations import is_remote, locate
from wayword.features.support.processes import waiting_for_lock
from wayword.features.support.registry import source_digest
from wayword.features.support.versions import versions
from wayword.training.engine import distributed
from wayword.training.engine.archives import check_intact, checkpoint_file
from wayword.training.engine.identity import departures, stored_settings
from wayword.training.engine.settings import ModelSettings


def _alone(folder: Path) -> AbstractContextManager[None]:
    """Wait until no other process trains in a folder."""
    if is_remote(folder):
        return exclusive(folder / "leases", "training")
    folder.mkdir(parents=True, exist_ok=True)
    return waiting_for_lock(folder / "lock", f"another process, which is training {folder}")


class Run:
    """The training of a model with some settings on some partitions.

    Its folder is ``<name>/<identity>`` under ``runs``, with the name that first asked for it.
    ``work`` fills that folder.
    """

    def __init__(
        self,
        runs: Path,
        settings: ModelSettings,
        inputs: Iterable[Partition],
        work: Callable[[Path], None],
    ) -> None:
        start = file_digest(checkpoint_file(locate(settings.init))) if settings.init else None
        network = type(settings).network
        self._code = [] if isinstance(network, str) else [source_digest(network)]
        stored = sorted((p.table, p.key, p.digest) for p in inputs)
        pretrained = map(file_digest, settings.pretrained_files(download=True) or ())
        self._reads = start, stored, *self._code, *pretrained
        self._runs, self._chosen = runs, departures(settings)
        self._identity = fingerprint(settings.kind, self._chosen, *self._reads)[:12]
        self.settings, self._work = settings, work

    def _recorded(self, folder: Path) -> dict[str, object] | None:
        """Return the departures of a folder's settings, if they are those of this kind of model."""
        values, member = read_record(folder / "settings.json"), type(self.settings)
        # A record does not name its kind, but one of another kind lacks all of this kind's keys.
        own = member.model_fields.keys() - getattr(member.__base__, "model_fields", {}).keys()
        if not isinstance(values, dict) or (own and not own & values.keys()):
            return None
        try:
            return departures(stored_settings(type(self.settings), values))
        except ValidationError:
            return None

    @cached_property
    def folder(self) -> Path:
        own = self._runs / self.settings.name
        names = [own, *sorted(self._runs.iterdir())] if self._runs.is_dir() else []
        found = [f for name in names if ((f := name / self._identity) / "settings.json").exists()]
        # Format 1's first folders were named without the kind of model and the precision, so
        # their recorded settings must vouch for those.
        unsaid = {key: value for key, value in self._chosen.items() if key != "precision"}
        first = fingerprint(unsaid, *self._reads)[:12]
        older = (name / first for name in names if (name / first / "settings.json").exists())
        found += (folder for folder in older if self._recorded(folder) == self._chosen)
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
        earlier = (self._recorded(folder) for folder in (named.iterdir() if named.is_dir() else ()))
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
                    done = {"iterations": self.settings.iterations, "versions": versions()}
                    publish_json(self.folder / "done.json", done)
        distributed.barrier()
