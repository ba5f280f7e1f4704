"""The verdicts on a file's instructions, in the file's order."""

from collections.abc import Callable, Iterable, Iterator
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
from wayword.scoring.verdicts import Checking, Span, Verdict
from wayword.workflows.model_source import CheckerSource


class Checked(NamedTuple):
    field: str | None
    """Where each item has its text or texts. None where they are an object's values."""
    benchmark: str
    """Whose kind of instructions they are, by the layout of their routes' file."""
    verdicts: Iterator[tuple[str, Verdict]]
    """Each instruction's, after its id."""
    reading: Callable[[], str]
    """Says how the file was read, once every verdict has been taken."""


def _refuse_other_languages(file: Path, texts: Iterable[str]) -> None:
    if not is_english(said := [text for text in texts if text.strip()]):
        raise WaywordError(
            f"A checker reads English, and the texts of {file} are not English, such as "
            f"{excerpt(said[0])}. Translate them, or keep the English ones."
        )


def _refuse_unreadable(file: Path, entries: list[Entry]) -> None:
    for entry in entries:
        if not entry.episode.path:
            raise WaywordError(f"{file} has no routes. Name their file with --dataset.")
        if entry.language != "en":
            raise WaywordError(
                f"{file}: {entry.instruction_id or entry.episode.path_id} is in the language "
                f"{entry.language}, and a checker reads English. Keep the English instructions."
            )
    _refuse_other_languages(file, (text for e in entries for text in e.episode.instructions))


def _own_verdicts(texts: RoutedTexts, checker: Checking) -> Iterator[tuple[str, Verdict]]:
    for group in texts.groups():
        _refuse_unreadable(texts.file, group)
        episodes = [entry.episode for entry in group]
        judged = checker(episodes, [episode.instructions for episode in episodes])
        for entry, verdicts in zip(group, judged, strict=True):
            for number, verdict in enumerate(verdicts):
                yield entry.instruction_id or f"{entry.episode.path_id}_{number}", verdict


def _check_predictions(
    file: Path, dataset: Path, options: ReadOptions, source: CheckerSource
) -> Checked:
    """Read a system's file as `wayword score` does. Its data set must be in memory, as there."""
    checker = source.for_dataset(dataset)
    with Scorer(dataset, metrics="faithfulness", checker=checker) as scorer:
        result = scorer(file, partial=True, options=options)
    if reason := result.skipped.get("faithfulness"):
        raise WaywordError(f"{file} cannot be checked. {reason}")
    rows = result.items.select(["item", "text", "spans", "stops_short"]).to_pylist()
    _refuse_other_languages(file, (row["text"] for row in rows))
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


def check_file(
    file: Path, dataset: Path | None, options: ReadOptions, source: CheckerSource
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
    checker = source.for_scans(lambda: {entry.episode.scan for entry in texts})
    verdicts = _own_verdicts(texts, checker)
    return Checked(texts.field, texts.layout.instructions_of, verdicts, lambda: texts.reading)
