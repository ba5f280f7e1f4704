"""A scan's view features as a model reads them, however the store keeps them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.geometry import VIEWS
from wayword.features.language.caption_words import bag_of_words, words_by_view
from wayword.features.perturbations.interface import ViewPerturbation
from wayword.features.store.snapshots import BAG, Snapshot
from wayword.features.store.tables import read_table
from wayword.features.store.views import Halves, load_views, to_half, view_ids
from wayword.features.support.errors import WaywordError, listing


def _terms(snapshot: Snapshot) -> tuple[str, ...]:
    return tuple(read_table(snapshot.open("terms", "all"), "terms")["word"].to_pylist())


def caption_words(snapshot: Snapshot) -> tuple[str, ...] | None:
    """Return the word that each channel stands for, or None if views are no bag of words."""
    if snapshot.caption_words is not None or snapshot.feature_kind().get("captions") != BAG:
        return snapshot.caption_words
    return _terms(snapshot)


def joined_words(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the words that the last channels stand for, after those of an image's features."""
    if "joined" not in snapshot.feature_kind():
        return ()
    return snapshot.joined_words or _terms(snapshot)


def _view_words(snapshot: Snapshot, scan: str) -> pa.Table:
    stored = snapshot.tables.get("views", {}).get(scan)
    if stored and "view_words.parquet" in stored.files:
        return read_table(snapshot.store.open(stored), "view_words")
    columns = ["viewpoint", "view", "caption"]
    return words_by_view(read_table(snapshot.open("captions", scan), "captions", columns))


def _viewpoints(views: pa.Table) -> list[str]:
    return list(views["viewpoint"][::VIEWS].to_pylist())


def viewpoints_with_views(snapshot: Snapshot, scan: str) -> list[str]:
    """Return the ids that :func:`read_views` gives, without reading features."""
    if snapshot.feature_kind().get("captions") == BAG:
        return _viewpoints(read_table(snapshot.open("captions", scan), "captions", ["viewpoint"]))
    names = view_ids(snapshot.open("views", scan))
    if words := joined_words(snapshot):
        captioned = set(viewpoints_with_views(snapshot.under_words(words), scan))
        return [name for name in names if name in captioned]
    return names


def _perturbed_views(snapshot: Snapshot, scan: str) -> tuple[list[str], Halves]:
    perturbation, plain = snapshot.perturbation, replace(snapshot, shown=None)
    assert isinstance(perturbation, ViewPerturbation) and snapshot.shown
    read = cache(lambda name: read_views(plain, name))
    panoramas = cache(lambda name: dict(zip(*read(name), strict=True)))
    names, values = read(scan)[0], np.zeros_like(read(scan)[1])
    rows = dict(zip(names, values, strict=True))
    for view, source in snapshot.shown(scan).items():
        if source and view.viewpoint in rows:
            if source.viewpoint not in panoramas(source.scan):
                raise WaywordError(f"{perturbation.kind} shows {source}, which has no features.")
            rows[view.viewpoint][view.number] = panoramas(source.scan)[source.viewpoint][
                source.number
            ]
    if perturbation.changes_features:
        changed = perturbation.features(values.astype(np.float32), perturbation.random(scan))
        if np.shape(changed) != values.shape:
            raise WaywordError(f"{perturbation.kind} must give features of shape {values.shape}.")
        values = to_half(changed, perturbation.kind)
    return names, values


def _joined_views(snapshot: Snapshot, scan: str, words: Sequence[str]) -> tuple[list[str], Halves]:
    images, bags = (
        dict(zip(*read_views(source, scan), strict=True))
        for source in (snapshot.joined_with(()), snapshot.under_words(words))
    )
    if not (names := viewpoints_with_views(snapshot, scan)):
        raise WaywordError(f"No viewpoint of scan {scan} has both features and captions.")
    return names, np.stack([np.hstack([images[name], bags[name]]) for name in names])


def read_views(snapshot: Snapshot, scan: str) -> tuple[list[str], Halves]:
    """Return a scan's viewpoint ids, and their features (viewpoints, views, width)."""
    if snapshot.shown:
        return _perturbed_views(snapshot, scan)
    if joined := joined_words(snapshot):
        return _joined_views(snapshot, scan, joined)
    if (words := caption_words(snapshot)) is None:
        return load_views(snapshot.open("views", scan))
    views = _view_words(snapshot, scan)
    bags = bag_of_words(views, words)
    worded = np.count_nonzero(pc.list_value_length(views["words"]))
    known = np.count_nonzero(bags.view(np.uint16).any(axis=1))
    # A hundred common words cover nearly every English caption. Fewer words cover less.
    if snapshot.caption_words is not None and known < worded * min(0.5, len(words) / 200):
        raise WaywordError(
            f"Only {known:,} of {worded:,} captions of scan {scan} hold a word that the model "
            f"knows, such as {listing(words, 5)}. Give captions in the language that it was "
            "trained on."
        )
    return _viewpoints(views), bags.reshape(-1, VIEWS, len(words))
