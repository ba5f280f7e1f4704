"""The settings and source files that each snapshot was last built from. This needs no Beam."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from wayword.features.store.snapshots import Snapshot, current_ids
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publish_json, read_record
from wayword.features.support.locations import files_under, locate
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Sources


def _folder(snapshot: Snapshot) -> Path:
    """Holds a record for each recipe's key, since copies of a file give one snapshot."""
    return snapshot.store.root / "source" / snapshot.id


def record_build(snapshot: Snapshot, settings: StoreSettings, sources: Sources) -> None:
    sections = set(StoreSettings.model_fields) - {"extraction"}
    record = {
        "settings": settings.model_dump(mode="json", include=sections, exclude_unset=True),
        "data": str(sources.data),
        "files": sources.digests(),
    }
    file = _folder(snapshot) / f"{settings.store_key}.json"
    if read_record(file) != record:
        publish_json(file, record)


def _build_record(snapshot: Snapshot) -> dict[str, Any]:
    for name in sorted(files_under(_folder(snapshot))):
        if name.endswith(".json") and (record := read_record(_folder(snapshot) / name)):
            return dict(record)
    raise WaywordError(
        f"{snapshot.store.root} does not record the settings of snapshot {snapshot.id}. Run "
        "`wayword build` with its recipe."
    )


def built_with(snapshot: Snapshot) -> dict[str, Any]:
    """Return the sections of the recipe that built a snapshot, as JSON."""
    return dict(_build_record(snapshot)["settings"])


def data_folder(snapshot: Snapshot) -> Path:
    """Return where the build of a snapshot found its sources."""
    return locate(_build_record(snapshot)["data"])


def changed_sources(
    snapshot: Snapshot, settings: StoreSettings | None, data: Path | None = None
) -> list[Path]:
    """Return the files that a snapshot was built from, and that now hold something else.

    They are looked for under ``data``, or else where the build found them. A file that is not at
    hand has not changed, and one with its old size and times is not read. Without ``settings``,
    they are those of the build that is nearest to being current.
    """
    if settings:
        return _changed(snapshot, settings.store_key, data)
    keys = (key for key, name in current_ids(snapshot.store).items() if name == snapshot.id)
    return min((_changed(snapshot, key, data) for key in keys), key=len, default=[])


def _changed(snapshot: Snapshot, key: str, data: Path | None) -> list[Path]:
    record = read_record(_folder(snapshot) / f"{key}.json")
    changed = []
    # An address that this machine has no driver or right for is not at hand.
    with suppress(WaywordError):
        if record:
            sources = Sources(data or locate(record["data"]), snapshot.store)
            for name, digest in record["files"].items():
                with suppress(WaywordError, OSError):
                    if (source := sources.get(name)).digest != digest:
                        changed.append(source.path)
    return changed
