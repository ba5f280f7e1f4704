"""The Beam pipeline, which is the same on every runner."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.support.errors import WaywordError
from wayword.pipelines.beam.worker import FAILED, Element, record, work

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobBatch:
    """All that workers are given."""

    jobs: Sequence[Element]
    store: Store
    folder: Path
    """Shared, for the jobs' descriptions, marks and outcomes."""


def parse_options(flags: Sequence[str]) -> Any:
    """Return Beam's options, with the runner that works in this process as the default."""
    # Beam warns at import about cloud clients that are not installed.
    logging.disable(logging.WARNING)
    try:
        from apache_beam.options.pipeline_options import PipelineOptions
    finally:
        logging.disable(logging.NOTSET)

    # With no runner named, Beam tries to download Prism. This one opens no port either.
    options = PipelineOptions(["--runner=FnApiRunner", *flags])
    if runner_name(options) == "direct":  # under this name too, Beam turns to Prism
        options = PipelineOptions([*flags, "--runner=FnApiRunner"])
    if "dask" in runner_name(options):
        raise WaywordError("Beam's Dask runner drops work without an error. Use another runner.")
    return options


def runner_name(options: Any) -> str:
    """Return ``flink`` for each way in which Beam lets that runner be spelt, and so on."""
    from apache_beam.options.pipeline_options import StandardOptions

    return (
        str(options.view_as(StandardOptions).runner).split(".")[-1].lower().removesuffix("runner")
    )


@contextmanager
def noting_ignored(options: Any, names: list[str]) -> Iterator[None]:
    """Collect the options that Beam says it ignores, without their values, which may be secret."""
    # What Python cannot parse may still be an option of a runner's job server.
    verdict = "Unparseable" if runner_name(options) == "fnapi" else "Discarding"

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage().partition(". Did you mean")[0]
        if message.startswith(verdict):
            names.extend(re.findall(r"[ '](--[\w-]+)", message))
        return not message.startswith(("Unparseable", "Discarding"))

    logger = logging.getLogger("apache_beam.options.pipeline_options")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)


def warn_of_ignored(names: Sequence[str]) -> None:
    for name in dict.fromkeys(names):
        log.warning("Beam does not know the option %s, and ignored it.", name)


def start(batch: JobBatch, options: Any) -> Any:
    """Submit the pipeline and return Beam's handle on it. Local runners finish it first."""
    import apache_beam as beam

    pipeline = beam.Pipeline(options=options)
    tables = list(dict.fromkeys(table for _, table, _ in batch.jobs))
    planned = pipeline | "Plan" >> beam.Create(batch.jobs)
    parts = planned | "By table" >> beam.Partition(lambda job, _: tables.index(job[1]), len(tables))
    # Not as Beam's side arguments, which it would check: an object store's folder is no Path.
    store, folder = batch.store, batch.folder
    for table, jobs in zip(tables, parts, strict=True):
        build = beam.FlatMap(lambda job: work(job, store, folder))
        outcomes = jobs | f"Build {table}" >> build.with_outputs(FAILED, main="built")
        # Kept apart, so that each is fused with its job and is recorded as soon as that ends.
        for tag in ("built", FAILED):
            _ = outcomes[tag] | f"Record {tag} {table}" >> beam.Map(lambda o: record(o, folder))
    return pipeline.run()
