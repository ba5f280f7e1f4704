"""The settings of the street policy."""

from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from wayword.training.engine.settings import Rate, RunName
from wayword.training.policy.settings import BasePolicySettings


class StreetSettings(BasePolicySettings):
    """A follower for Map2seq, which reads the map's places and no views."""

    kind: ClassVar[str] = "street"
    network: ClassVar[Any] = "wayword.training.policy.street.model:StreetPolicy"
    outdoors: ClassVar[bool] = True
    rank: ClassVar[int] = 6
    adjustable: ClassVar[tuple[str, ...]] = ("max_steps", "max_length", "stop_bias")

    name: RunName = "street"
    eta: float = Field(0, ge=0, le=1)
    feature_dropout: Rate = 0
    """The share of a route's places that are hidden from it in training."""
    hidden_size: int = Field(128, gt=0, multiple_of=4)
    """The width of the LSTMs and the attention."""
    layers: PositiveInt = 2
    """The layers that read the walk, each an LSTM that attends to the instruction."""
    dropout: Rate = 0.1
    """The dropout rate."""
    stop_bias: float = 0
    """Added to the score of stopping, except in training. A walk that overshoots cannot return."""
