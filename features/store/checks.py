"""Checks across tables: every route must be walkable, and seen."""

from collections.abc import Sequence

from wayword.features.episodes import Episode, group_by_scan
from wayword.features.store.scan_views import viewpoints_with_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, load_split, read_table
from wayword.features.support.errors import WaywordError, listing


def _refuse(what: str, lost: dict[tuple[str, str], list[str]], split: str, fix: str) -> None:
    if lost:
        paths = dict.fromkeys(path for paths in lost.values() for path in paths)
        raise WaywordError(
            f"{what} {len(lost):,} viewpoints that {len(paths):,} {split} paths visit. "
            f"Viewpoints: {listing(f'{scan}/{name}' for scan, name in lost)}. "
            f"Paths: {listing(paths)}. {fix}"
        )


def check_episodes(snapshot: Snapshot, split: str, episodes: Sequence[Episode]) -> None:
    """Refuse routes that leave the graph, or pass where there are no features or detections."""
    by_scan = group_by_scan(episodes)
    if unknown := sorted(by_scan.keys() - snapshot.table("graphs").keys()):
        paths = (episode.path_id for scan in unknown for episode in by_scan[scan])
        raise WaywordError(
            f"There is no graph of scan {listing(unknown)}, which {split} paths {listing(paths)} "
            "are in. Add its connectivity file, or choose the scans to build with graphs.scans."
        )
    examined_scans = snapshot.tables.get("detections", by_scan)
    if blank := sorted(by_scan.keys() - examined_scans.keys()):
        raise WaywordError(
            f"The detections have no row for scan {listing(blank)}, which {split} paths are in. "
            "Detect there too. If nothing was found in a whole scan, give it one row whose label "
            "is null."
        )
    unseen: dict[tuple[str, str], list[str]] = {}
    unexamined: dict[tuple[str, str], list[str]] = {}
    for scan, group in by_scan.items():
        graph = load_graph(snapshot.open("graphs", scan), scan)
        seen = examined = set(graph.viewpoints)
        if (views := snapshot.tables.get("views")) is not None:
            seen = set(viewpoints_with_views(snapshot, scan)) if scan in views else set()
        detections = snapshot.tables.get("detections", {}).get(scan)
        if detections and detections.meta["examined"] != "all":
            listed = read_table(snapshot.store.open(detections), "examined")
            examined = set(listed["viewpoint"].to_pylist())
        for episode in group:
            graph.walk(episode.path, f"Split {split}, path {episode.path_id}")
            for name in episode.path:
                for have, lost in ((seen, unseen), (examined, unexamined)):
                    if name not in have:
                        lost.setdefault((scan, name), []).append(episode.path_id)
    _refuse("The view features lack", unseen, split, "Use features that cover them.")
    _refuse("No view was examined for objects at", unexamined, split, "Detect there too.")


def check_snapshot(snapshot: Snapshot) -> None:
    """Run :func:`check_episodes` on every split."""
    for split in snapshot.tables.get("episodes", {}):
        check_episodes(snapshot, split, load_split(snapshot, split))
