"""The verdicts on a file's instructions, in the file's order."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from wayword.features.datasets import hear
from wayword.features.datasets.interface import Entry
from wayword.features.datasets.reading import layout_of, read_records
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.records import stream_records
from wayword.features.text import is_english, tokenize
from wayword.scoring import ReadOptions, Scorer
from wayword.scoring.routed_texts import RoutedTexts
from wayword.scoring.verdicts import Span, Verdict
from wayword.workflows.model_source import ModelSource

log = logging.getLogger(__name__)


class Checked(NamedTuple):
    field: str | None
    """Where each item has its text or texts. None where they are an object's values."""
    benchmark: str
    """Whose kind of instructions they are, by the layout of their routes' file."""
    verdicts: Iterator[tuple[str, Verdict]]
    """Each instruction's, after its id."""
    reading: Callable[[], str]
    """Says how the file was read, once every verdict has been taken."""


def _check_language(file: Path, texts: list[str], source: ModelSource | None) -> None:
    """Refuse texts that are not English. With a ``source``, also warn of words that it lacks."""
    if not is_english(said := [text for text in texts if text.strip()]):
        raise WaywordError(
            f"A checker reads English, and the texts of {file} are not English, such as "
            f"{excerpt(said[0])}. Translate them, or keep the English ones."
        )
    try:
        if source:
            source.model.check_language(said)
    except WaywordError as error:  # a speaker's nonsense has earned its faithfulness of 0
        log.warning("%s", error)


def _refuse_unreadable(file: Path, entry: Entry) -> None:
    if not entry.episode.path:
        raise WaywordError(f"{file} has no routes. Name their file with --dataset.")
    if entry.language != "en":
        raise WaywordError(
            f"{file}: {entry.instruction_id or entry.episode.path_id} is in the language "
            f"{entry.language}, and a checker reads English. Keep the English instructions."
        )


def _own_verdicts(texts: RoutedTexts, source: ModelSource) -> Iterator[tuple[str, Verdict]]:
    checker = source.for_scans(lambda: {entry.episode.scan for entry in texts})
    for count, group in enumerate(texts.groups()):
        for entry in group:
            _refuse_unreadable(texts.file, entry)
        episodes = [entry.episode for entry in group]
        said = [text for episode in episodes for text in episode.instructions]
        _check_language(texts.file, said, None if count else source)
        judged = checker(episodes, [episode.instructions for episode in episodes])
        for entry, verdicts in zip(group, judged, strict=True):
            for number, verdict in enumerate(verdicts):
                yield entry.instruction_id or f"{entry.episode.path_id}_{number}", verdict


def _check_predictions(
    file: Path, dataset: Path, options: ReadOptions, source: ModelSource
) -> Checked:
    """Read a system's file as `wayword score` does. Its dataset must be in memory, as there."""
    checker = source.for_dataset(dataset)
    with Scorer(dataset, metrics="faithfulness", checker=checker) as scorer:
        result = scorer(file, partial=True, options=options)
    if reason := result.skipped.get("faithfulness"):
        raise WaywordError(f"{file} cannot be checked. {reason}")
    rows = result.items.select(["item", "text", "spans", "stops_short"]).to_pylist()
    _check_language(file, [row["text"] for row in rows], source)
    verdicts = (
        Verdict(tokenize(row["text"]), [Span(**span) for span in row["spans"]], row["stops_short"])
        for row in rows
    )
    return Checked(
        result.fields["prediction"],
        scorer.references.layout.instructions_of,
        zip((row["item"] for row in rows), verdicts, strict=True),
        lambda: result.reading,
    )


def check_benchmark(file: Path, benchmark: str, source: ModelSource, filters: bool) -> None:
    """Warn of another benchmark's texts than the checker knows. If it ``filters``, refuse them."""
    own = source.model.record.benchmark
    if own is None or own.lower() == benchmark.lower():
        return
    doubt = (
        f"{file} has {benchmark}'s instructions, and the checker was trained on {own}'s. It will "
        "fail many that are right."
    )
    if filters:
        raise WaywordError(
            f"{doubt} Train one on {benchmark}. If the texts are of {own}'s kind, and only the "
            f"file's layout is {benchmark}'s, say so with --benchmark {own}."
        )
    log.warning("%s", doubt)


def check_file(
    file: Path, dataset: Path | None, options: ReadOptions, source: ModelSource
) -> Checked:
    """Check a file's texts for the routes of ``dataset``, or else for its own routes."""
    if dataset:
        return _check_predictions(file, dataset, options, source)
    try:
        first, _ = read_records((record for _, record in stream_records(file)), file)
        layout = layout_of(first)
    except WaywordError as error:
        if not file.exists():
            raise
        raise WaywordError(f"{error} Texts alone need their routes' file: add --dataset.") from None
    if isinstance(layout, hear.Hear):  # whose ids are the keys of an object
        return _check_predictions(file, file, options, source)
    texts = RoutedTexts(file, options)
    verdicts = _own_verdicts(texts, source)
    return Checked(texts.field, texts.layout.instructions_of, verdicts, lambda: texts.reading)
