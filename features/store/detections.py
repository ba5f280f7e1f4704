"""The objects that a model sees in each view."""

from functools import partial

import numpy as np

from wayword.features.store.perturbed import as_shown
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError


def labels_by_view(
    snapshot: Snapshot, scan: str, min_score: float
) -> dict[tuple[str, int], dict[str, float]]:
    """Map viewpoint and view to the labels that score above ``min_score``, with their scores.

    Labels come best first, each once. A view with none has no entry.
    """
    if snapshot.shown:
        return as_shown(snapshot, scan, partial(labels_by_view, min_score=min_score))
    partition = snapshot.partition("detections", scan)
    if min_score < (kept := partition.meta.get("min_score", 0)):
        raise WaywordError(
            f"min_score is {min_score}, and the store keeps detections only down to {kept}. Lower "
            "detections.min_score and run `wayword build`."
        )
    columns = ["viewpoint", "view", "label", "score"]
    table = read_table(snapshot.store.open(partition), "detections", columns)
    # Scores are float32, in which 0.7 would otherwise lie on either side of the threshold 0.7.
    table = table.filter(table["score"].to_numpy() > np.float32(min_score))
    found: dict[tuple[str, int], dict[str, float]] = {}
    for viewpoint, view, label, score in zip(*table.to_pydict().values(), strict=True):
        found.setdefault((viewpoint, view), {}).setdefault(label, score)
    return found
