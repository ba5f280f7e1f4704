"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wayword.features.files import publish_json_list
from wayword.features.store.snapshots import Snapshot
from wayword.scoring import Result, Scorer, publish
from wayword.scoring.directions import load_lexicon
from wayword.scoring.traces import attach_traces
from wayword.workflows import policy_steps, steps
from wayword.workflows.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    run: str
    checkpoint: Path
    """For two policies combined, the folder that holds their routes."""
    predictions: Path
    result: Result


def _references(recipe: Recipe, snapshot: Snapshot, split: str, data: Path, work: Path) -> Path:
    """Return a split's dataset file. UrbanWalk's routes are sampled, so theirs is written here."""
    if not recipe.urbanwalk:
        return data / recipe.episodes[split]
    partition = snapshot.partition("episodes", split)
    path = work / "references" / partition.digest[:12] / f"UrbanWalk_{split}.json"
    if not path.exists():
        publish_json_list(path, steps.r2r_items(snapshot, [partition]))
    return path


def _predictions(folder: Path, snapshot: Snapshot, name: str) -> Path:
    return folder / "predictions" / snapshot.id[:12] / f"{name}.json"


def _speaker(
    recipe: Recipe, snapshot: Snapshot, references: Mapping[str, Path], data: Path, work: Path
) -> Iterator[Scored]:
    assert recipe.speaker is not None
    wanted = recipe.evaluate
    lexicon = data / wanted.lexicon if (data / wanted.lexicon).is_file() else wanted.lexicon
    graphs = None if recipe.urbanwalk or recipe.building else data / recipe.graphs.folder
    # Made first, so that a wrong setting is refused before hours of training.
    load_lexicon(lexicon, wanted.protocol)
    scorers = {
        split: Scorer(
            file,
            graphs=graphs,
            metrics=wanted.metrics,
            protocol=wanted.protocol,
            lexicon=lexicon,
            split=split,
        )
        for split, file in references.items()
    }
    checkpoint = steps.fit(recipe, "speaker", snapshot, work)
    for split, scorer in scorers.items():
        predictions = _predictions(checkpoint.parent, snapshot, split)
        if not predictions.exists():
            log.info("Generating %s.", split)
            steps.generate(checkpoint, snapshot, split, predictions, recipe.speaker.device)
        with scorer:
            yield Scored(recipe.speaker.name, checkpoint, predictions, scorer(predictions))


def _policies(
    recipe: Recipe, snapshot: Snapshot, references: Mapping[str, Path], data: Path, work: Path
) -> Iterator[Scored]:
    scorers = {
        s: Scorer(file, graphs=data / recipe.graphs.folder, split=s)
        for s, file in references.items()
    }

    def score(
        run: str,
        checkpoints: Sequence[Path],
        folder: Path,
        device: str,
        beta: float = 0.5,
        backtrack: bool = False,
    ) -> Iterator[Scored]:
        for split, scorer in scorers.items():
            routes = _predictions(folder, snapshot, split + "-backtracking" * backtrack)
            trace = (
                routes.with_suffix(".trace.parquet")
                if recipe.evaluate.traces and not backtrack
                else None
            )
            if not routes.exists() or (trace and not trace.exists()):
                log.info("Navigating %s with %s.", split, run)
                policy_steps.navigate(
                    checkpoints, snapshot, split, routes, trace, beta, backtrack, device
                )
            result = attach_traces(scorer(routes), trace) if trace else scorer(routes)
            yield Scored(run, checkpoints[0] if len(checkpoints) == 1 else folder, routes, result)

    fitted = []
    for kind, settings in (
        ("discriminative", recipe.discriminative),
        ("generative", recipe.generative),
    ):
        if settings:
            fitted.append(steps.fit(recipe, kind, snapshot, work))
            yield from score(settings.name, fitted[-1:], fitted[-1].parent, settings.device)
    if (combined := recipe.combined) and (first := recipe.generative):
        folder = policy_steps.combined_folder(fitted, combined, work)
        beta = policy_steps.choose_beta(
            fitted,
            snapshot,
            combined,
            first.select_split,
            first.select_metric,
            folder,
            first.device,
        )
        yield from score(combined.name, fitted, folder, first.device, beta)
        if combined.backtracking:
            yield from score(
                f"{combined.name}-backtracking", fitted, folder, first.device, beta, backtrack=True
            )


def run_models(recipe: Recipe, snapshot: Snapshot, data: Path, work: Path) -> list[Scored]:
    """Do whatever is not up to date, and record each result as soon as it is known."""
    scored = []
    for wanted, evaluate in (
        (recipe.speaker, _speaker),
        (recipe.discriminative or recipe.generative, _policies),
    ):
        if wanted:
            references = {
                s: _references(recipe, snapshot, s, data, work) for s in recipe.evaluate.splits
            }
            for item in evaluate(recipe, snapshot, references, data, work):
                publish(item.result, item.run, work / "scores")
                scored.append(item)
    return scored
