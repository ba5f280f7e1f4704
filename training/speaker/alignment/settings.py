"""The settings of knowledge and alignment."""

from typing import Annotated, Literal

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from wayword.features.support.settings import Was
from wayword.training.speaker.settings import KnowledgeSettings


class AlignedSettings(KnowledgeSettings):
    """KEFA's knowledge and alignment, which do not depend on the network that uses them."""

    knowledge: Literal["none", "conv", "gru", "attention"] = "conv"
    """How facts are summed up (Eq. 4): ``conv``, ``gru`` or ``attention``; or ``none``."""
    knowledge_size: PositiveInt = 100
    """The width of that summary."""

    forcing: Literal["teacher", "student"] = "teacher"
    """Whether training reads people's words (``teacher``) or its own (``student``)."""
    grounding: Annotated[bool, Was(False)] = True
    """Let each step predict words on its own. The decoder reads that, and alignment goes by it."""
    grounding_size: PositiveInt = 64
    """The width of a step's summary."""
    grounding_weight: NonNegativeFloat = 0.5
    """The weight of the steps' own predictions in the loss."""
    attention_loss: bool = True
    """Teach the attention to follow the alignment (Eq. 10)."""
    attention_weight: Annotated[NonNegativeFloat, Was(0.9)] = 0.1
    """That loss's weight in Eq. 12."""
    contrastive_loss: Annotated[bool, Was(True)] = False
    """Draw each word's state towards its aligned steps (Eq. 11)."""
    contrastive_weight: NonNegativeFloat = 0.1
    """That loss's weight in Eq. 12."""
    alignment_start: NonNegativeInt = 10_000
    """The iteration after which the two alignment losses count."""
    alignment_margin: Annotated[NonNegativeInt, Was(1)] = 0
    """Viewpoints added on each side of a sub-instruction's run."""

    @property
    def reads_facts(self) -> bool:
        return self.knowledge != "none"

    @property
    def aligns(self) -> bool:
        return self.attention_loss or self.contrastive_loss

    def aligns_at(self, iteration: int) -> bool:
        return self.aligns and iteration >= self.alignment_start
