"""The settings of the discriminative policy."""

from typing import Any, ClassVar

from wayword.training.engine.settings import RunName
from wayword.training.policy.settings import PolicySettings


class DiscriminativeSettings(PolicySettings):
    kind: ClassVar[str] = "discriminative"
    network: ClassVar[Any] = "wayword.training.policy.discriminative.model:DiscriminativePolicy"
    rank: ClassVar[int] = 1
    graphs_by_default: ClassVar[bool] = True

    name: RunName = "discriminative"
