"""The steps of a recipe. Each does only what is not up to date."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayword.features.episodes import Episode, read_episodes
from wayword.features.errors import WaywordError, listing
from wayword.features.files import publish_json
from wayword.features.records import id_as_given
from wayword.features.store.partitions import Partition, Store
from wayword.features.store.snapshots import Snapshot, current_snapshot, open_snapshot
from wayword.features.store.tables import load_episodes, load_graph
from wayword.training.settings import PolicySettings, SpeakerSettings
from wayword.workflows.extras import require, require_detectron2
from wayword.workflows.recipe import Recipe, load_recipe

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport


def build(
    recipe: Recipe, data: Path, work: Path, dry_run: bool = False, beam_options: Sequence[str] = ()
) -> "BuildReport":
    require("pipelines", *(["vision"] if recipe.reads_images else []))
    if recipe.detections and recipe.detections.detector:
        require_detectron2()
    from wayword.pipelines.build import build as build_store

    return build_store(recipe, data, Store(work / "store"), dry_run, beam_options)


def built_snapshot(recipe: Recipe, work: Path) -> Snapshot:
    return current_snapshot(Store(work / "store"), recipe.store_key)


def fit(recipe: Recipe, model: str, snapshot: Snapshot, work: Path) -> Path:
    """Return the best checkpoint of one of the recipe's models, training it if need be."""
    if model not in recipe.models:
        raise WaywordError(
            f"The recipe has no [{model}]. Its models are: {listing(recipe.models) or 'none'}."
        )
    require("training")
    from wayword.training.policy.fitting import fit_policy
    from wayword.training.speaker.fitting import fit_speaker

    settings = recipe.models[model]
    if isinstance(settings, SpeakerSettings):
        return fit_speaker(snapshot, settings, work / "runs")
    assert isinstance(settings, PolicySettings)
    augmented = [snapshot.partition("episodes", split) for split in settings.augmented]
    if settings.augmented_iterations and recipe.augmentation:
        augmented += labelled_routes(recipe, snapshot, work)
    return fit_policy(model, snapshot, settings, augmented, work / "runs")


def labelled_routes(recipe: Recipe, snapshot: Snapshot, work: Path) -> list[Partition]:
    """Return the routes of [augmentation], training the speaker first if need be."""
    from wayword.training import augmentation

    assert recipe.speaker and recipe.augmentation
    speaker = fit(recipe, "speaker", snapshot, work)
    return augmentation.label_routes(
        snapshot, recipe.augmentation, speaker, recipe.speaker.train_split, recipe.speaker.device
    )


def r2r_items(snapshot: Snapshot, partitions: Sequence[Partition]) -> Iterator[dict[str, Any]]:
    """Yield stored episodes in R2R's layout."""
    graph_of = cache(lambda scan: load_graph(snapshot.open("graphs", scan), scan))
    for partition in partitions:
        for episode in load_episodes(snapshot.store.open(partition)):
            graph, name = graph_of(episode.scan), episode.path_id
            metres = graph.length(graph.walk(episode.path, f"Path {name}"))
            yield vars(episode) | {"path_id": id_as_given(name), "distance": metres}


def snapshot_for(
    checkpoint: Path, work: Path | None, recipe: str | None, sets: Sequence[str]
) -> Snapshot:
    """Open a recipe's current snapshot, or else the one that a checkpoint was trained on."""
    from wayword.training.checkpoint import load_checkpoint

    card, _ = load_checkpoint(checkpoint)
    around = (
        folder for folder in checkpoint.absolute().parents if (folder / "store/store.json").exists()
    )
    work = work or next(around, Path("work"))
    if recipe:
        return built_snapshot(load_recipe(recipe, sets), work)
    if sets:
        raise WaywordError("--set changes a recipe. Name one with --recipe.")
    return open_snapshot(Store(work / "store"), card.snapshot)


def describe(
    checkpoint: Path, snapshot: Snapshot, episodes: Sequence[Episode], device: str
) -> list[str]:
    """Return a speaker's instruction for each route."""
    require("training")
    from wayword.training.speaker.generation import TrainedSpeaker

    return TrainedSpeaker(checkpoint, snapshot, {e.scan for e in episodes}, device).describe(
        episodes
    )


def generate(checkpoint: Path, snapshot: Snapshot, split: str, out: Path, device: str) -> int:
    """Write an instruction for each path of a split, and return how many there are."""
    episodes = load_episodes(snapshot.open("episodes", split))
    texts = describe(checkpoint, snapshot, episodes, device)
    publish_json(
        out, [{"path_id": e.path_id, "text": t} for e, t in zip(episodes, texts, strict=True)]
    )
    return len(texts)


def label_routes(checkpoint: Path, snapshot: Snapshot, routes: Path, out: Path, device: str) -> int:
    """Write a file's routes again, each with the speaker's instruction, and return how many."""
    episodes = read_episodes(routes)
    texts = describe(checkpoint, snapshot, episodes, device)
    publish_json(
        out, [asdict(e) | {"instructions": [t]} for e, t in zip(episodes, texts, strict=True)]
    )
    return len(texts)
