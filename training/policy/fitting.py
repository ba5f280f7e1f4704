"""Fitting a policy, as far as can be done without loading torch."""

from collections.abc import Sequence
from pathlib import Path

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.training.engine.runs import Run
from wayword.training.policy.settings import BasePolicySettings


def policy_run(
    snapshot: Snapshot,
    settings: BasePolicySettings,
    augmented: Sequence[Partition],
    runs: Path,
) -> Run:
    routes = [
        *(snapshot.partition("episodes", s) for s in (settings.train_split, settings.select_split)),
        *augmented,
    ]
    scans = {scan for partition in routes for scan in partition.meta["scans"]}
    seen = snapshot.of_scans(scans, ("graphs", "views"))

    def work(folder: Path) -> None:
        from wayword.features.support.devices import choose_hardware
        from wayword.training.engine.checkpoints import load_weights
        from wayword.training.engine.loop import train
        from wayword.training.policy.task import PolicyTask, PretrainingTask

        hardware = choose_hardware(settings.device, settings.precision)
        task = PolicyTask(snapshot, settings, augmented, hardware)
        if first := settings.pretraining:
            train(
                PretrainingTask(task, first),
                first,
                hardware,
                folder / "pretraining",
                "log_likelihood",
            )
            load_weights(folder / "pretraining", task.card, task.model)
        train(task, settings, hardware, folder, settings.select_metric)

    words = snapshot.partition("words", settings.train_split)
    return Run(runs, settings, [*routes, *seen, words], work)
