"""The scans that a model sees: all their viewpoints as rows of a few arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import VIEWS, Floats, Ints
from wayword.features.navgraph import NavGraph
from wayword.features.store.perturbed import shown_views
from wayword.features.store.scan_views import read_views, viewpoints_with_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph
from wayword.features.support.errors import WaywordError


@dataclass(frozen=True)
class World:
    """Row n is a viewpoint that has features. Moves are padded to the most that one has, A."""

    graphs: dict[str, NavGraph]
    rows: dict[tuple[str, str], int]
    """By scan and viewpoint id."""
    features: Tensor
    """(N, 36, width), on the device."""
    neighbour: Ints
    """(N, A) rows; -1 is padding."""
    view: Ints
    """(N, A): the view that faces the neighbour."""
    heading: Floats
    """(N, A)"""
    elevation: Floats
    """(N, A)"""
    metres: Floats
    """(N, A)"""
    shown: Callable[[str], Mapping[Any, Any]] | None = None
    """Gives what stands for each of a scan's views, if they are perturbed."""

    def path_rows(self, episode: Episode) -> list[int]:
        try:
            return [self.rows[episode.scan, name] for name in episode.path]
        except KeyError as error:
            raise WaywordError(
                f"Path {episode.path_id} visits {'/'.join(error.args[0])}, which has no view "
                "features. Build the store with features that cover it."
            ) from None


def load_world(
    snapshot: Snapshot,
    scans: Iterable[str],
    device: torch.device,
    dtype: torch.dtype,
    views: bool = True,
) -> World:
    """Load scans one at a time into one tensor. Without ``views``, that has no channels."""
    graphs = {s: load_graph(snapshot.open("graphs", s), s) for s in sorted(set(scans))}
    kind = snapshot.feature_kind() if views else {"views": VIEWS, "width": 0}
    if views:
        count = sum(len(viewpoints_with_views(snapshot, scan)) for scan in graphs)
    else:
        count = sum(len(graph.index) for graph in graphs.values())
    features = torch.empty((count, kind["views"], kind["width"]), dtype=dtype, device=device)
    shape = count, max(np.bincount(g.moves.source).max(initial=1) for g in graphs.values())
    rows: dict[tuple[str, str], int] = {}
    neighbour, view = np.full(shape, -1), np.zeros(shape, np.int64)
    heading, elevation, metres = np.zeros((3, *shape))
    for scan, graph in graphs.items():
        graph.check_metres(f"Scan {scan}")
        names = list(graph.index)
        if views:
            names, values = read_views(snapshot, scan)
            features[len(rows) : len(rows) + len(names)] = torch.from_numpy(values)
        rows.update({(scan, name): row for row, name in enumerate(names, len(rows))})
        row_of = np.array([rows.get((scan, name), -1) for name in graph.viewpoints])
        moves = graph.moves
        slot = np.arange(len(moves.source)) - np.searchsorted(moves.source, moves.source)
        seen = row_of[moves.source] >= 0
        at = row_of[moves.source][seen], slot[seen]
        neighbour[at], view[at] = row_of[moves.target][seen], moves.view[seen]
        heading[at], elevation[at] = moves.heading[seen], moves.elevation[seen]
        steps = graph.positions[moves.target] - graph.positions[moves.source]
        metres[at] = np.linalg.norm(steps[seen], axis=1)
    shown = partial(shown_views, snapshot) if snapshot.shown else None
    return World(graphs, rows, features, neighbour, view, heading, elevation, metres, shown)
