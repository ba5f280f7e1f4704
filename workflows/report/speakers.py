"""A speaker's side of its items: the objects and facts that it read, and its alignment."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.store.detections import labels_by_view
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError
from wayword.features.text import tokenize
from wayword.scoring.result import Result
from wayword.training.speaker.settings import KnowledgeSettings
from wayword.workflows.extras import require
from wayword.workflows.report.chunks import Chunker
from wayword.workflows.report.origins import Origin, stored_episodes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Explained:
    about: dict[str, Any]
    """What holds for all items, such as each label's facts."""
    items: list[dict[str, Any]]


def _facts(snapshot: Snapshot, most: int) -> dict[str, list[tuple[str, str]]]:
    facts: dict[str, list[tuple[str, str]]] = {}
    for fact in read_table(snapshot.open("facts", "all"), "facts").sort_by("rank").to_pylist():
        if fact["rank"] < most:
            facts.setdefault(fact["label"], []).append((fact["relation"], fact["entity"]))
    return facts


def _objects(
    snapshot: Snapshot,
    settings: KnowledgeSettings,
    episodes: Sequence[Episode],
    views: Sequence[Sequence[int]],
) -> list[list[list[tuple[str, float]]]]:
    """Return labels and scores for each route and step, with those that have no fact."""
    detected = cache(partial(labels_by_view, snapshot, min_score=settings.min_score))

    def seen(scan: str, place: tuple[str, int]) -> list[tuple[str, float]]:
        best = islice(detected(scan).get(place, {}).items(), settings.max_entities)
        return [(label, round(score, 2)) for label, score in best]

    return [
        [seen(episode.scan, place) for place in zip(episode.path, faced, strict=True)]
        for episode, faced in zip(episodes, views, strict=True)
    ]


def _explain(result: Result, origin: Origin, work: Path, chunker: Chunker) -> Explained:
    require("training")
    from wayword.training.engine.record import read_model_record
    from wayword.training.speaker.explain import explain
    from wayword.training.speaker.inference import LoadedSpeaker
    from wayword.workflows.model_source import current_build

    checkpoint = origin.folder / "best.pt"
    snapshot = origin.snapshot or current_build(read_model_record(checkpoint), work)
    episodes = stored_episodes(snapshot, result)
    if episodes is None:
        raise WaywordError(
            f"The store's {result.split} does not hold the routes that were scored. Run "
            "`wayword run` again."
        )
    log.info("Aligning the instructions of %s on %s.", origin.name, result.split)
    speaker = LoadedSpeaker(checkpoint, "cpu").describer(snapshot, {e.scan for e in episodes})
    settings, texts = speaker.settings, result.items["text"].to_pylist()
    spans, unparsed = chunker.spans(snapshot, texts)
    explanations = list(explain(speaker, episodes, texts, spans))
    items: list[dict[str, Any]] = [
        {
            "chunks": [" ".join(tokens[first:end]) for first, end in cuts],
            "aligned": found.aligned,
            "attention": found.attention.round(2).tolist(),
            "views": found.views,
        }
        for tokens, cuts, found in zip(map(tokenize, texts), spans, explanations, strict=True)
    ]
    about = {
        "unparsed": unparsed,
        "aligns": settings.aligns,
        "exact": origin.snapshot is not None,
    }
    if speaker.entities is None or not isinstance(settings, KnowledgeSettings):
        return Explained(about | {"facts": None}, items)
    objects = _objects(snapshot, settings, episodes, [found.views for found in explanations])
    seen = {label for route in objects for step in route for label, _ in step}
    facts = [pair for pair in _facts(snapshot, settings.facts).items() if pair[0] in seen]
    items = [item | {"objects": steps} for item, steps in zip(items, objects, strict=True)]
    return Explained(about | {"facts": facts, "min_score": settings.min_score}, items)


def explain_items(
    result: Result, origin: Origin | None, work: Path | None, chunker: Chunker
) -> Explained | str:
    """Return what the speaker behind a scoring read and aligned, or why that cannot be shown."""
    lead = "Objects, facts and alignment cannot be shown."
    if result.perturbation:
        return f"{lead} The speaker's inputs were perturbed, and the store holds the plain ones."
    if work is None:
        return f"{lead} They need the speaker's checkpoint: report its work folder with --work."
    if origin is None:
        return f"{lead} No checkpoint in the work folder is recorded as having written these."
    try:
        return _explain(result, origin, work, chunker)
    except WaywordError as error:
        # The scores are still worth reading when a checkpoint is gone or torch is not installed.
        log.warning("%s: %s %s", origin.name, lead, error)
        return f"{lead} {error}"
