"""Finding the views that a checker reads, for the commands that take --checker."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.pipelines.standalone import build_scans, portable, portable_sections
from wayword.scoring.inputs.references import read_references
from wayword.scoring.verdicts import Checking
from wayword.training.loaded import LoadedModel
from wayword.workflows.extras import require
from wayword.workflows.outputs import sources_of
from wayword.workflows.recipe_files import assign
from wayword.workflows.run import steps


class CheckerSource:
    """A checker with a work folder's store, or with a folder of sources to build its scans from."""

    def __init__(
        self,
        path: Path,
        data: Path | None,
        work: Path | None,
        recipe: str | None,
        sets: Sequence[str] = (),
        device: str = "auto",
    ) -> None:
        require("training")
        from wayword.training.checker.inference import TrainedChecker

        if data and (work or recipe):
            raise WaywordError("Give either --data, or a store by --work and --recipe.")
        self._checker, self._data, self._sets = TrainedChecker(path, device), data, sets
        self._snapshot = None if data else steps.snapshot_for(path, work, recipe, sets)

    def inputs(self) -> list[Path]:
        """List the files that no output may replace."""
        return sources_of(self._snapshot.store.root) if self._snapshot else []

    def for_dataset(self, dataset: Path) -> Checking:
        return self.for_scans(lambda: {e.scan for e in read_references(dataset).episodes.values()})

    def for_scans(self, scans: Callable[[], Collection[str]]) -> Checking:
        """``scans`` is called only if they must be built, since it takes a pass over a file."""
        if self._snapshot:
            return self._checker.on(self._snapshot)
        assert self._data is not None
        built = snapshot_from_data(self._checker, self._data, scans(), self._sets, detections=False)
        return self._checker.on(built)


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
