"""Views and moves in words, for language models."""

import math

from wayword.features.geometry import VIEWS
from wayword.features.store.detections import labels_by_view
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_graph, read_table

SIDES = {"Ahead": 0, "To the right": 3, "Behind": 6, "To the left": 9}
"""How many columns of views each lies from an agent's heading."""
_STAIRS = 0.4
"""Metres of rise or fall past which a move is said to go up or down."""


def view_texts(snapshot: Snapshot, scan: str) -> dict[str, list[str]]:
    """Say what each viewpoint's 36 views show: by their captions, or else by their objects."""
    texts: dict[str, list[str]] = {}
    if "captions" in snapshot.tables or "detections" not in snapshot.tables:
        table = read_table(snapshot.open("captions", scan), "captions", ["viewpoint", "caption"])
        for viewpoint, caption in zip(*table.to_pydict().values(), strict=True):
            texts.setdefault(viewpoint, []).append(" ".join(caption.split()))
        return texts
    labels = labels_by_view(snapshot, scan, 0.5)
    for viewpoint in load_graph(snapshot.open("graphs", scan), scan).index:
        objects = (labels.get((viewpoint, view), ()) for view in range(VIEWS))
        texts[viewpoint] = [", ".join(names) or "no known object" for names in objects]
    return texts


def move_text(turn: float, elevation: float, metres: float) -> str:
    """Word a move, such as "Turn left 120 degrees and walk 1.4 m". Angles are radians."""
    degrees, rise = round(math.degrees(turn)), metres * math.sin(elevation)
    text = f"Walk ahead {metres:.1f} m"
    if abs(degrees) > 15:
        side = "right" if degrees > 0 else "left"
        text = f"Turn {side} {abs(degrees)} degrees and walk {metres:.1f} m"
    if abs(rise) > _STAIRS:
        text += " up" if rise > 0 else " down"
    return text
