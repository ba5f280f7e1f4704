"""The base of every section of a recipe."""

from collections.abc import Collection, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

Baseline = Mapping[str, Mapping[str, Any]]
"""By the name of a class of settings, the value that each is taken to have if nothing is said.

Results are named by their settings' departures from a baseline, and not from today's defaults. So a
release that changes a default gives new names, and one that adds a setting keeps the old ones. A
baseline's values never change. A new setting is entered with the value that does what the code did
before it existed.
"""


class Settings(BaseModel):
    """Frozen settings that reject unknown keys, so that a typing error is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _listed(cls, value: Any, info: ValidationInfo) -> Any:
        """Where a list is wanted, take one value, or several joined by commas, as people type."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if not any(get_origin(option) is tuple for option in (kind, *get_args(kind))):
            return value
        if isinstance(value, str):
            return [part.strip() for part in value.strip("[]").split(",") if part.strip()]
        return [value] if isinstance(value, int | float) else value

    def departures(self, baseline: Baseline, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the values, defaults included, that differ from a baseline's."""
        unsaid, found = baseline[type(self).__name__], {}
        for key, value in self.model_dump(mode="json", exclude=set(without)).items():
            if key not in unsaid or value != unsaid[key]:
                own = getattr(self, key)
                found[key] = own.departures(baseline) if isinstance(own, Settings) else value
        return found
