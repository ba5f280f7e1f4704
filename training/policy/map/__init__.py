"""The map policy, a transformer that chooses among all the viewpoints that it has seen."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from wayword.features.support.settings import Baseline, Settings
from wayword.features.support.weights import encoder_files, hub_model
from wayword.training.settings import PolicySettings, Rate, RunName


class TextEncoderSettings(Settings):
    """A pretrained model with BERT's layers, whose reading is added to the word vectors."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """Its name on the Hugging Face hub, or its folder as seen from the working folder."""
    layers: PositiveInt = 2
    """How many of its first layers are used."""
    width: PositiveInt = 384
    """Its width. A checkpoint opens without the model, and so must be told."""
    heads: PositiveInt = 12
    """Its attention's heads, likewise."""
    tune: bool = False
    """Train its weights too. That needs a low learning rate."""

    def departures(self, baseline: Baseline, without: Collection[str] = ()) -> dict[str, Any]:
        """The model counts by its files' content, and not by its name."""
        own = {"layers": 2, "width": 384, "heads": 12, "tune": False}
        return super().departures({type(self).__name__: own}, {"model", *without})

    def folder(self, download: bool = True) -> Path | None:
        """Return None if it is still to be downloaded."""
        if (local := Path(self.model).expanduser()).is_dir():
            return local
        return hub_model(self.model, download, encoder_files)


class MapSettings(PolicySettings):
    kind: ClassVar[str] = "map"
    network: ClassVar[Any] = "wayword.training.policy.map.model:MapPolicy"
    rank: ClassVar[int] = 3
    baseline: ClassVar[Mapping[str, Any]] = {
        **PolicySettings.baseline,
        "layers": 3,
        "heads": 4,
        "max_visits": 15,
        "own_walks": 0.5,
        "text_encoder": None,
    }

    name: RunName = "map"
    batch_size: PositiveInt = 64
    learning_rate: float = Field(3e-4, gt=0)
    weight_decay: NonNegativeFloat = 0
    clip: float | None = Field(10, gt=0)
    hidden_size: int = Field(128, gt=0, multiple_of=2)
    """The width of the transformer."""
    layers: PositiveInt = 2
    """The transformer's layers."""
    heads: PositiveInt = 4
    """The heads of each layer's attention. Each looks less far back than the one before."""
    projection_size: PositiveInt = 24
    """The width to which each of a panorama's 12 directions is reduced."""
    angle_size: int = Field(64, gt=0, multiple_of=4)
    """The width of the layer that reads a move's geometry."""
    dropout: Rate = 0.1
    teacher: Literal["shortest", "fidelity"] = "fidelity"
    """``fidelity`` points at the reference's next viewpoint, and ``shortest`` towards the goal."""
    own_walks: float = Field(0.5, ge=0, le=1)
    """The share of the batches that the policy walks itself. The demonstrator walks the others."""
    eta: float = Field(1, ge=0, le=1)
    """In those batches, the chance that a choice is the policy's sample."""
    average_over: Literal["batch"] = "batch"
    """An episode's losses are always summed, so this is ``batch``."""
    max_visits: int = Field(15, ge=2, le=100)
    """The most different viewpoints that are visited. It then goes to the best of them."""
    max_steps: int = Field(80, ge=1, le=1000)
    """The most moves in an episode, counting those through viewpoints that it knows."""
    text_encoder: TextEncoderSettings | None = None
    """A pretrained text encoder to start from. It needs the ``vision`` extra."""

    @property
    def extras(self) -> tuple[str, ...]:
        return (*super().extras, "vision") if self.text_encoder else super().extras

    def pretrained_files(self, download: bool) -> list[Path] | None:
        if self.text_encoder is None:
            return []
        return encoder_files(folder) if (folder := self.text_encoder.folder(download)) else None

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.heads:
            raise ValueError("hidden_size must be a multiple of heads")
        return self
