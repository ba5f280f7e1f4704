"""What a trained model needs of a few scans, built from a data folder with no work folder."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.pipelines.standalone import build_scans, portable, portable_sections
from wayword.training.loaded import LoadedModel
from wayword.workflows.extras import require
from wayword.workflows.recipe_files import assign


def snapshot_from_data(
    model: LoadedModel[Any],
    data: Path,
    scans: Collection[str] | None,
    sets: Sequence[str] = (),
    detections: bool = True,
) -> Snapshot:
    """Build some scans as the model's own were built, but for ``key=value`` changes to that."""
    require("pipelines")
    if model.carried and model.carried.get("sources"):
        sections = portable(model.carried["sources"])
    elif model.home:
        sections = portable_sections(model.home)
    else:
        raise WaywordError(
            f"{model.path} does not say what sources it reads. Give a checkpoint in its work "
            "folder, or a model that `wayword pack` wrote."
        )
    for assignment in sets:
        assign(sections, assignment)
    return build_scans(sections, data, scans, detections)
