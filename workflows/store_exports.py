"""A store, as the folders that DUET, HAMT and EnvDrop train from."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from wayword.features.datasets import official
from wayword.features.datasets.interface import Entry
from wayword.features.formats.view_exports import export_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, load_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import publish_json_list, publishing
from wayword.features.support.weights import hub_file
from wayword.workflows.extras import require
from wayword.workflows.run.steps import r2r_items

log = logging.getLogger(__name__)

Item = dict[str, Any]
Files = dict[str, Callable[[Path], None]]
"""What writes each file, by its name in the folder."""

_SPLITS = ("train", "val_seen", "val_unseen")
_FIRST_SCAN = "ZMojNkEp431"
"""All three programs visit this scan as they start."""
_SEEN_PATHS = 50
"""How many training paths make ``val_train_seen``, which DUET and HAMT always load."""


def _write_graph(snapshot: Snapshot, scan: str, path: Path) -> None:
    graph = load_graph(snapshot.open("graphs", scan), scan)
    entries = (
        {
            "image_id": name,
            "pose": graph.poses[i].ravel().tolist(),
            "included": bool(graph.included[i]),
            "unobstructed": graph.adjacent[i].tolist(),
        }
        for i, name in enumerate(graph.viewpoints)
    )
    publish_json_list(path, entries)


def _write_names(names: Iterable[str], path: Path) -> None:
    with publishing(path) as temporary:
        temporary.write_bytes("".join(f"{name}\n" for name in names).encode())


def _graph_files(snapshot: Snapshot, folder: str) -> Files:
    scans = sorted(snapshot.table("graphs"))
    files: Files = {
        f"{folder}/{scan}_connectivity.json": partial(_write_graph, snapshot, scan)
        for scan in scans
    }
    return files | {f"{folder}/scans.txt": partial(_write_names, scans)}


def _items(snapshot: Snapshot, split: str) -> Iterator[Item]:
    return r2r_items(snapshot, [snapshot.partition("episodes", split)])


def _write_split(snapshot: Snapshot, split: str, path: Path) -> None:
    publish_json_list(path, _items(snapshot, split))


@cache
def _bert() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(hub_file("google-bert/bert-base-uncased", "tokenizer.json")))


def _write_encoded(snapshot: Snapshot, split: str, most: int | None, path: Path) -> None:
    """Write a split with BERT's ids of its instructions. ``most`` paths are taken evenly."""
    items: Iterable[Item] = _items(snapshot, split)
    if most:
        every = list(items)
        items = every[:: max(1, len(every) // most)][:most]
    encoded = (
        item | {"instr_encodings": [_bert().encode(text).ids for text in item["instructions"]]}
        for item in items
    )
    publish_json_list(path, encoded)


def _duet_files(snapshot: Snapshot) -> Files:
    require("vision")
    splits: dict[str, tuple[str, int | None]] = {"val_train_seen": ("train", _SEEN_PATHS)}
    splits |= {split: (split, None) for split in snapshot.table("episodes")}
    files: Files = {
        f"R2R/annotations/R2R_{name}_enc.json": partial(_write_encoded, snapshot, split, most)
        for name, (split, most) in splits.items()
    }
    files["R2R/features/pth_vit_base_patch16_224_imagenet.hdf5"] = partial(export_views, snapshot)
    return files | _graph_files(snapshot, "R2R/connectivity")


def _envdrop_files(snapshot: Snapshot) -> Files:
    files: Files = {
        f"tasks/R2R/data/R2R_{split}.json": partial(_write_split, snapshot, split)
        for split in snapshot.table("episodes")
    }
    files["img_features/ResNet-152-imagenet.tsv"] = partial(export_views, snapshot)
    return files | _graph_files(snapshot, "connectivity")


def _differences_from_r2r(snapshot: Snapshot) -> Iterator[str]:
    """Describe each split that would be taken for R2R's, by its file's name, and is not."""
    for split in snapshot.table("episodes").keys() & {*_SPLITS, "test"}:
        entries = [Entry(episode) for episode in load_split(snapshot, split)]
        keys = list(official.instruction_keys(entries, ()))
        status, sources = official.match_splits("R2R", entries, keys, official.content_digest(keys))
        if status != "official" or sources[0].name != f"R2R {split}":
            yield f"{split} ({len(entries):,} paths)"


def project_files(snapshot: Snapshot, project: str) -> Files:
    """Return the files that a project loads. They have its names, whatever features they hold."""
    splits = snapshot.table("episodes")
    if lost := [split for split in _SPLITS if split not in splits]:
        raise WaywordError(
            f"{project} loads the split {listing(lost)}, which the store lacks. Add it to "
            "[episodes], and run `wayword build`."
        )
    if unfit := [split for split in splits if "/" in split or "\\" in split]:
        raise WaywordError(f"The split {listing(unfit)} cannot name a file. Rename it.")
    if "targets" in snapshot.tables:
        raise WaywordError(
            f"The store's routes end at objects, and {project} would be given them as R2R's, "
            "without the objects. Export a recipe of R2R, or leave out --for to write the features."
        )
    snapshot.table("views")
    if others := sorted(_differences_from_r2r(snapshot)):
        log.warning(
            "The files have R2R's names, but these are not R2R's whole splits, so scores on them "
            "cannot be compared with published ones: %s.",
            listing(others),
        )
    if _FIRST_SCAN not in snapshot.table("graphs"):
        log.warning("%s also needs the graph of %s, which this store lacks.", project, _FIRST_SCAN)
    return _envdrop_files(snapshot) if project == "envdrop" else _duet_files(snapshot)
