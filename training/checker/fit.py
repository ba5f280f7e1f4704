"""Fitting the checker, as far as can be done without loading torch."""

from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.runs import Run


def checker_run(snapshot: Snapshot, settings: CheckerSettings, runs: Path) -> Run:
    def work(folder: Path, record: ModelRecord) -> None:
        from wayword.training.checker.task import CheckerTask
        from wayword.training.engine.loop import train

        train(CheckerTask(snapshot, settings), folder, record, "macro_f1")

    return Run(runs, settings, snapshot, work)
