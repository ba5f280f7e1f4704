"""The steps of a recipe. Each does only what is not up to date."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wayword.features.episodes import Episode, read_episodes
from wayword.features.errors import WaywordError, listing
from wayword.features.files import publish_json
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, current_snapshot, open_snapshot
from wayword.features.store.tables import load_episodes
from wayword.workflows.extras import require, require_detectron2
from wayword.workflows.recipe import Recipe, load_recipe

if TYPE_CHECKING:
    from wayword.pipelines.build import BuildReport
    from wayword.scoring import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    run: str
    checkpoint: Path
    predictions: Path
    result: "Result"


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
    from wayword.training.speaker.fitting import fit_speaker

    assert recipe.speaker is not None
    return fit_speaker(snapshot, recipe.speaker, work / "runs")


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


def _references(recipe: Recipe, snapshot: Snapshot, split: str, data: Path, work: Path) -> Path:
    """Return a split's dataset file. UrbanWalk's routes are sampled, so theirs is written here."""
    if not recipe.urbanwalk:
        return data / recipe.episodes[split]
    path = (
        work
        / "references"
        / snapshot.partition("episodes", split).digest[:12]
        / f"UrbanWalk_{split}.json"
    )
    if not path.exists():
        publish_json(path, [asdict(e) for e in load_episodes(snapshot.open("episodes", split))])
    return path


def run_models(recipe: Recipe, snapshot: Snapshot, data: Path, work: Path) -> list[Scored]:
    """Fit the recipe's models, predict its splits and score them."""
    from wayword.scoring import Scorer, publish
    from wayword.scoring.directions import load_lexicon

    if recipe.speaker is None:
        return []
    wanted = recipe.evaluate
    lexicon = data / wanted.lexicon if (data / wanted.lexicon).is_file() else wanted.lexicon
    # Made first, so that a wrong setting is refused before hours of training.
    load_lexicon(lexicon, wanted.protocol)
    scorers = {
        split: Scorer(
            _references(recipe, snapshot, split, data, work),
            graphs=None if recipe.urbanwalk or recipe.building else data / recipe.graphs.folder,
            metrics=wanted.metrics,
            protocol=wanted.protocol,
            lexicon=lexicon,
            split=split,
        )
        for split in wanted.splits
    }
    checkpoint = fit(recipe, "speaker", snapshot, work)
    scored = []
    for split, scorer in scorers.items():
        predictions = checkpoint.parent / "predictions" / snapshot.id[:12] / f"{split}.json"
        if not predictions.exists():
            log.info("Generating %s.", split)
            generate(checkpoint, snapshot, split, predictions, recipe.speaker.device)
        with scorer:
            result = scorer(predictions)
        publish(result, recipe.speaker.name, work / "scores")
        scored.append(Scored(recipe.speaker.name, checkpoint, predictions, result))
    return scored
