"""The steps of a recipe that commands also take on their own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayword.features.store.partitions import Partition, Store
from wayword.features.store.snapshots import (
    Snapshot,
    current_snapshot,
)
from wayword.features.store.tables import load_episodes, load_graph
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import id_as_given
from wayword.pipelines.provenance import changed_sources
from wayword.training.data.leaks import Leaks
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.extras import require, require_detectron2
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.job import Job
from wayword.workflows.run.journal import Journal, Waiting
from wayword.workflows.run.policies import Policies, record_benchmarks

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport


def build(
    recipe: Recipe, data: Path, work: Path, dry_run: bool = False, beam_options: Sequence[str] = ()
) -> "BuildReport":
    require("pipelines")
    if recipe.reads_images or (recipe.views and recipe.views.encoder):
        require("vision")
    if recipe.detections and recipe.detections.detector:
        require_detectron2()
    from wayword.pipelines.build import build as build_store

    report = build_store(recipe, data, Store(work / "store"), dry_run, beam_options)
    if report.snapshot and not dry_run:
        record_benchmarks(recipe, report.snapshot, data)
    return report


def built_snapshot(recipe: Recipe, work: Path) -> Snapshot:
    return current_snapshot(Store(work / "store"), recipe.store_key)


def refuse_stale_store(recipe: Recipe | None, snapshot: Snapshot, data: Path | None = None) -> None:
    """Refuse a snapshot whose sources are at hand and have changed since it was built."""
    if changed := changed_sources(snapshot, recipe, data):
        raise WaywordError(
            f"The store was built before {listing(changed)} changed. Run `wayword build` with the "
            "same recipe and --set options first."
        )


def refuse_leaks(job: Job) -> None:
    """Refuse a job in which a model would see what judges it."""
    recipe = job.recipe
    models = [(m, job.model_type_of(m).extra_splits(m)) for m in recipe.models.values()]
    used = {split for m, extra in models for split in (m.train_split, *m.select_splits, *extra)}
    leaks = Leaks(job.snapshot, recipe.holdout, recipe.evaluate.splits, used)
    for model, extra in models:
        leaks.refuse(model, extra)


def trained(job: Job, settings: ModelSettings) -> Path | None:
    """Return a model's checkpoint if it is up to date, and train nothing."""
    with suppress(Waiting):
        dry = Job(job.recipe, job.snapshot, job.work, Journal(dry_run=True), job.data)
        return dry.fit(settings).checkpoint
    return None


def check_devices(job: Job, models: Iterable[ModelSettings]) -> None:
    """Refuse a model that has still to train, and asks for a device that cannot be had."""
    for model in models:
        if trained(job, model) is None:
            model.check_device()


def fit(job: Job, settings: ModelSettings) -> Path:
    """Return the best checkpoint of one of the recipe's models, training it if need be."""
    refuse_stale_store(job.recipe, job.snapshot, job.data)
    refuse_leaks(job)
    job.before_training = partial(check_devices, job, [settings])
    return job.fit(settings).checkpoint


def trained_models(
    recipe: Recipe, snapshot: Snapshot, sections: Mapping[str, str]
) -> dict[str, Path]:
    """Return, by role, the checkpoints of those of some sections' models that are up to date."""
    job = Job(recipe, snapshot, snapshot.store.root.parent, Journal())
    models = ((role, recipe.models.get(section)) for role, section in sections.items())
    found = {role: trained(job, model) for role, model in models if model}
    return {role: checkpoint for role, checkpoint in found.items() if checkpoint}


def back_translated_routes(
    recipe: Recipe, snapshot: Snapshot, work: Path, journal: Journal
) -> list[Partition]:
    """Return the routes of [augmentation], training the speaker first if need be."""
    refuse_stale_store(recipe, snapshot)
    refuse_leaks(job := Job(recipe, snapshot, work, journal))
    shards, _ = Policies(job).back_translate()
    return shards


def r2r_items(snapshot: Snapshot, partitions: Sequence[Partition]) -> Iterator[dict[str, Any]]:
    """Yield stored episodes in R2R's layout."""
    graph_of = cache(lambda scan: load_graph(snapshot.open("graphs", scan), scan))
    for partition in partitions:
        for episode in load_episodes(snapshot.store.open(partition)):
            graph, name = graph_of(episode.scan), episode.path_id
            metres = graph.length(graph.walk(episode.path, f"Path {name}"))
            yield vars(episode) | {"path_id": id_as_given(name), "distance": metres}
