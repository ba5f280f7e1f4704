"""The discriminative policy, which reads the instruction and scores each action."""

from typing import Any, ClassVar

from wayword.training.settings import PolicySettings, RunName


class DiscriminativeSettings(PolicySettings):
    kind: ClassVar[str] = "discriminative"
    network: ClassVar[Any] = "wayword.training.policy.discriminative.model:DiscriminativePolicy"
    rank: ClassVar[int] = 1

    name: RunName = "discriminative"
