"""What a stage must provide, and the stages that a recipe asks for."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, TypeVar

import pyarrow as pa

from wayword.features.store.partitions import RESERVED, Meta, Writer
from wayword.features.store.tables import write_parquet
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.registry import Registry, load_class, source_digest
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job, PartitionJob
from wayword.pipelines.origins import Origin
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Source

Inputs = Mapping[str, list[Path]]
"""The folders of the upstream partitions, by table, and any source file under ``source``."""
Arguments = ParamSpec("Arguments")
Loaded = TypeVar("Loaded")


class Stage:
    """One way to make a table. Most need only ``needs`` and :meth:`compute`.

    A partition's fingerprint hashes the stage's version, the settings that change its output, and
    the content of its sources and upstream partitions.
    """

    kind: ClassVar[str]
    """Names the stage. Several stages may offer to make one table."""
    table: str
    version: ClassVar[int] = 1
    """Raise it when the output changes."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The tables that must be settled before its jobs are planned."""
    rank: ClassVar[int] = 100
    """Reports list tables from the lowest rank up."""

    def __init__(self, table: str | None = None, options: Mapping[str, Any] | None = None) -> None:
        self.table = table or getattr(self, "table", self.kind)
        self.options = dict(options or {})

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        """Say whether a recipe asks for it by other means than a ``[stages.NAME]`` section."""
        return False

    def keys(self, build: Context) -> Iterable[str]:
        """Return the partitions to expect, before anything is built. ``all`` means just one."""
        return build.scans

    def compute(self, key: str, inputs: Inputs) -> pa.Table:
        """Return a partition's rows. This runs on a worker."""
        raise NotImplementedError

    def write(self, key: str, inputs: Inputs, folder: Path) -> Meta:
        """Fill a partition's folder, and return what its commit record should say of it."""
        write_parquet(folder, self.table, rows := self.compute(key, inputs))
        return {"rows": len(rows)}

    def jobs(self, build: Context) -> Iterable[Job]:
        """Plan a job for each key. It reads the upstream partition of that key, or else all."""
        name = self.options.get("source")
        sources = [build.sources.get(name)] if name else []
        for key in self.keys(build):
            read = {t: [key] if key in build.tables[t] else build.tables[t] for t in self.needs}
            origin = {
                "its code": source_digest(type(self), rivals=Stage),
                "its options": self.options | {"source": None},
                "its source": [source.digest for source in sources],
            }
            origin |= {f"the {t}": [build.tables[t][k].digest for k in read[t]] for t in read}
            inputs = {t: [build.folder(t, k) for k in keys] for t, keys in read.items()}
            inputs["source"] = [source.path for source in sources]
            yield self.job(key, origin, partial(self.write, key, inputs), *sources)

    def job(self, key: str, origin: Origin, writer: Writer, *sources: Source) -> PartitionJob:
        """Describe a job. ``origin`` holds all that it depends on, in the order that is hashed."""
        inputs = self.fingerprint(key, origin)
        return PartitionJob(self.table, key, inputs, writer, sources, origin=origin)

    def fingerprint(self, key: str, origin: Origin) -> str:
        return fingerprint(self.version, key, *origin.values())

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker's import path lacks the folder in which the recipe found a user's module.
        own = type(self)
        root = Path(inspect.getfile(own)).parents[own.__module__.count(".")]
        return _restored, (f"{own.__module__}:{own.__name__}", root, self.table, self.options)


def _restored(reference: str, root: Path, table: str, options: Mapping[str, Any]) -> Any:
    return load_class(reference, [root])(table, options)


def once_per_worker(load: Callable[Arguments, Loaded]) -> Callable[Arguments, Loaded]:
    """Keep the last model that ``load`` gave, for all the jobs and threads of a process."""
    kept: Any = lru_cache(maxsize=1)(load)
    lock = threading.Lock()

    @wraps(kept)
    def loaded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Any:
        with lock:
            return kept(*arguments, **named)

    vars(loaded)["cache_clear"] = kept.cache_clear
    return loaded


STAGES = Registry("stages", Stage, ["wayword.pipelines.stages"])


def stages(settings: StoreSettings) -> list[Stage]:
    """Return the stages that a recipe asks for. Each must find the tables that it needs."""
    chosen = [stage() for stage in STAGES if stage.wanted(settings)]
    ours = {STAGES.get(name)().table for name in STAGES.ours}
    for name, section in settings.stages.items():
        if name in ours | RESERVED:
            raise WaywordError(f"[stages.{name}] has a name that the store uses. Choose another.")
        options = {key: value for key, value in section.items() if key != "class"}
        stage = STAGES.get(section.get("class", name), [Path()])(name, options)
        if lost := set(stage.needs) - {earlier.table for earlier in chosen}:
            raise WaywordError(
                f"[stages.{name}] needs {listing(sorted(lost))}, which no section before it builds."
            )
        chosen.append(stage)
    return chosen
