"""What defines a model's view features, and whether another snapshot can give the same ones.

| Views | Are defined by |
|---|---|
| A bag of words | Its words. Any store with captions can give it. |
| A backbone's or a sentence encoder's | The digest of the weights, and the camera. |
| Imported from a file | Their content, since a file does not say which model wrote it. |
| Features joined with a bag | Both of those. |
"""

from collections.abc import Mapping
from typing import Any

from wayword.features.store.scan_views import caption_words, joined_words
from wayword.features.store.snapshots import BAG, Snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint

ViewSource = dict[str, Any]
"""Plain JSON: ``Snapshot.feature_kind()``, with ``words`` for a bag or ``scans`` for a file."""

_FREE = frozenset(("source_width", "source_camera", "precision"))
"""These may differ between two stores that hold the same features."""
_LONG = frozenset(("words", "scans"))


def _content_digests(snapshot: Snapshot) -> dict[str, list[str]]:
    """Return two digests of each scan, either of which shows that its numbers are the same.

    That of the rows which went in changes with the file's format, and that of the stored chunks
    with Zarr's codecs.
    """
    found = {}
    for scan, partition in snapshot.table("views").items():
        chunks = {name: f for name, f in partition.files.items() if not name.endswith(".json")}
        found[scan] = [partition.fingerprint, fingerprint(chunks)]
    return found


def view_source(snapshot: Snapshot) -> ViewSource:
    """Return what a model must record of the views that it is trained on."""
    source = snapshot.feature_kind()
    if (words := caption_words(snapshot)) is not None:
        source.pop("terms", None)
        source["words"] = list(words)
    elif "columns" in source:
        source["scans"] = _content_digests(snapshot)
    if joined := joined_words(snapshot):
        source["words"] = list(joined)
    return source


def _describe(source: Mapping[str, Any]) -> str:
    shown = (key for key in source if key != "width" and key not in _LONG)
    return f"{source['width']:,} wide ({', '.join(f'{key} {source[key]}' for key in shown)})"


def _check_kind(model: object, trained: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    if any(trained.get(key) != stored.get(key) for key in {*trained, *stored} - _FREE - _LONG):
        raise WaywordError(
            f"{model} was trained on features {_describe(trained)}, and the store's are "
            f"{_describe(stored)}. Use the features that it was trained on."
        )


def _check_content(
    model: object, trained: Mapping[str, list[str]], stored: Mapping[str, list[str]]
) -> None:
    shared = sorted(trained.keys() & stored.keys())
    if not shared:
        raise WaywordError(
            f"{model} was trained on a file of features that has none of this store's scans, so "
            "nothing shows that one model wrote both. Extract one of its scans "
            f"({listing(sorted(trained), 3)}) into this file too."
        )
    if differing := [scan for scan in shared if set(trained[scan]).isdisjoint(stored[scan])]:
        raise WaywordError(
            f"{model} was trained on other features of scan {listing(differing, 3)} than this "
            "store has. Name the file that it was trained on in views.file, or train it again."
        )


def as_trained(snapshot: Snapshot, source: Mapping[str, Any], model: object) -> Snapshot:
    """Return a snapshot whose views are those of a recorded source, or refuse.

    ``model`` names the model in messages. A source without ``words`` or ``scans``, as the first
    checkpoints recorded it, is compared by what it has.
    """
    if "words" in source and "captions" not in snapshot.tables:
        raise WaywordError(
            f"{model} reads the words of captions, and the store {snapshot.store.root} has no "
            "captions. Add [captions] to the recipe, and run `wayword build`."
        )
    if source.get("captions") == BAG and "words" in source:
        return snapshot.under_words(source["words"])
    if "joined" in source or "joined" in snapshot.feature_kind():
        snapshot = snapshot.joined_with(source.get("words", ()))
    _check_kind(model, source, snapshot.feature_kind())
    if "scans" in source:
        _check_content(model, source["scans"], _content_digests(snapshot))
    return snapshot
