"""The sections of a recipe that vary its speaker, and say how good its results must be."""

from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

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


class GuardSettings(Settings):
    """`wayword run` exits with 6 if a result breaks one of these. Values are unscaled."""

    floor: dict[str, float] = Field(default_factory=dict)
    """By metric, the worst value that passes. Where lower is better, it is a ceiling."""
    fall: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """By metric, how much worse a value may be than the run's last result that passed."""
    models: tuple[str, ...] | None = None
    """The sections whose runs are guarded, such as ``map``. By default, all."""
    splits: tuple[str, ...] | None = None
    """The splits that are guarded. By default, all that are scored."""
    accept: tuple[str, ...] = ()
    """Results, as ``name@tag``, whose fall is accepted, or which could not be compared."""

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        from wayword.scoring.metrics.interface import metric_registry

        if not (self.floor or self.fall):
            raise ValueError("give a floor or a fall, such as floor = { spl = 0.5 }")
        known = metric_registry()
        for name in (*self.floor, *self.fall):
            if name not in known:
                raise ValueError(f"{name} is none of the metrics: {', '.join(known)}")
        for name, value in (*self.floor.items(), *self.fall.items()):
            most = 10 if name == "cider" else 1
            bounded = (
                known[name].__module__.startswith("wayword.") and name not in known[name].metres
            )
            if bounded and not 0 <= value <= most:
                raise ValueError(
                    f"{name} lies between 0 and {most}, unlike {value:g}. Tables show it times "
                    "100, and [guard] takes it unscaled"
                )
        return self
