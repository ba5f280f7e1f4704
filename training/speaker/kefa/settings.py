"""The KEFA speaker's settings, and the presets that give the rows of its paper."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from wayword.training.engine.settings import Rate
from wayword.training.speaker.settings import AlignedSettings

_RELEASED = {
    "attention_weight": 0.9,
    "contrastive_weight": 0.1,
    "alignment_margin": 1,
    "standardise": False,
}
"""The released code's, and our guess at the second lambda. They do not make a row what it is."""


def _row(
    knowledge: str, attention: bool = False, contrastive: bool = False, forcing: str = "teacher"
) -> dict[str, Any]:
    return {
        "forcing": forcing,
        "knowledge": knowledge,
        "attention_loss": attention,
        "contrastive_loss": contrastive,
        "grounding": False,
        **_RELEASED,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "grounded": {
        "forcing": "teacher",
        "knowledge": "conv",
        "attention_loss": True,
        "contrastive_loss": False,
        "grounding": True,
    },
    "row1": _row("none", forcing="student"),
    "row2": _row("none"),
    "row3": _row("gru"),
    "row4": _row("attention"),
    "row5": _row("conv"),
    "row6": _row("none", attention=True),
    "row7": _row("none", contrastive=True),
    "row8": _row("none", attention=True, contrastive=True),
    "row9": _row("conv", attention=True, contrastive=True),
    "kefa": _row("conv", attention=True, contrastive=True),
    "plain": _row("none") | {"panorama_attention": "plain", "neighbour_mask": False},
    "release": _row("conv", attention=True) | {"dropconnect": 0.95, "max_entities": 3},
}
"""The default, the rows of KEFA's Table 3, its whole model, the plain one and the released one."""


class KefaSettings(AlignedSettings):
    kind: ClassVar[str] = "speaker"
    network: ClassVar[Any] = "wayword.training.speaker.kefa.model:KefaSpeaker"
    rank: ClassVar[int] = 0
    graphs_by_default: ClassVar[bool] = True
    adjustable: ClassVar[tuple[str, ...]] = ("feature_scale",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS
    tuned: ClassVar[Collection[str]] = _RELEASED
    rows: ClassVar[tuple[str, ...]] = tuple(f"row{n}" for n in range(1, 10))

    hidden_size: int = Field(512, gt=0, multiple_of=2)
    """The width of the LSTMs."""
    embedding_size: PositiveInt = 256
    """The width of a word's vector."""
    angle_size: int = Field(128, gt=0, multiple_of=4)
    """How many values a move's four angle features are repeated to fill."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features: sparse ones are drowned by the angles. 0 blanks the views."""
    dropout: Rate = 0.55
    """The dropout rate."""
    feature_dropout: Rate = 0.3
    """The dropout rate of view features."""
    dropconnect: Rate = 0
    """Above 0, the decoder's recurrent matrix is dropped at this rate, and is not trained."""
    panorama_attention: Literal["scaled", "plain"] = "scaled"
    """``scaled`` has a query layer and scaled products. ``plain`` has neither."""
    neighbour_mask: bool = True
    """Weigh the views around the action view by 0.95, and the others by 0.05."""
