"""Why a partition is stale: which of its inputs differ from those of the last build."""

from collections.abc import Mapping
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.support.files import fingerprint, publish_json, read_record

Origin = Mapping[str, Any]
"""What a job depends on, each part under the name that a user knows it by."""


def _digests(origin: Origin) -> dict[str, str]:
    return {part: fingerprint(value)[:12] for part, value in origin.items()}


class Origins:
    """These only explain. Whether a partition is stale depends on its fingerprint alone."""

    def __init__(self, store: Store) -> None:
        self._file = store.root / "origins.json"
        self._saved: dict[str, dict[str, str]] = read_record(self._file) or {}
        self._known = dict(self._saved)

    def why(self, job: str, origin: Origin) -> str:
        if (before := self._saved.get(job)) is None:
            return "not built yet"
        now = _digests(origin)
        changed = [part for part in now | before if before.get(part) != now.get(part)]
        return f"{' and '.join(changed)} changed" if changed else "damaged or removed"

    def remember(self, job: str, origin: Origin) -> None:
        self._known[job] = _digests(origin)

    def save(self) -> None:
        if self._known != self._saved:
            publish_json(self._file, self._known, indent=None)
