"""The models that a page serves: those that are named, or else a work folder's newest."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wayword.features.store.reader import StoreReader
from wayword.features.support.errors import WaywordError
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.builds import chosen_build
from wayword.workflows.model_source import ModelSource
from wayword.workflows.serve.playground import Playground, Served

log = logging.getLogger(__name__)

MAX_FOUND = 12
"""How many of a work folder's models are loaded, unless they are named."""


def _newest_in(work: Path) -> list[Path]:
    found = sorted(work.glob("runs/*/newest.pt"), key=lambda file: file.stat().st_mtime)
    if len(found) > MAX_FOUND:
        log.info("These are the latest %d models of %d. Name any other.", MAX_FOUND, len(found))
    return found[-MAX_FOUND:]


def open_playground(
    named: Sequence[Path],
    data: Path | None,
    work: Path | None,
    recipe: str | None,
    sets: Sequence[str],
    scans: Sequence[str],
    device: str,
) -> Playground:
    """Load each model with its own store. The maps are those of the first one's."""
    if data and not named:
        raise WaywordError("Name the models that are to read --data, such as packed folders.")
    if scans and not data:
        raise WaywordError("--scan chooses what --data builds. A work folder's scans are built.")
    models: dict[str, Served] = {}
    for path in named or _newest_in(work or Path("work")):
        try:
            source = ModelSource([path], ModelSettings, data, work, recipe, sets, device)
            store = StoreReader(source.snapshot(lambda: scans or None))
        except WaywordError as error:
            if named:
                raise
            log.warning("%s is left out. %s", path, error)
            continue
        name = source.model.settings.name
        models[str(path) if name in models else name] = Served(source.model, store)
    stores = [served.store for served in models.values()]
    if not stores:
        stores = [StoreReader(chosen_build(work or Path("work"), recipe, sets))]
    return Playground(stores[0], models)
