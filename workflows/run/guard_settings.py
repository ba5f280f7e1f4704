"""The section of a recipe that says how good its results must be."""

from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from wayword.features.support.settings import Settings


class GuardSettings(Settings):
    """`wayword run` exits with 6 if a result breaks one of these. Values are unscaled."""

    floor: dict[str, float] = Field(default_factory=dict)
    """By metric, the worst value that passes. Where lower is better, it is a ceiling."""
    fall: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """By metric, how much worse than the run's last result a value may be."""
    models: tuple[str, ...] | None = None
    """The sections whose runs are guarded, such as ``map``. By default, all."""
    splits: tuple[str, ...] | None = None
    """The splits that are guarded. By default, all that are scored."""
    accept: tuple[str, ...] = ()
    """Results, as ``name@tag``, whose fall is accepted."""

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        from wayword.scoring.metrics.interface import families

        if not (self.floor or self.fall):
            raise ValueError("give a floor or a fall, such as floor = { spl = 0.5 }")
        known = families()
        for name in (*self.floor, *self.fall):
            if name not in known:
                raise ValueError(f"{name} is none of the metrics: {', '.join(known)}")
        return self
