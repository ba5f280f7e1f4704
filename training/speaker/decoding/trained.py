"""The old name of a loaded speaker's describer."""

from pathlib import Path

from wayword.features.store.snapshots import Snapshot
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.loaded import LoadedSpeaker


def TrainedSpeaker(
    checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
) -> Describer:
    return LoadedSpeaker(checkpoint, device).describer(snapshot, scans)
