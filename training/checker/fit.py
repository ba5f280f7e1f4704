"""Fitting the checker, as far as can be done without loading torch."""

from dataclasses import replace
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.runs import Run


def checker_run(snapshot: Snapshot, settings: CheckerSettings, runs: Path) -> Run:
    def work(folder: Path, record: ModelRecord) -> None:
        from wayword.features.support.devices import choose_hardware
        from wayword.training.checker.task import CheckerTask
        from wayword.training.engine.loop import train

        hardware = choose_hardware(settings.device, settings.precision)
        task = CheckerTask(snapshot, settings, hardware)
        task.card = replace(task.card, record=record)
        train(task, settings, hardware, folder, "macro_f1")

    return Run(runs, settings, snapshot, work)
