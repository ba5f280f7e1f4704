"""The whole of `wayword gpu`: each packaged model's checks, and then its timings."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.gpu import checks
from wayword.workflows.gpu.scans import generated_store
from wayword.workflows.gpu.timing import pace
from wayword.workflows.recipe_files import load_recipe

log = logging.getLogger(__name__)

_RECIPES = {"r2r": 2048, "r2r-policies": 2048, "r2r-captions-best": 320}
"""The recipes whose models are tried, with the width of their views."""


def packaged_models(names: Sequence[str], device: str) -> list[tuple[ModelSettings, int]]:
    """Return the models of these names, or all, each with the width of its views."""
    found = {
        model.name: (model.model_copy(update={"device": device}), width)
        for recipe, width in _RECIPES.items()
        for model in load_recipe(recipe).models.values()
        if model.name == model.kind  # and not a second model of a kind
    }
    if unknown := [name for name in names if name not in found]:
        raise WaywordError(f"There is no model {listing(unknown)}. Choose among {listing(found)}.")
    return [found[name] for name in names or found]


def _failure(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


def run_checks(models: Sequence[ModelSettings], scratch: Path) -> Iterator[dict[str, Any]]:
    """Yield each check's outcome. One that fails does not stop the others."""
    snapshot = generated_store(scratch / "small", width=32, scan_count=2)
    for model in models:
        on_cuda = checks.ON_CUDA if model.device != "cpu" else ()
        for check in (*checks.ON_ANY_DEVICE, *on_cuda):
            failure = None
            try:
                check(snapshot, model)
            except Exception as error:
                log.exception("%s: %s failed.", model.name, check.__name__)
                failure = _failure(error)
            name = check.__name__.replace("_", " ")
            yield {"model": model.name, "check": name, "failure": failure}


def _timing(
    snapshot: Snapshot, model: ModelSettings, cuda_graphs: bool, seconds: float
) -> dict[str, Any]:
    # The alignment losses start late in a run, and most of its iterations have them.
    trainer = checks.make_trainer(snapshot, model, cuda_graphs=cuda_graphs, alignment_start=0)
    found = pace(trainer, seconds)
    return {
        "milliseconds": 1000 * found.seconds,
        "busy": found.busy,
        "gigabytes": found.gigabytes,
        "run_minutes": model.iterations * found.seconds / 60,
    }


def run_timings(
    models: Sequence[tuple[ModelSettings, int]], scratch: Path, scan_count: int, seconds: float
) -> Iterator[dict[str, Any]]:
    """Yield each model's pace without graphs, and on a GPU with them."""
    store_of = cache(partial(generated_store, scratch / "large", scan_count=scan_count))
    for model, width in models:
        for cuda_graphs in (False, True) if model.device != "cpu" else (False,):
            row = {"model": model.name, "graphs": cuda_graphs, "iterations": model.iterations}
            torch.cuda.empty_cache()
            try:
                yield row | _timing(store_of(width), model, cuda_graphs, seconds)
            except Exception as error:
                log.exception("%s could not be timed.", model.name)
                yield row | {"failure": _failure(error)}
