"""Fitting the speaker, as far as can be done without loading torch."""

from pathlib import Path

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.training.runs import finish_run, run_folder
from wayword.training.settings import LoopSettings, SpeakerSettings


def _inputs(snapshot: Snapshot, settings: SpeakerSettings) -> list[Partition]:
    splits = [
        snapshot.partition("episodes", s) for s in (settings.train_split, settings.select_split)
    ]
    by_scan, whole = ["graphs", "views"], []
    if settings.knowledge != "none":
        by_scan.append("detections")
        whole += [snapshot.partition("facts", "all"), snapshot.partition("vectors", "all")]
    if settings.aligns:
        whole.append(snapshot.partition("subinstructions", settings.train_split))
    scans = {scan for split in splits for scan in split.meta["scans"]}
    return splits + whole + [snapshot.partition(table, scan) for table in by_scan for scan in scans]


def fit_speaker(snapshot: Snapshot, settings: SpeakerSettings, runs: Path) -> Path:
    """Train, resume or reuse the speaker of these settings, and return its best checkpoint."""
    if reward := settings.reward:
        first = fit_speaker(snapshot, settings.model_copy(update={"reward": None}), runs)
        stage = reward.model_dump(include=set(LoopSettings.model_fields))
        settings = settings.model_copy(update=stage | {"init": str(first)})
    folder = run_folder(runs, settings, _inputs(snapshot, settings))

    def work() -> None:
        from wayword.features.devices import choose_hardware
        from wayword.training.loop import train
        from wayword.training.speaker.reward import RewardTask
        from wayword.training.speaker.task import SpeakerTask

        hardware = choose_hardware(settings.device, settings.precision)
        task = (RewardTask if settings.reward else SpeakerTask)(snapshot, settings, hardware)
        train(task, settings, hardware, folder, settings.select_metric)

    return finish_run(folder, settings, work)
