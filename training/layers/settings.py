"""The settings of a pretrained text encoder."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationInfo, model_validator

from wayword.features.support.settings import Settings, Was
from wayword.features.support.weights import encoder_files, hub_model
from wayword.training.engine.settings import ModelSettings, is_stored


class TextEncoderSettings(Settings):
    """A pretrained encoder from ``transformers``, which gives a vector for any word."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """Its name on the Hugging Face hub, or its folder as seen from the working folder."""
    layers: PositiveInt = 2
    """How many of its first layers are used."""
    tune: bool = False
    """Fine-tune its weights too. Otherwise they are frozen, and checkpoints leave them out."""
    learning_rate: float = Field(5e-5, gt=0)
    """The peak learning rate of its weights, with ``tune``."""
    width: Annotated[PositiveInt | None, Was(384)] = None
    """Only checkpoints of version 0.3 and earlier have this."""
    heads: Annotated[PositiveInt | None, Was(12)] = None
    """Likewise."""

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        if self.width or self.heads:
            raise ValueError("width and heads are read from the model. Leave them out")
        if self.learning_rate != type(self).model_fields["learning_rate"].default and not self.tune:
            raise ValueError("learning_rate needs tune = true")
        return self

    def overrides(self, without: Collection[str] = ()) -> dict[str, Any]:
        """The model counts by its files' content, and not by its name."""
        return super().overrides({"model", *without})

    def folder(self, download: bool = True) -> Path | None:
        """Return None if it is still to be downloaded."""
        if (local := Path(self.model).expanduser()).is_dir():
            return local
        return hub_model(self.model, download, encoder_files)

    def files(self, download: bool) -> list[Path] | None:
        """List the model's files, or return None if they are still to be downloaded."""
        return encoder_files(folder) if (folder := self.folder(download)) else None


class WithTextEncoder(ModelSettings):
    """The settings of a model that can read words through a pretrained encoder."""

    text_encoder: TextEncoderSettings | None = None
    """A pretrained text encoder, which gives an open vocabulary. It needs the ``vision`` extra."""

    @property
    def extras(self) -> tuple[str, ...]:
        return (*super().extras, "vision") if self.text_encoder else super().extras

    def pretrained_files(self, download: bool) -> list[Path] | None:
        return self.text_encoder.files(download) if self.text_encoder else []
