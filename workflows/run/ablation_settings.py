"""The section of a recipe that varies its speaker."""

from pydantic import (
    Field,
    NonNegativeInt,
)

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

    def speakers(self, base: SpeakerSettings) -> list[SpeakerSettings]:
        """Return each row: the recipe's own keys under that row's preset, and under no other."""
        own, rows = base.model_dump(exclude_unset=True), self.presets or base.rows
        if not base.presets:
            raise ValueError(f"[ablation] varies a speaker's presets, and {base.name} has none")
        if not rows or not base.presets.keys() >= set(rows):
            raise ValueError(f"ablation.presets must be among {', '.join(base.presets)}")
        prefix = "" if base.name == "speaker" else f"{base.name}-"
        return [
            base.model_validate(
                own
                | {key: v for key, v in base.presets[preset].items() if key not in base.tuned}
                | {"preset": preset, "seed": seed, "name": f"{prefix}{preset}-seed{seed}"}
            )
            for seed in self.seeds
            for preset in rows
        ]
