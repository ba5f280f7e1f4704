"""Finding the run folders of version 0.1, whose names say neither the kind nor the precision."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from wayword.features.support.files import fingerprint, read_record
from wayword.training.engine.keys import departures, recorded_departures
from wayword.training.engine.settings import ModelSettings


def first_folders(
    names: Sequence[Path], settings: ModelSettings, reads: Sequence[object]
) -> Iterator[Path]:
    """Yield the folders under ``names`` whose recorded settings vouch for what the name omits."""
    chosen, member = departures(settings), type(settings)
    identity = fingerprint({k: v for k, v in chosen.items() if k != "precision"}, *reads)[:12]
    # A record does not name its kind, but one of another kind lacks all of this kind's keys.
    own = member.model_fields.keys() - getattr(member.__base__, "model_fields", {}).keys()
    for folder in (name / identity for name in names):
        values = read_record(folder / "settings.json") or {}
        of_this_kind = not own or own & values.keys()
        if of_this_kind and recorded_departures(member, folder) == chosen:
            yield folder
