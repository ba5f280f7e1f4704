"""The settings of the copying speaker."""

from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from wayword.training.engine.settings import Rate, RunName
from wayword.training.speaker.settings import SpeakerSettings

if TYPE_CHECKING:
    from wayword.training.data.world import World
    from wayword.training.speaker.copying.reader import PlaceReader


class CopyingSettings(SpeakerSettings):
    """A speaker for Map2seq, which reads the map's places and no views."""

    kind: ClassVar[str] = "copying"
    network: ClassVar[Any] = "wayword.training.speaker.copying.model:CopyingSpeaker"
    outdoors: ClassVar[bool] = True
    rank: ClassVar[int] = 7

    name: RunName = "copying"
    hidden_size: int = Field(96, gt=0, multiple_of=4)
    """The width of the LSTMs and the attention."""
    layers: PositiveInt = 2
    """The layers that write the words, each an LSTM that attends to the route."""
    dropout: Rate = 0.15
    """The dropout rate."""
    word_dropout: Rate = 0.1
    """The share of training words that are read as UNK."""
    mirror: bool = True
    """Mirror half the training routes, swapping left and right."""
    rule_routes: NonNegativeInt = 0
    """How many sampled routes it also trains on, with instructions by rule. They teach it to count
    and to point. It is told which texts those are, and so keeps to people's manner."""
    train_repeats: PositiveInt = 1
    """How often each training instruction is repeated among those."""

    def place_reader(self, world: "World") -> "PlaceReader":
        from wayword.training.speaker.copying.reader import PlaceReader

        return PlaceReader(world)
