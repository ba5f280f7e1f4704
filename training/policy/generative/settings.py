"""The settings of the generative policy."""

from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from wayword.training.engine.settings import LoopSettings, RunName
from wayword.training.policy.settings import PolicySettings


class GenerativeSettings(PolicySettings):
    kind: ClassVar[str] = "generative"
    network: ClassVar[Any] = "wayword.training.policy.generative.model:GenerativePolicy"
    rank: ClassVar[int] = 2

    name: RunName = "generative"
    pretrain_iterations: NonNegativeInt = 20_000
    """Iterations as a language model of whole routes, before ``iterations`` as a policy."""
    pretrain_batch_size: PositiveInt = 100
    """The batch size of that first stage."""
    pretrain_learning_rate: float = Field(1e-4, gt=0)
    """The learning rate of that first stage."""

    @property
    def pretraining(self) -> LoopSettings | None:
        if not self.pretrain_iterations or self.init:
            return None
        keys = "iterations", "batch_size", "learning_rate"
        return self.model_copy(update={key: getattr(self, f"pretrain_{key}") for key in keys})
