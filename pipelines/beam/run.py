"""Running a wave of jobs through Beam, and collecting what became of each."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_record
from wayword.pipelines.beam import flink
from wayword.pipelines.beam.graph import (
    JobBatch,
    noting_ignored,
    parse_options,
    runner_name,
    start,
    warn_of_ignored,
)
from wayword.pipelines.beam.handover import send
from wayword.pipelines.beam.supervisor import Stop, supervise
from wayword.pipelines.beam.watch import open_folder, outcome_file, unfinished, watching
from wayword.pipelines.beam.worker import untagged
from wayword.pipelines.jobs import ImportJob, PartitionJob

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BeamOutcome:
    written: list[str]
    """Keys of the partitions that the job wrote."""
    error: str | None
    seconds: float = 0.0
    """The job's run time on its worker; 0 if it did not end."""
    worker: str = ""
    """The process that ran it, as ``host:pid``."""


def _is_in_process(options: Any) -> bool:
    from apache_beam.options.pipeline_options import DirectOptions, PortableOptions

    direct = options.view_as(DirectOptions)
    return (
        runner_name(options) == "fnapi"
        and (direct.direct_running_mode, direct.direct_num_workers) == ("in_memory", 1)
        and not options.view_as(PortableOptions).environment_type
    )


def _run_in_process(batch: JobBatch, options: Any) -> None:
    # Beam logs a traceback of whatever leaves a step, even Ctrl-C.
    steps = logging.getLogger("apache_beam.runners.common")
    steps.disabled = True
    ignored: list[str] = []
    try:
        with noting_ignored(options, ignored):
            start(batch, options).wait_until_finish()
        warn_of_ignored(ignored)
    except Exception as error:
        # It also raises a RuntimeError in place of an exception that has no message.
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__context__
        if plain := cause or untagged(str(error)):
            raise plain from None
        raise
    finally:
        steps.disabled = False


def _collect(names: Sequence[str], folder: Path, stop: Stop | None) -> list[BeamOutcome]:
    records = [read_record(outcome_file(folder, number)) for number in range(len(names))]
    lost = "The runner did not run this job."
    if stop:
        running = [names[number] for number in unfinished(folder)]
        if stop.raised and not running and not any(records):
            raise WaywordError(f"{stop.reason} No job began: check --beam. {stop.details}")
        during = f" It was building {listing(running, 3)}." if running else ""
        lost = f"{stop.reason}{during} Run again: finished partitions are kept. {stop.details}"
    for name, record in zip(names, records, strict=True):
        if record and (trace := record.pop("trace", None)):
            log.error("Unexpected failure in %s\n%s", name, trace.rstrip())
    return [BeamOutcome(**record) if record else BeamOutcome([], lost) for record in records]


def run_jobs(
    jobs: Sequence[PartitionJob | ImportJob], store: Store, beam_options: Sequence[str]
) -> list[BeamOutcome]:
    """Run jobs that do not depend on each other, and return their outcomes in order."""
    options = parse_options(beam_options)
    if runner_name(options) == "flink":
        flink.check(options, beam_options)
    viewpoints = [j.work.get("viewpoints", 0) if isinstance(j, PartitionJob) else 0 for j in jobs]
    with store.scratch() as folder:
        open_folder(folder)
        sent = [(n, job.table, send(job, folder, n)) for n, job in enumerate(jobs)]
        batch = JobBatch(sent, store, folder)
        stop = None
        with watching(folder, viewpoints) as watch:
            if _is_in_process(options):
                _run_in_process(batch, options)
            else:
                stop = supervise(batch, beam_options, watch)
        return _collect([f"{job.table}/{job.key}" for job in jobs], folder, stop)
