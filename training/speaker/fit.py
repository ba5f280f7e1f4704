"""Fitting a speaker, as far as can be done without loading torch."""

from contextlib import closing
from pathlib import Path
from typing import Any

from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.text import MAX_TOKENS
from wayword.training.data.texts import longest_text
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.runs import Run
from wayword.training.engine.settings import selecting_metric
from wayword.training.speaker.settings import SpeakerSettings


def fitted(settings: SpeakerSettings, snapshot: Snapshot) -> SpeakerSettings:
    """Fill in the settings that follow from the data, so that a run is named by what it does.

    A length never falls below its frozen default, so all data that fits that gives the same value.
    """
    least = SpeakerSettings.frozen_defaults()
    found: dict[str, Any] = {
        "select_metric": selecting_metric(settings.select_metric, "instructions")
    }
    if settings.standardise is None:
        found["standardise"] = not snapshot.views_from_captions

    def longest(at_least: int) -> int:
        episodes = load_split(snapshot, settings.train_split)
        texts = (text for episode in episodes for text in episode.instructions)
        if own := settings.tokenizer():
            return max(at_least, max((len(own.encode(text)) for text in texts), default=0))
        return longest_text(texts, at_least)

    if settings.max_length is None:
        words = min(longest(least["max_length"] - 2), MAX_TOKENS)
        found["max_length"] = words + 2
    else:
        words = settings.max_length - 2
        if settings.max_generated is None and words > least["max_generated"]:
            words = min(words, longest(least["max_generated"]))
    if settings.max_generated is None:
        found["max_generated"] = max(words, least["max_generated"])
    return settings.model_copy(update=found)


def speaker_run(snapshot: Snapshot, settings: SpeakerSettings, runs: Path) -> Run:
    """Return one stage of training: on the reward if ``settings`` has one."""
    settings = fitted(settings, snapshot)
    aligned = (
        [snapshot.partition("subinstructions", settings.train_split)] if settings.aligns else []
    )

    def work(folder: Path, record: ModelRecord) -> None:
        from wayword.training.engine.loop import train
        from wayword.training.speaker.task import ScstTask, SpeakerTask

        with closing((ScstTask if settings.reward else SpeakerTask)(snapshot, settings)) as task:
            train(task, folder, record, settings.select_metric)

    return Run(runs, settings, snapshot, work, aligned)
