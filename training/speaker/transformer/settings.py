"""The settings of the transformer speaker."""

from typing import Any, ClassVar, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from wayword.training.engine.settings import Rate, RunName
from wayword.training.speaker.settings import AlignedSettings


class TransformerSettings(AlignedSettings):
    kind: ClassVar[str] = "transformer"
    network: ClassVar[Any] = "wayword.training.speaker.transformer.model:TransformerSpeaker"
    rank: ClassVar[int] = 3
    graphs_by_default: ClassVar[bool] = True
    adjustable: ClassVar[tuple[str, ...]] = ("feature_scale",)

    name: RunName = "transformer"
    hidden_size: PositiveInt = 128
    """The width of the transformers."""
    heads: PositiveInt = 4
    """The heads of each layer's attention."""
    encoder_layers: PositiveInt = 2
    """The layers that read the route."""
    layers: PositiveInt = 2
    """The layers that write the words."""
    projection_size: PositiveInt = 24
    """The width to which each of a panorama's 12 directions is reduced."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features, once they are normalised. 0 blanks the views."""
    dropout: Rate = 0.1
    """The dropout rate."""
    feature_dropout: Rate = 0.2
    """The dropout rate of view features, for a whole route."""
    word_dropout: Rate = 0.1
    """The share of training words that are read as UNK."""
    mirror: bool = False
    """Mirror half the training routes, swapping left and right."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.heads:
            raise ValueError("hidden_size must be a multiple of heads")
        return self
