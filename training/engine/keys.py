"""The part that settings play in the identity of a run, or of what is made from one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from wayword.features.support.files import read_record
from wayword.features.support.settings import Settings
from wayword.training.engine.settings import ModelSettings

Kind = TypeVar("Kind", bound=ModelSettings)

LABELS = frozenset(("name", "preset", "device", "cuda_graphs", "log_every"))
"""These name a model, or say where and how loudly it trains. They do not say which model it is."""


def departures(settings: Settings) -> dict[str, Any]:
    """Return the settings, defaults included, that differ from their lasting baseline.

    ``init`` is left out too, since it counts by its checkpoint's content and not by its path. The
    ``version`` of the code that the settings are for counts as one of them, with the baseline 1.
    """
    found = settings.departures(without={"init", *LABELS})
    version = getattr(type(settings), "version", 1)
    return found if version == 1 else found | {"version": version}


def stored_settings(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Read the settings that a run or a checkpoint recorded, whichever release wrote them."""
    return kind.model_validate({**kind.baseline(), **values}, context={"stored": True})


def recorded_departures(kind: type[ModelSettings], folder: Path) -> dict[str, Any] | None:
    """Return the departures of a run's folder, if its settings can be this kind of model's."""
    values = read_record(folder / "settings.json")
    if not isinstance(values, dict):
        return None
    try:
        found = departures(stored_settings(kind, values))
    except ValidationError:
        return None
    found.pop("version", None)
    version = (read_record(folder / "done.json") or {}).get("version", 1)
    return found if version == 1 else found | {"version": version}
