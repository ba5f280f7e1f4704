"""The settings of the map policy."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from wayword.features.support.settings import Was
from wayword.training.engine.settings import Rate, RunName
from wayword.training.layers.settings import WithTextEncoder
from wayword.training.policy.settings import BasePolicySettings


class MapSettings(BasePolicySettings, WithTextEncoder):
    kind: ClassVar[str] = "map"
    network: ClassVar[Any] = "wayword.training.policy.map.model:MapPolicy"
    rank: ClassVar[int] = 3
    graphs_by_default: ClassVar[bool] = True
    adjustable: ClassVar[tuple[str, ...]] = (
        *BasePolicySettings.adjustable, "max_visits", "travel_cost",
    )  # fmt: skip

    name: RunName = "map"
    batch_size: Annotated[PositiveInt, Was(25)] = 64
    learning_rate: Annotated[float, Was(1e-4)] = Field(3e-4, gt=0)
    weight_decay: Annotated[NonNegativeFloat, Was(5e-4)] = 0
    clip: Annotated[float | None, Was(None)] = Field(10, gt=0)
    hidden_size: Annotated[int, Was(512)] = Field(128, gt=0, multiple_of=2)
    """The width of the transformer."""
    layers: Annotated[PositiveInt, Was(3)] = 2
    """The transformer's layers."""
    heads: PositiveInt = 4
    """The attention heads. Each looks less far back than the last."""
    multi_query: bool = False
    """Multi-query attention: the heads share their keys and values, which is faster on a CPU."""
    projection_size: Annotated[PositiveInt, Was(256)] = 24
    """The width to which each of a panorama's 12 directions is reduced."""
    angle_size: Annotated[int, Was(128)] = Field(64, gt=0, multiple_of=4)
    """The width of the layer that reads a move's geometry."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features, once they are normalised. 0 blanks the views."""
    dropout: Annotated[Rate, Was(0.5)] = 0.1
    """The dropout rate."""
    teacher: Annotated[Literal["shortest", "fidelity"], Was("shortest")] = "fidelity"
    """``fidelity`` points at the reference's next viewpoint, and ``shortest`` towards the goal."""
    tolerance: NonNegativeFloat = 0
    """The temperature of the ``shortest`` teacher's soft labels, in metres of detour."""
    own_walks: float = Field(0.5, ge=0, le=1)
    """The DAgger ratio: the share of batches with student forcing. Others use teacher forcing."""
    eta: Annotated[float, Was(1 / 3)] = Field(1, ge=0, le=1)
    """In those batches, the chance that an action is the student's sample."""
    max_visits: int = Field(15, ge=2, le=100)
    """The most viewpoints visited before it goes to the best. By default, it fits the data."""
    spare_visits: NonNegativeInt | None = None
    """Saves time: a student's walk in imitation ends at this many visits beyond its reference's."""
    max_steps: Annotated[int, Was(20)] = Field(80, ge=1, le=1000)
    """The most moves in an episode, counting those through viewpoints that it knows."""
    travel_cost: NonNegativeFloat = 0
    """What each metre of the way there takes off a viewpoint's score, when it navigates."""

    def limits_for(self, longest: int) -> dict[str, int]:
        """Going back for another candidate takes several steps."""
        return {"max_visits": longest, "max_steps": 4 * longest}

    @model_validator(mode="after")
    def _check(self) -> Self:
        teachers = {self.teacher, *self.teachers.values()}
        if "supervised" in teachers:
            raise ValueError('a map policy\'s teachers must be "shortest" or "fidelity"')
        if self.tolerance and "shortest" not in teachers:
            raise ValueError('tolerance needs teacher = "shortest". With any other, set it to 0')
        if self.hidden_size % self.heads:
            raise ValueError("hidden_size must be a multiple of heads")
        return self
