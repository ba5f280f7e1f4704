"""The speakers, the policies and the checker, by kind.

A member is a class of settings that names its network, so that finding a model loads no torch.
"""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from wayword.features.support.errors import WaywordError
from wayword.features.support.registry import Registry
from wayword.training.engine.settings import ModelSettings
from wayword.training.policy.settings import BasePolicySettings
from wayword.training.speaker.settings import SpeakerSettings


@cache
def _member(given: Any, name: str | None) -> Any:
    """Turn a user's network into a member: its ``Settings``, with its kind and itself added."""
    base = getattr(given, "Settings", None)
    if not (isinstance(base, type) and issubclass(base, SpeakerSettings | BasePolicySettings)):
        return given
    kind = name or given.__name__
    own = {"kind": kind, "network": given, "__module__": given.__module__}
    return type(f"{given.__name__}Settings", (base,), own)


MODELS = Registry(
    "models",
    ModelSettings,
    ["wayword.training.speaker", "wayword.training.policy", "wayword.training"],
    named="settings",
    adapt=_member,
)

SettingsT = TypeVar("SettingsT", bound=ModelSettings)


def model_class(kind: str, base: type[SettingsT], checkpoint: Path) -> type[SettingsT]:
    """Return the class of a checkpoint's settings. Its kind is looked up, and never imported."""
    if kind not in MODELS.names:
        raise WaywordError(
            f"{checkpoint} holds a {kind}, which is not one of Wayword's models. Name the recipe "
            "that it was trained by with --recipe, so that its class is known. If a later release "
            "wrote it, upgrade Wayword."
        )
    if not issubclass(member := MODELS.get(kind), base):
        raise WaywordError(f"{checkpoint} holds a {kind} model. Give a {base.role}'s checkpoint.")
    return member
