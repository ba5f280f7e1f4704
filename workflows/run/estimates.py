"""What a dry run says that its stale steps would cost."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wayword.features.store.snapshots import Snapshot
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps
from wayword.workflows.run.job import MODEL_TYPES, Job
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.recipe_run import raise_failures


def estimate_costs(
    plans: Iterable[tuple[Recipe, Snapshot | None]], data: Path, work: Path
) -> list[dict[str, Any]]:
    """Return each estimate's figures, with a ``sentence`` that says them.

    Where a recipe has no snapshot yet, the tables that are needed are built in a temporary folder.
    """
    found = []
    with TemporaryDirectory(prefix="wayword-") as scratch:
        for recipe, planned in plans:
            for kind in MODEL_TYPES:
                snapshot = planned
                if snapshot is None and (cheap := kind.store_for_estimate(recipe)):
                    raise_failures(report := steps.build(cheap, data, Path(scratch)))
                    snapshot = report.snapshot
                if snapshot:
                    job = Job(recipe, snapshot, work, Journal(dry_run=True), data)
                    found += [figures | {"sentence": s} for s, figures in kind(job).estimate()]
    return found
