"""A snapshot with a split that is held in memory, perhaps perturbed. Nothing is written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from wayword.features.episodes import Episode
from wayword.features.geometry import VIEWS
from wayword.features.perturbations.interface import BasePerturbation, View, ViewPerturbation
from wayword.features.store.partitions import Meta, Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, load_split, own_ids
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint

Seen = TypeVar("Seen")
ByView = Mapping[tuple[str, int], Seen]
"""By viewpoint and view."""


def with_split(snapshot: Snapshot, split: str, episodes: Sequence[Episode], meta: Meta) -> Snapshot:
    """Return a snapshot in which a split has these episodes.

    The split's digest covers them and ``meta``, so whatever is made from it has a key of its own.
    """
    meta = {"scans": sorted({episode.scan for episode in episodes}), **meta}
    digest = fingerprint([vars(episode) for episode in episodes], meta)
    partition = Partition("episodes", split, digest, "", {"in memory": (0, digest)}, meta)
    splits = snapshot.tables.get("episodes", {}) | {split: partition}
    return replace(
        snapshot,
        id=fingerprint(snapshot.id, split, digest),
        tables=snapshot.tables | {"episodes": splits},
        pinned_by=snapshot,
        held={**snapshot.held, split: episodes},
    )


def perturbed(
    snapshot: Snapshot,
    split: str,
    perturbation: BasePerturbation | None,
    paths: Collection[str] | None = None,
) -> Snapshot:
    """Return a snapshot whose readers give a split perturbed, and cut to any ``paths``."""
    graph = cache(lambda scan: load_graph(snapshot.open("graphs", scan), scan))
    episodes, meta = load_split(snapshot, split), snapshot.partition("episodes", split).meta
    if perturbation:
        episodes = perturbation.episodes(episodes, graph)
        meta = meta | {"perturbation": perturbation.label}
    kept = [episode for episode in episodes if paths is None or episode.path_id in paths]
    changed = with_split(snapshot, split, kept, meta | {"ids": own_ids(snapshot, split)})
    if not isinstance(perturbation, ViewPerturbation):
        return replace(changed, perturbation=perturbation)
    count = snapshot.feature_kind()["views"] if "views" in snapshot.tables else VIEWS

    @cache
    def views(scan: str) -> list[View]:
        return [View(scan, name, n) for name in sorted(graph(scan).index) for n in range(count)]

    @cache
    def shown(scan: str) -> dict[View, View | None]:
        others = {other: views(other) for other in meta["scans"] if other != scan}
        given = perturbation.show(views(scan), others, perturbation.random(scan))
        if len(given) != len(views(scan)):
            raise WaywordError(f"{perturbation.kind} must show something, or None, for each view.")
        return dict(zip(views(scan), given, strict=True))

    shown(meta["scans"][0])  # so that it is refused now, if at all
    return replace(changed, perturbation=perturbation, shown=shown)


def shown_views(snapshot: Snapshot, scan: str) -> Mapping[View, View | None]:
    """Return what stands for each of a scan's views, to a reader of words or pictures."""
    assert isinstance(snapshot.perturbation, ViewPerturbation) and snapshot.shown
    if snapshot.perturbation.changes_features:
        raise WaywordError(
            f"{snapshot.perturbation.kind} changes view features, and this model also reads "
            "captions, objects or pictures, which would stay as they are. Leave it out."
        )
    return snapshot.shown(scan)


def as_shown(
    snapshot: Snapshot, scan: str, read: Callable[[Snapshot, str], ByView[Seen]]
) -> dict[tuple[str, int], Seen]:
    """Return what ``read`` finds in a scan's perturbed views. A blank one has no entry."""
    plain = replace(snapshot, shown=None)
    of_scan = cache(lambda name: read(plain, name))
    return {
        view[1:]: of_scan(source.scan)[source[1:]]
        for view, source in shown_views(snapshot, scan).items()
        if source and source[1:] in of_scan(source.scan)
    }
