"""Inference from raw data: building what a model reads of a few scans, with no recipe."""

from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

from wayword.features.language.captions import caption_file
from wayword.features.navgraph import STREETS, graph_files
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot
from wayword.features.streets.files import street_files
from wayword.features.support.errors import BuildError, WaywordError, listing
from wayword.features.support.files import cache_folder
from wayword.features.support.locations import locate
from wayword.pipelines.provenance import built_with
from wayword.pipelines.settings import StoreSettings

Sections = dict[str, dict[str, Any]]

_PATHS = {
    "graphs": ("folder", "regions"),
    "building": ("table",),
    "images": ("folder",),
    "captions": ("folder", "model", "detector"),
    "views": ("file", "encoder", "weights"),
    "detections": ("file", "weights", "labels", "model"),
    "objects": ("file",),
}
"""The sections that define a model's inputs, with their keys that may name a file."""
_OF_BAGS = {"captions", "words", "images"}
_IMAGE_FOLDERS = ("panoramas", "v1/scans")


def _inside_data(name: str) -> str:
    """Keep a path that lies under the data folder, and of any other only its last name."""
    path = PureWindowsPath(name)  # which takes both kinds of separator
    outside = path.anchor or ".." in path.parts or "://" in name
    return path.name if outside else name


def portable(sections: Mapping[str, Any]) -> Sections:
    """Keep what defines a model's inputs. That names no code, and nothing outside a data folder."""
    kept = {
        section: {key: value for key, value in sections[section].items() if value is not None}
        for section in _PATHS
        if sections.get(section) is not None
    }
    for section, values in kept.items():
        for key in values.keys() & set(_PATHS[section]):
            values[key] = _inside_data(str(values[key]))
    if also := kept.get("captions", {}).get("also"):
        kept["captions"]["also"] = [_inside_data(str(name)) for name in also]
    kept.get("graphs", {}).pop("scans", None)
    return kept


def portable_sections(snapshot: Snapshot) -> Sections:
    """Return the inputs to bundle with a model trained on a snapshot, for :func:`build_scans`."""
    return portable(built_with(snapshot))


def _places(sections: Sections, data: Path, scans: Collection[str] | None) -> Sections:
    """Choose between connectivity files and a building's table, by what the data folder holds."""
    folder = sections.get("graphs", {}).get("folder", "connectivity")
    building = {"table": "viewpoints.csv", "name": "building"} | sections.get("building", {})
    graphs, table = locate(folder, data), locate(building["table"], data)
    if street_files(graphs):
        return {"graphs": {"folder": folder, "scans": [STREETS]}}
    known = graph_files(graphs) if graphs.is_dir() else {}
    if table.is_file() and not known.keys() & set(scans or ()):
        if scans and len(scans) > 1:
            raise WaywordError(f"{table} is one building, and the routes are in {listing(scans)}.")
        return {"building": building | ({"name": min(scans)} if scans else {})}
    if not known:
        raise WaywordError(
            f"{data} has neither connectivity files in {folder} nor the table {building['table']}. "
            "Name the folder that has one of them with --data."
        )
    if unknown := sorted(set(scans or ()) - known.keys()):
        raise WaywordError(f"{graphs} has no graph of scan {listing(unknown)}. Add its file.")
    return {"graphs": {"folder": folder, "scans": sorted(scans or known)}}


def image_folder(sections: Mapping[str, Any], data: Path) -> Path | None:
    """Find a data folder's panoramas: where the model's were, or in one of the usual places."""
    named = (sections.get("images") or {}).get("folder")
    folders = (locate(name, data.absolute()) for name in (named, *_IMAGE_FOLDERS) if name)
    return next((folder for folder in folders if folder.is_dir()), None)


def _has_captions(folder: Path, scan: str) -> bool:
    try:
        caption_file(folder, scan)
    except WaywordError:
        return False
    return True


def _captions(
    asked: dict[str, Any], data: Path, scans: Collection[str], has_images: bool
) -> dict[str, Any]:
    """Read captions where there are files of them, unless a captioning model was chosen."""
    folder = asked.get("folder", "captions")
    if asked.get("places"):
        return {"places": True}
    if asked.get("also"):
        return {"folder": folder, "also": asked["also"]}
    chosen = asked.get("images") or asked.keys() - {"folder", "images", "also", "places"}
    has_files = any(_has_captions(locate(folder, data), scan) for scan in scans)
    if has_images and (chosen or not has_files):
        return asked | {"images": True}
    return {"folder": folder}


def scan_settings(
    sections: Mapping[str, Any], data: Path, scans: Collection[str] | None, tables: Collection[str]
) -> StoreSettings:
    """Return the settings of :func:`build_scans`."""
    asked = {name: dict(values) for name, values in sections.items() if values is not None}
    chosen = _places(asked, data, None if scans is None else set(scans))
    found = image_folder(asked, data)
    images = {"folder": _IMAGE_FOLDERS[0]} | asked.get("images", {})
    chosen["images"] = images | {"folder": str(found)} if found else images
    if "objects" in tables and "objects" not in asked:
        raise WaywordError("The model reads objects. Name their file with --set objects.file=PATH.")
    read = [table for table in ("views", "detections", "objects") if table in tables]
    chosen |= {name: asked[name] for name in (*read, "extraction") if name in asked}
    if "captions" in tables or any(chosen.get(name, {}).get("captions") for name in read):
        names = chosen["graphs"]["scans"] if "graphs" in chosen else [chosen["building"]["name"]]
        chosen["captions"] = _captions(asked.get("captions", {}), data, names, bool(found))
    # A bag of words is made from the captions as it is read, under the model's own words.
    if (views := chosen.get("views", {})).get("captions") and not views.get("encoder"):
        if views.get("file") or views.get("images"):
            chosen["views"] = {key: views[key] for key in views.keys() - _OF_BAGS}
        else:
            del chosen["views"]
    try:
        settings = StoreSettings.model_validate(chosen)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise WaywordError(f"The model's sources cannot be used. {listing(faults)}.") from None
    return settings if settings.reads_images else settings.model_copy(update={"images": None})


def build_scans(
    sections: Mapping[str, Any],
    data: Path,
    scans: Collection[str] | None = None,
    tables: Collection[str] = ("views", "detections"),
    changed: Collection[str] = (),
) -> Snapshot:
    """Build some scans in the user's cache, as a model's :func:`portable_sections` describe them.

    Without ``scans``, this builds the folder's building, or else all of its graphs.
    ``tables`` are those that the model reads. ``changed`` are the sections that the user set, of
    which none may go unused. Pass the result to ``as_trained``.
    """
    from wayword.pipelines.build import build

    settings = scan_settings(sections, data, scans, tables)
    used = (name for name in (*_PATHS, "extraction") if name in settings.model_fields_set)
    if unused := sorted(set(changed) - set(used)):
        raise WaywordError(f"--set of {listing(unused)} would change nothing here. Leave it out.")
    report = build(settings, data, Store(cache_folder() / "work" / "store"))
    if report.snapshot is None:
        raise BuildError("\n  ".join(["The scans could not be built.", *report.errors[:10]]))
    return report.snapshot
