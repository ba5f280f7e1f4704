"""Keeping what judges a model out of what trains it."""

from collections.abc import Sequence

from wayword.features.episodes import Episode
from wayword.features.splits import is_held_out
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError, listing


def refuse_leak(snapshot: Snapshot, episodes: Sequence[Episode], what: str) -> None:
    """Refuse training routes in the scans of a split that stands for unseen buildings."""
    for split, partition in snapshot.table("episodes").items():
        held_out = set(partition.meta["scans"]) if is_held_out(split) else set()
        if leaked := [episode for episode in episodes if episode.scan in held_out]:
            raise WaywordError(
                f"{what} would leak {split} into training: paths "
                f"{listing(e.path_id for e in leaked)} are in its scans "
                f"{listing(sorted({e.scan for e in leaked}))}. Remove them."
            )
