"""The settings of the checker, a hallucination detector."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import BAG, Snapshot
from wayword.features.support.settings import Settings, Was
from wayword.training.engine.settings import Rate, RunName
from wayword.training.layers.settings import WithTextEncoder


class CorruptionSettings(Settings):
    """How often each kind of error is made, relative to the others. 0 leaves a kind out."""

    turn: NonNegativeFloat = 4
    """Left and right are swapped."""
    motion: NonNegativeFloat = 2
    """A landmark is passed, entered or climbed in another way."""
    landmark: NonNegativeFloat = 3
    """Another room or object is named."""
    rare_noun: Annotated[NonNegativeFloat, Was(0)] = 4
    """A landmark becomes a rare noun, which the vocabulary mostly lacks."""
    negation: Annotated[NonNegativeFloat, Was(0)] = 1.5
    """A true clause is forbidden. As often, another route's is, which is no error."""
    insertion: NonNegativeFloat = 4
    """A clause of another route is added."""
    clause: NonNegativeFloat = 1
    """A clause of another route replaces one."""
    repetition: NonNegativeFloat = 1.5
    """A clause is said again."""
    truncation: NonNegativeFloat = 1.5
    """More than half of the clauses are left out."""
    mismatch: NonNegativeFloat = 0.5
    """The whole instruction is another route's."""

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        if not self.truncation:
            raise ValueError("truncation must be above 0, or saying nothing would pass the checker")
        return self


class CheckerSettings(WithTextEncoder):
    kind: ClassVar[str] = "checker"
    role: ClassVar[str] = "checker"
    network: ClassVar[Any] = "wayword.training.checker.model:Checker"
    loaded: ClassVar[str] = "wayword.training.checker.inference:TrainedChecker"
    rank: ClassVar[int] = 50
    graphs_by_default: ClassVar[bool] = True

    name: RunName = "checker"
    iterations: PositiveInt = 1_200
    optimizer: Literal["adam", "muon"] = "muon"
    learning_rate: float = Field(7e-3, gt=0)
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup: NonNegativeInt = 40
    weight_decay: NonNegativeFloat = 0.1
    clip: float | None = Field(5, gt=0)
    validate_every: PositiveInt = 400
    hidden_size: int = Field(128, gt=0, multiple_of=2)
    """The width of the states of words and of steps."""
    phases: PositiveInt = 2
    """The HMM aligner's states for each step, such as turning and then walking."""
    topics: PositiveInt = 2
    """The word distributions of each state."""
    projection_size: PositiveInt = 32
    """The width to which the view in each direction is reduced."""
    caption_words: PositiveInt = 320
    """How many common caption words get weights. Others are matched by name."""
    open_vocabulary: Annotated[bool, Was(False)] = True
    """Look every word up in the route's captions, known or not, and mark what is negated."""
    calibration: Annotated[tuple[PositiveFloat, float], Was([1, 0])] = (0.7, 0.55)
    """The slope and the offset that turn the critic's log-odds into those for a speaker's text."""
    dropout: Rate = 0.15
    """The dropout rate."""
    feature_dropout: Rate = 0.2
    """The dropout rate of view features, for a whole route."""
    word_dropout: Rate = 0.1
    """The share of training words that the critic reads as UNK."""
    mirror: bool = True
    """Mirror half the training routes, swapping left and right."""
    max_length: PositiveInt = 96
    """Training instructions are cut to this many tokens. Those that are checked never are."""
    corruptions: CorruptionSettings = CorruptionSettings()
    """The synthetic hallucinations that it trains on."""

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.text_encoder and (self.text_encoder.tune or not self.open_vocabulary):
            raise ValueError("a checker's text_encoder needs open_vocabulary, and cannot be tuned")
        return self

    def inputs(self, snapshot: Snapshot, scans: Iterable[str]) -> list[Partition]:
        """It reads captions under words of its own, so the store's choice of words is no input."""
        is_bag = snapshot.feature_kind().get("captions") == BAG
        return super().inputs(snapshot.under_words(()) if is_bag else snapshot, scans)
