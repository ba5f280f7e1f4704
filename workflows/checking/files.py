"""The verdicts on a file's instructions, in the file's order."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from wayword.features.datasets import hear
from wayword.features.datasets.interface import Entry
from wayword.features.datasets.reading import layout_of, read_entries, read_records
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import stream_records
from wayword.features.text import tokenize
from wayword.scoring import ReadOptions, Scorer
from wayword.scoring.verdicts import Checking, Span, Verdict
from wayword.workflows.model_source import CheckerSource

_ENTRIES = 1024
"""The items of a data set that are in memory at once."""


class Checked(NamedTuple):
    field: str | None
    """Where each item has its text or texts. None where they are an object's values."""
    verdicts: Iterator[tuple[str, Verdict]]
    """Each instruction's, after its id."""


def _entries(file: Path) -> Iterator[Entry]:
    first, records = read_records((record for _, record in stream_records(file)), file)
    try:
        layout = layout_of(first)
    except WaywordError as error:
        raise WaywordError(f"{error} Or name the file of its routes with --dataset.") from None
    for _, entry in read_entries(layout, records, file):
        name = entry.instruction_id or entry.episode.path_id
        if not entry.episode.path:
            raise WaywordError(f"{file} has no routes. Name their file with --dataset.")
        if entry.language != "en":
            raise WaywordError(
                f"{file}: {name} is in the language {entry.language}, and a checker reads English. "
                "Keep the English instructions."
            )
        yield entry


def _own_verdicts(file: Path, checker: Checking) -> Iterator[tuple[str, Verdict]]:
    entries = _entries(file)
    while group := list(islice(entries, _ENTRIES)):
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
    verdicts = (
        Verdict(tokenize(row["text"]), [Span(**span) for span in row["spans"]], row["stops_short"])
        for row in rows
    )
    return Checked(
        result.fields["prediction"], zip((r["item"] for r in rows), verdicts, strict=True)
    )


def check_file(
    file: Path, dataset: Path | None, options: ReadOptions, source: CheckerSource
) -> Checked:
    """Check a system's texts for the routes of ``dataset``, or else a data set's own texts."""
    if dataset is None and not (options.text_column or options.id_column):
        try:
            (_, first), _ = read_records((record for _, record in stream_records(file)), file)
        except WaywordError as error:
            if not file.exists():
                raise
            raise WaywordError(
                f"{error} A table of texts needs the file of its routes: add --dataset."
            ) from None
        if not first.keys() >= hear.MARKS:
            checker = source.for_scans(lambda: {entry.episode.scan for entry in _entries(file)})
            field = "instruction" if "instruction" in first else "instructions"
            return Checked(field, _own_verdicts(file, checker))
    return _check_predictions(file, dataset or file, options, source)
