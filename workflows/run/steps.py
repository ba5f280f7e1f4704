"""The steps of a recipe. Each does only what is not up to date."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayword.features.store.partitions import Partition, Store
from wayword.features.store.snapshots import Snapshot, current_snapshot, open_snapshot
from wayword.features.store.tables import load_episodes, load_graph
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given
from wayword.training.augmentation import Labelling
from wayword.training.engine import distributed
from wayword.training.engine.archives import trained_on
from wayword.training.engine.settings import ModelSettings
from wayword.training.policy.fitting import policy_run
from wayword.training.policy.settings import BasePolicySettings
from wayword.training.speaker.fitting import speaker_run
from wayword.training.speaker.settings import SpeakerSettings
from wayword.workflows.extras import require, require_detectron2
from wayword.workflows.recipe import Recipe
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run.journal import Journal, Waiting

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport


def build(
    recipe: Recipe, data: Path, work: Path, dry_run: bool = False, beam_options: Sequence[str] = ()
) -> "BuildReport":
    pretrained = recipe.reads_images or (recipe.views and recipe.views.encoder)
    require("pipelines", *(["vision"] if pretrained else []))
    if recipe.detections and recipe.detections.detector:
        require_detectron2()
    from wayword.pipelines.build import build as build_store

    return build_store(recipe, data, Store(work / "store"), dry_run, beam_options)


def built_snapshot(recipe: Recipe, work: Path) -> Snapshot:
    return current_snapshot(Store(work / "store"), recipe.store_key)


def fit(
    recipe: Recipe, settings: ModelSettings, snapshot: Snapshot, work: Path, journal: Journal
) -> Path:
    """Return the best checkpoint of one of the recipe's models, training it if need be."""
    name = settings.name
    require(*settings.extras)
    if settings.pretrained_files(download=False) is None and journal.dry_run:
        journal.do("fit", name, "its pretrained weights are not downloaded yet", lambda: None)
    if isinstance(settings, SpeakerSettings):
        if settings.reward:
            plain = settings.model_copy(update={"reward": None})
            settings = settings.rewarded(str(fit(recipe, plain, snapshot, work, journal)))
            name += " reward"
        run = speaker_run(snapshot, settings, work / "runs")
    else:
        assert isinstance(settings, BasePolicySettings)
        augmented = [snapshot.partition("episodes", split) for split in settings.augmented]
        if settings.augmented_iterations and recipe.augmentation:
            augmented += labelled_routes(recipe, snapshot, work, journal)
        run = policy_run(snapshot, settings, augmented, work / "runs")
    journal.do("fit", name, distributed.as_leader_sees(run.why_stale()), run.finish)
    return run.best


def trained_follower(recipe: Recipe, snapshot: Snapshot) -> Path | None:
    """Return the checkpoint of the policy that chooses among instructions, if it is trained."""
    with suppress(Waiting):
        work = snapshot.store.root.parent
        return fit(recipe, recipe.follower, snapshot, work, Journal(dry_run=True))
    return None


def labelled_routes(
    recipe: Recipe, snapshot: Snapshot, work: Path, journal: Journal
) -> list[Partition]:
    """Return the routes of [augmentation], training the speaker first if need be."""
    assert recipe.speaker and recipe.augmentation
    # The reward narrows a speaker's language, and a policy learns best from varied text.
    speaker = fit(
        recipe, recipe.speaker.model_copy(update={"reward": None}), snapshot, work, journal
    )
    judging = {*recipe.evaluate.splits, *(model.select_split for model in recipe.models.values())}
    labelling = Labelling(
        snapshot, recipe.augmentation, speaker, recipe.speaker.train_split, judging
    )
    why = None if labelling.shards() else "not labelled by this speaker yet"
    if distributed.rank() == 0:
        journal.do("label", "routes", why, partial(labelling.finish, recipe.speaker.device))
    distributed.barrier()
    return labelling.shards()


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
    trained = trained_on(checkpoint)
    around = (
        folder for folder in checkpoint.absolute().parents if (folder / "store/store.json").exists()
    )
    work = work or next(around, Path("work"))
    if recipe:
        return built_snapshot(load_recipe(recipe, sets), work)
    if sets:
        raise WaywordError("--set changes a recipe. Name one with --recipe.")
    return open_snapshot(Store(work / "store"), trained)
