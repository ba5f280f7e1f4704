"""An observation as text, for an agent that is a language model."""

import math
from typing import TYPE_CHECKING

import torch

from wayword.features.geometry import COLUMNS, VIEWS

if TYPE_CHECKING:
    from wayword.workflows.api.environment import AgentObservation
    from wayword.workflows.api.store import FeatureStore

_SIDES = {"Ahead": 0, "To the right": 3, "Behind": 6, "To the left": 9}
"""How many columns each lies from the agent's heading."""
_STAIRS = 0.4
"""Metres of rise or fall past which a move is said to go up or down."""


def _sights(store: "FeatureStore", scan: str, viewpoint: str) -> list[str]:
    """Say what each view shows: by its caption, or in a store without any by its objects."""
    if "captions" in store.tables or "detections" not in store.tables:
        return [" ".join(caption.split()) for caption in store.captions(scan, viewpoint)]
    labels: list[dict[str, None]] = [{} for _ in range(VIEWS)]
    for detection in store.detections(scan, viewpoint, 0.5):
        labels[detection.view][detection.label] = None
    return [", ".join(names) or "no known object" for names in labels]


def _move(turn: float, elevation: float, metres: float) -> str:
    degrees, rise = round(math.degrees(turn)), metres * math.sin(elevation)
    way = f"Turn {'right' if degrees > 0 else 'left'} {abs(degrees)} degrees and walk"
    level = f" {'up' if rise > 0 else 'down'}" * (abs(rise) > _STAIRS)
    return f"{way if abs(degrees) > 15 else 'Walk ahead'} {metres:.1f} m{level}"


def narrate(store: "FeatureStore", seen: "AgentObservation") -> list[str]:
    """Return each agent's instruction, surroundings and actions. It does not tell the goal."""
    moves = torch.stack([seen.candidate_turn, seen.candidate_elevation, seen.candidate_distance], 2)
    texts = []
    for i, column in enumerate((seen.view % COLUMNS).tolist()):
        sights = _sights(store, seen.scan[i], seen.viewpoint[i])
        lines = [f"Instruction: {' '.join(seen.instruction[i].split())}", f"Step: {seen.step}"]
        lines += (f"{s}: {sights[COLUMNS + (column + n) % COLUMNS]}" for s, n in _SIDES.items())
        lines += "Actions:", "0. Stop here."
        for action in range(1, int(seen.valid[i].sum())):
            towards = sights[int(seen.candidate_view[i, action])]
            lines.append(f"{action}. {_move(*moves[i, action].tolist())}, towards: {towards}")
        texts.append("\n".join(lines))
    return texts
