"""A build: find what is stale, send only that through Beam, and publish a snapshot."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayword.features.store.checks import check_snapshot
from wayword.features.store.leases import Lease
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, Tables, make_snapshot, publish_snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.job_log import STATES
from wayword.pipelines.beam.run import run_jobs
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import FailedJob, ImportJob, PartitionJob
from wayword.pipelines.origins import Origins
from wayword.pipelines.provenance import record_build
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Sources, check_sources
from wayword.pipelines.stages.interface import Stage, stages

log = logging.getLogger(__name__)


@dataclass
class BuildReport:
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    """Partitions by table and state."""
    work: dict[str, Counter[str]] = field(default_factory=dict)
    """By table, the viewpoints and views that a model looked at, or in a dry run would."""
    failures: dict[str, list[str]] = field(default_factory=dict)
    """The partitions that each message is about."""
    coverage: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By table, why partitions were stale, with their keys."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By table, the time that its jobs took between them."""
    snapshot: Snapshot | None = None
    """What was published."""
    planned: Snapshot | None = None
    """The partitions, if all of them exist. A dry run has this too."""

    def explain(self, table: str, key: str, reason: str) -> None:
        self.reasons.setdefault(table, {}).setdefault(reason, []).append(key)

    def why(self, table: str) -> str:
        reasons = self.reasons.get(table, {})
        return "; ".join(f"{listing(keys, 3)}: {reason}" for reason, keys in reasons.items())

    @property
    def errors(self) -> list[str]:
        return [f"{listing(places, 3)}: {message}" for message, places in self.failures.items()]

    def fail(self, table: str, key: str, partitions: int, message: str) -> None:
        self.counts[table]["failed"] += partitions
        self.failures.setdefault(message, []).append(f"{table}/{key}")

    def total(self, state: str) -> int:
        return sum(counts[state] for counts in self.counts.values())

    def to_json(self) -> dict[str, Any]:
        return {
            **{state: self.total(state) for state in STATES},
            "snapshot": self.snapshot.id if self.snapshot else None,
            "tables": {t: {state: c[state] for state in STATES} for t, c in self.counts.items()},
            "why": self.reasons,
            "work": self.work,
            "coverage": self.coverage,
            "errors": self.errors,
        }


def coverage(snapshot: Snapshot) -> dict[str, Any]:
    """Describe the views, how the splits were read and cut, and what has no knowledge."""
    found: dict[str, Any] = {}
    if snapshot.tables.get("views"):
        found["views"] = snapshot.feature_kind()
    splits = snapshot.tables.get("episodes", {})
    if read := {split: p.meta["reading"] for split, p in splits.items() if "reading" in p.meta}:
        found["reading"] = read
    if cut := {split: p.meta["left_out"] for split, p in splits.items() if "left_out" in p.meta}:
        found["paths_outside_scans"] = cut
    if facts := snapshot.tables.get("facts", {}).get("all"):
        found["labels"] = facts.meta["labels"]
        found["labels_without_facts"] = facts.meta["without_facts"]
    if vectors := snapshot.tables.get("vectors", {}).get("all"):
        found["words"] = vectors.meta["words"]
        found["words_without_vectors"] = vectors.meta["without_vectors"]
    return found


class _Build:
    def __init__(self, context: Context, beam_options: Sequence[str]) -> None:
        self.context, self.store, self._beam_options = context, context.store, beam_options
        self.report = BuildReport({table: Counter() for table in context.tables})
        self.origins = Origins(context.store)

    def _accept(self, job: PartitionJob | ImportJob, written: Sequence[str] = ()) -> bool:
        """Take a job's partitions into the snapshot, if the store has them."""
        if found := job.find(self.store):
            self.origins.remember(job.name, job.origin)
        for p in found or ():
            self.context.tables[p.table][p.key] = p
            self.report.counts[p.table]["built" if p.key in written else "reused"] += 1
        return bool(found)

    def wave(self, wave: Sequence[Stage]) -> None:
        """Build stages that do not depend on each other."""
        report = self.report
        stale: list[PartitionJob | ImportJob] = []
        for job in (job for stage in wave for job in stage.jobs(self.context)):
            if isinstance(job, FailedJob):
                report.fail(job.table, job.key, 1, job.error)
            elif not self._accept(job):
                stale.append(job)
                report.explain(job.table, job.key, self.origins.why(job.name, job.origin))
                if isinstance(job, PartitionJob) and job.work:
                    report.work.setdefault(job.table, Counter()).update(job.work)
        if self.context.dry_run:
            for job in stale:
                report.counts[job.table]["stale"] += len(job.keys)
        elif stale:
            log.info("Building %s.", listing(dict.fromkeys(job.table for job in stale)))
            self.context.sources.save()
            outcomes = run_jobs(stale, self.store, self._beam_options)
            for job, outcome in zip(stale, outcomes, strict=True):
                report.seconds[job.table] = report.seconds.get(job.table, 0) + outcome.seconds
                if not self._accept(job, outcome.written):
                    report.fail(job.table, job.key, len(job.keys), str(outcome.error))

    def run(self, waiting: Sequence[Stage]) -> None:
        # A fingerprint needs the content of the partitions upstream, so stages run in waves.
        report, settled = self.report, set[str]()
        while wave := [stage for stage in waiting if settled.issuperset(stage.needs)]:
            self.wave(wave)
            waiting = [stage for stage in waiting if stage not in wave]
            settled.update(
                s.table for s in wave if report.counts[s.table].keys() <= {"built", "reused"}
            )
        for stage in waiting:
            for key in stage.keys(self.context):
                report.counts[stage.table]["stale"] += 1
                report.explain(stage.table, key, f"waits for {listing(stage.needs)}")
        planned = make_snapshot(self.store, self.context.tables)
        report.coverage = coverage(planned)
        for split, count in report.coverage.get("paths_outside_scans", {}).items():
            log.info("graphs.scans leaves out %s paths of %s.", f"{count:,}", split)
        if not (report.errors or report.total("stale")):
            report.planned = planned


def build(
    settings: StoreSettings,
    data: Path,
    store: Store,
    dry_run: bool = False,
    beam_options: Sequence[str] = (),
) -> BuildReport:
    """Bring a recipe's tables up to date. If anything fails, its old snapshot stays current."""
    check_sources(settings, data)
    store, wanted = Store(store.root.absolute()), stages(settings)
    tables: Tables = {stage.table: {} for stage in wanted}
    work = _Build(Context(settings, Sources(data, store), store, tables, dry_run), beam_options)
    if dry_run:
        store.check()
        work.run(wanted)
        return work.report
    store.create()
    with Lease(store.leases, "build") as lease:
        lease.wait_for("gc")
        work.run(wanted)
        work.context.sources.save()
        work.origins.save()
        if not work.report.errors:
            try:
                key = settings.store_key
                work.report.snapshot = publish_snapshot(store, key, tables, check_snapshot)
            except WaywordError as error:
                work.report.failures[str(error)] = ["snapshot"]
            else:
                record_build(work.report.snapshot, settings, work.context.sources)
    return work.report
