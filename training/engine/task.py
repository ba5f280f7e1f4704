"""What the training loop needs of a model and its data."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import nn

from wayword.training.engine.checkpoints import ModelCard
from wayword.training.engine.losses import Losses

Arguments = tuple[Any, ...]
"""Records of tensors on the host, and plain values that a step may branch on."""


class Task(Protocol):
    """A model with its data."""

    @property
    def replayable(self) -> bool:
        """Whether, under fixed shapes, ``losses`` never waits for the device, uploads nothing,
        and launches the same kernels for all batches of the same shapes and plain values."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def card(self) -> ModelCard: ...

    @property
    def parts(self) -> Sequence[nn.Module]:
        """Those whose gradients are clipped separately."""

    def batch(self, iteration: int) -> Arguments:
        """Return the arguments of ``losses`` for an iteration counted from 0."""

    def losses(self, *batch: Any, **_: Any) -> Losses:
        """Return ``loss``, and other values to log."""

    def validate(self, model: Any) -> dict[str, float]:
        """Return metrics on the split that chooses the checkpoint."""
