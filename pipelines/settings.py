"""The sections of a recipe that say what the store is built from.

Paths are relative to the data folder, unless they are absolute.
"""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from wayword.features.files import fingerprint
from wayword.features.settings import Settings


class GraphSettings(Settings):
    folder: str = "connectivity"
    """Holds ``<scan>_connectivity.json`` files."""


class ViewSettings(Settings):
    file: str
    """The field's base64 TSV: plain, gzip or zip."""
    columns: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The first column to keep and one past the last. All of them by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns and self.columns[0] >= self.columns[1]:
            raise ValueError("columns must be [first, end] with first below end")
        return self


class DetectionSettings(Settings):
    file: str
    """JSON Lines or Parquet."""
    examined: Literal["all", "listed"] = "all"
    """``all``: a view with no row is empty. ``listed``: it was never looked at."""


class KnowledgeSettings(Settings):
    conceptnet: str
    """The assertions file or a conceptnet-lite database."""
    glove: str
    keep: int = Field(20, ge=1, le=1000)
    """Facts stored for each label. A model reads the first few."""


class SubinstructionSettings(Settings):
    parser: Literal["stanza", "corenlp"] = "stanza"
    splits: tuple[str, ...] = ("train",)


class StoreSettings(Settings):
    graphs: GraphSettings = GraphSettings()
    episodes: dict[str, str] = Field(default_factory=dict)
    """An R2R file for each split."""
    views: ViewSettings | None = None
    detections: DetectionSettings | None = None
    knowledge: KnowledgeSettings | None = None
    subinstructions: SubinstructionSettings | None = None

    @property
    def store_key(self) -> str:
        """Names the current snapshot, so recipes that differ only in their models share it."""
        sections = set(StoreSettings.model_fields)
        return fingerprint(self.model_dump(mode="json", include=sections, exclude_defaults=True))

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if self.knowledge and not self.detections:
            raise ValueError("[knowledge] looks up detected labels, so it needs [detections]")
        if self.subinstructions and (lost := set(self.subinstructions.splits) - set(self.episodes)):
            raise ValueError(f"subinstructions.splits names {sorted(lost)}, which [episodes] lacks")
        return self
