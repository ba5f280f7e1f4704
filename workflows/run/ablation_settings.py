"""The section of a recipe that varies its speaker."""

from pydantic import Field, NonNegativeInt

from wayword.features.support.settings import Settings
from wayword.training.speaker.settings import SpeakerSettings


class AblationSettings(Settings):
    """Train the speaker under each preset and seed, in place of once."""

    presets: tuple[str, ...] | None = Field(None, min_length=1)
    """The presets to train. By default, the rows of the speaker's paper."""
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    """The seeds to train each preset with."""
    fgr2r: str | None = None
    """A validation split of FGR2R, to measure each speaker's alignment against."""

    def check(self, speaker: SpeakerSettings | None) -> None:
        """Refuse presets that the recipe's speaker does not have."""
        if speaker is None:
            raise ValueError("[ablation] needs a [speaker] to vary")
        if not speaker.presets:
            raise ValueError(f"[ablation] varies a speaker's presets, and {speaker.name} has none")
        rows = self.presets or speaker.rows
        if not rows or not speaker.presets.keys() >= set(rows):
            raise ValueError(f"ablation.presets must be among {', '.join(speaker.presets)}")
