"""Cache keys, which name a result by all that it is made from."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from wayword.features.store.partitions import Partition
from wayword.features.support.files import fingerprint
from wayword.features.support.settings import Settings
from wayword.training.engine.settings import ModelSettings

Kind = TypeVar("Kind", bound=ModelSettings)

LABELS = frozenset(
    ("name", "preset", "device", "cuda_graphs", "log_every", "trust_init", "inference_batch_size")
)
"""These name a model, or say where and how loudly it trains. They do not say which model it is."""
_UNREAD = {"facts", "min_score", "max_entities", "average_over"}
"""Version 0.2 recorded these keys even for models that did not read them."""


def cache_key(**parts: object) -> str:
    """Hash named JSON values. One that is None does not count, so a new part can start as that."""
    return fingerprint({name: part for name, part in parts.items() if part is not None})[:12]


def digests(partitions: Iterable[Partition]) -> list[tuple[str, str, str]]:
    """Return some partitions as a part of a key: each one's table, key and content."""
    return sorted({(p.table, p.key, p.digest) for p in partitions})


def overrides(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from their frozen defaults, and their code's version.

    ``init`` is left out, since it counts by its checkpoint's content and not by its path.
    """
    version = getattr(type(settings), "version", 1)
    return settings.overrides(without={"init", *LABELS}) | {"version": version}


def stored_settings(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Read the settings that a run or a checkpoint recorded, whichever release wrote them."""
    unread = _UNREAD - kind.model_fields.keys()
    read = {k: v for k, v in {**kind.frozen_defaults(), **values}.items() if k not in unread}
    return kind.model_validate(read, context={"stored": True})
