"""Fitting the speaker, as far as can be done without loading torch."""

from contextlib import closing
from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.engine.runs import Run
from wayword.training.speaker.fitted import fitted
from wayword.training.speaker.settings import SpeakerSettings


def speaker_run(snapshot: Snapshot, settings: SpeakerSettings, runs: Path) -> Run:
    """Return one stage of training: on the reward if ``settings`` has one."""
    settings = fitted(settings, snapshot)
    splits = settings.train_split, settings.select_split
    inputs = snapshot.seen_by(splits, settings.tables_among(snapshot.tables))
    if settings.aligns:
        inputs.append(snapshot.partition("subinstructions", settings.train_split))

    def work(folder: Path) -> None:
        from wayword.features.support.devices import choose_hardware
        from wayword.training.engine.loop import train
        from wayword.training.speaker.reward import RewardTask
        from wayword.training.speaker.task import SpeakerTask

        hardware = choose_hardware(settings.device, settings.precision)
        task = (RewardTask if settings.reward else SpeakerTask)(snapshot, settings, hardware)
        with closing(task):
            train(task, settings, hardware, folder, settings.select_metric)

    return Run(runs, settings, inputs, work)
