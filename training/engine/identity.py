"""The part that settings play in the identity of a run, or of what is made from one."""

from collections.abc import Mapping
from typing import Any, TypeVar

from wayword.features.support.settings import Settings
from wayword.training.engine.settings import ModelSettings

Kind = TypeVar("Kind", bound=ModelSettings)

LABELS = frozenset(("name", "preset", "device", "cuda_graphs", "log_every"))
"""These name a model, or say where and how loudly it trains. They do not say which model it is."""


def departures(settings: Settings) -> dict[str, Any]:
    """Return the settings, defaults included, that differ from their lasting baseline.

    ``init`` is left out too, since it counts by its checkpoint's content and not by its path.
    """
    return settings.departures(without={"init", *LABELS})


def stored_settings(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Read the settings that a run or a checkpoint recorded, whichever release wrote them."""
    return kind.model_validate({**kind.baseline(), **values}, context={"stored": True})
