"""A build: find what is stale, send only that through Beam, and publish a snapshot."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayword.features.errors import WaywordError, listing
from wayword.features.store.checks import check_snapshot
from wayword.features.store.partitions import Partition, Store
from wayword.features.store.snapshots import Snapshot, Tables, publish_snapshot
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import FailedJob, ImportJob, PartitionJob
from wayword.pipelines.run import run_jobs
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Sources, check_sources
from wayword.pipelines.stages import stages

log = logging.getLogger(__name__)

STATES = ("built", "reused", "failed", "stale")
"""``stale`` partitions were not attempted: in a dry run, or because one upstream failed."""


@dataclass
class BuildReport:
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    """Partitions by table and state."""
    work: dict[str, Counter[str]] = field(default_factory=dict)
    """By table, the viewpoints and views that a model looked at, or in a dry run would."""
    failures: dict[str, list[str]] = field(default_factory=dict)
    """The partitions that each message is about."""
    coverage: dict[str, Any] = field(default_factory=dict)
    snapshot: Snapshot | None = None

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
            "work": self.work,
            "coverage": self.coverage,
            "errors": self.errors,
        }


def _coverage(tables: Tables) -> dict[str, Any]:
    coverage: dict[str, Any] = {}
    if views := next(iter(tables.get("views", {}).values()), None):
        coverage["views"] = {k: v for k, v in views.meta.items() if k != "viewpoints"}
    if facts := tables.get("facts", {}).get("all"):
        coverage["labels"] = facts.meta["labels"]
        coverage["labels_without_facts"] = facts.meta["without_facts"]
    if vectors := tables.get("vectors", {}).get("all"):
        coverage["words"] = vectors.meta["words"]
        coverage["words_without_vectors"] = vectors.meta["without_vectors"]
    return coverage


def build(
    settings: StoreSettings,
    data: Path,
    store: Store,
    dry_run: bool = False,
    beam_options: Sequence[str] = (),
) -> BuildReport:
    """Bring a recipe's tables up to date. If anything fails, its old snapshot stays current."""
    check_sources(settings, data)
    store = Store(store.root.absolute())
    if dry_run:
        store.check()
    else:
        store.create()
    waiting = stages(settings)
    context = Context(
        settings, Sources(data, store), store, {stage.table: {} for stage in waiting}, dry_run
    )
    report = BuildReport({stage.table: Counter() for stage in waiting})
    settled: set[str] = set()

    def accept(partitions: Sequence[Partition], written: Sequence[str] = ()) -> None:
        for p in partitions:
            context.tables[p.table][p.key] = p
            report.counts[p.table]["built" if p.key in written else "reused"] += 1

    # A fingerprint needs the content of the partitions upstream, so stages run in waves.
    while wave := [stage for stage in waiting if settled.issuperset(stage.needs)]:
        stale: list[PartitionJob | ImportJob] = []
        for job in (job for stage in wave for job in stage.jobs(context)):
            if isinstance(job, FailedJob):
                report.fail(job.table, job.key, 1, job.error)
            elif found := job.find(store):
                accept(found)
            else:
                stale.append(job)
                if isinstance(job, PartitionJob) and job.work:
                    report.work.setdefault(job.table, Counter()).update(job.work)
        if dry_run:
            for job in stale:
                report.counts[job.table]["stale"] += len(job.keys)
        elif stale:
            log.info("Building %s.", listing(dict.fromkeys(job.table for job in stale)))
            context.sources.save()
            for job, outcome in zip(stale, run_jobs(stale, store, beam_options), strict=True):
                if found := job.find(store):
                    accept(found, outcome.written)
                else:
                    report.fail(job.table, job.key, len(job.keys), str(outcome.error))
        waiting = [stage for stage in waiting if stage not in wave]
        settled.update(
            s.table for s in wave if report.counts[s.table].keys() <= {"built", "reused"}
        )
    for stage in waiting:
        report.counts[stage.table]["stale"] += len(list(stage.keys(context)))
    report.coverage = _coverage(context.tables)
    if not dry_run:
        context.sources.save()
        if not report.errors:
            try:
                report.snapshot = publish_snapshot(
                    store, settings.store_key, context.tables, check_snapshot
                )
            except WaywordError as error:
                report.failures[str(error)] = ["snapshot"]
    return report
