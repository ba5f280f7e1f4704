"""The Beam pipeline that runs jobs. This is the only module that imports Beam."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wayword.features.errors import WaywordError
from wayword.features.files import publish_json, read_record
from wayword.features.progress import listener
from wayword.features.store.partitions import Store
from wayword.pipelines.jobs import ImportJob, PartitionJob
from wayword.pipelines.watch import mark, watching

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    written: list[str]
    """Keys of the partitions that the job wrote."""
    error: str | None
    seconds: float = 0


def _work(numbered: tuple[int, PartitionJob | ImportJob], store: Store, outcomes: Path) -> None:
    """Run one job. A failure is recorded and not raised, so that the other jobs finish."""
    number, job = numbered
    written, error = [], None
    token = listener.set(partial(mark, outcomes / f"{number}.progress"))
    try:
        written = job.run(store)
    except (WaywordError, OSError) as failure:
        error = str(failure)
    except Exception as failure:
        log.exception("Unexpected failure in %s/%s", job.table, job.key)
        error = f"{type(failure).__name__}: {failure}"
    finally:
        listener.reset(token)
    publish_json(outcomes / f"{number}.json", {"written": written, "error": error})


def run_jobs(
    jobs: Sequence[PartitionJob | ImportJob], store: Store, beam_options: Sequence[str]
) -> list[Outcome]:
    """Run jobs that do not depend on each other, and return their outcomes in order."""
    # Beam warns at import about cloud clients that are not installed.
    logging.disable(logging.WARNING)
    try:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    finally:
        logging.disable(logging.NOTSET)

    # With no runner named, Beam tries to download Prism. This one opens no port either.
    options = PipelineOptions(["--runner=FnApiRunner", *beam_options])
    if "dask" in options.view_as(StandardOptions).runner.lower():
        raise WaywordError("Beam's Dask runner drops work without an error. Use another runner.")
    viewpoints = sum(job.work.get("viewpoints", 0) for job in jobs if isinstance(job, PartitionJob))
    with store.scratch() as outcomes, watching(outcomes, viewpoints):
        try:
            with beam.Pipeline(options=options) as pipeline:
                planned = pipeline | "Plan" >> beam.Create(list(enumerate(jobs)))
                _ = planned | "Build partitions" >> beam.Map(_work, store, outcomes)
        except RuntimeError as error:
            if str(error).startswith("KeyboardInterrupt"):
                raise KeyboardInterrupt from None
            raise
        records = [read_record(outcomes / f"{number}.json") for number in range(len(jobs))]
    return [Outcome(**r) if r else Outcome([], "The runner did not run this job.") for r in records]
