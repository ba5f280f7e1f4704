"""The base of every section of a recipe."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationInfo, field_validator
from pydantic_core import to_jsonable_python


@dataclass(frozen=True)
class Was:
    """Marks a setting whose default is not its frozen default, as in ``Annotated[int, Was(3)]``.

    Results are named by their overrides of the frozen defaults, which must never change. A frozen
    default is the setting's default unless this says otherwise. So mark a setting when you change
    its default, and mark a new one if its default does not do what the code did before it existed.
    """

    value: Any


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
        takes_a_count = get_origin(kind) is not tuple and NonNegativeInt in get_args(kind)
        if takes_a_count and str(value).isdecimal():
            return value
        if isinstance(value, str):
            return [part.strip() for part in value.strip("[]").split(",") if part.strip()]
        return [value] if isinstance(value, int | float) else value

    @classmethod
    def frozen_defaults(cls) -> dict[str, Any]:
        """Return the value that each setting is taken to have where a result's name says nothing.

        A user's own settings have none, so they always count.
        """
        ours = next(base for base in cls.__mro__ if base.__module__.startswith("wayword."))
        values = {}
        for key, field in cast(type[Settings], ours).model_fields.items():
            if marks := [mark for mark in field.metadata if isinstance(mark, Was)]:
                values[key] = marks[0].value
            elif isinstance(field.default, Settings):
                values[key] = field.default.frozen_defaults()
            elif not field.is_required():
                values[key] = to_jsonable_python(field.get_default(call_default_factory=True))
        return values

    def overrides(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the values, defaults included, that differ from the frozen defaults."""
        frozen_defaults, found = self.frozen_defaults(), {}
        for key, value in self.model_dump(mode="json", exclude=set(without)).items():
            if key not in frozen_defaults or value != frozen_defaults[key]:
                own = getattr(self, key)
                found[key] = own.overrides() if isinstance(own, Settings) else value
        return found
