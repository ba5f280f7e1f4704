"""Fitting the checker, as far as can be done without loading torch."""

from collections.abc import Iterable
from pathlib import Path

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import BAG, Snapshot
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.runs import Run


def scans_read(snapshot: Snapshot, scans: Iterable[str]) -> list[Partition]:
    """Return what a checker reads of some scans. It makes a bag of its own words from captions."""
    is_bag = snapshot.feature_kind().get("captions") == BAG
    return snapshot.of_scans(scans, ["graphs", "captions" if is_bag else "views"])


def checker_run(snapshot: Snapshot, settings: CheckerSettings, runs: Path) -> Run:
    splits = [
        snapshot.partition("episodes", s) for s in (settings.train_split, settings.select_split)
    ]
    scans = (scan for partition in splits for scan in partition.meta["scans"])

    def work(folder: Path) -> None:
        from wayword.features.support.devices import choose_hardware
        from wayword.training.checker.task import CheckerTask
        from wayword.training.engine.loop import train

        hardware = choose_hardware(settings.device, settings.precision)
        train(CheckerTask(snapshot, settings, hardware), settings, hardware, folder, "macro_f1")

    return Run(runs, settings, [*splits, *scans_read(snapshot, scans)], work)
