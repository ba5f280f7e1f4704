"""The command that sets metrics against people's ratings, and writes the sheet for those."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    SCORES,
    Json,
    Location,
    Metrics,
    Replace,
    Scores,
    TableFormat,
    place_argument,
    place_option,
)
from wayword.workflows.outputs import writing
from wayword.workflows.tabular import Format, render, to_json

if TYPE_CHECKING:
    from wayword.scoring import Result
    from wayword.scoring.ratings.correlation import Correlation


log = logging.getLogger(__name__)


def _results(scores: Path, run: str, split: str | None, dataset: str | None) -> dict[str, "Result"]:
    """Return the result of each run that a name stands for, all of one split and signature."""
    from wayword.scoring.signatures import agree
    from wayword.scoring.storage.names import named
    from wayword.scoring.storage.receipts import read_standing

    scorings = named(run, read_standing(scores))
    chosen = [s for s in scorings if dataset in (None, s.dataset) and split in (None, s.split)]
    if len({(s.dataset, s.split) for s in chosen}) != 1 or (
        {s.run for s in chosen} != {s.run for s in scorings}
    ):
        places = listing(f"{s.run} on {s.dataset} {s.split}" for s in scorings)
        raise WaywordError(f"There are {places}. Choose one split with --split or --dataset.")
    if unlike := [s.run for s in chosen if not agree(s.signature, chosen[0].signature)]:
        raise WaywordError(
            f"{chosen[0].run} and {listing(unlike)} have different signatures. Score them alike."
        )
    return {scoring.run: scoring.load() for scoring in chosen}


def _flat(found: "Correlation") -> dict[str, object]:
    row: dict[str, object] = {"items": found.items}
    for author, value in found.values.items():
        low, high = found.intervals[author]
        row |= {author: value, f"{author}_low": low, f"{author}_high": high}
    return row


def _table(found: Mapping[str, "Correlation"], style: Format) -> str:
    if style is Format.csv:
        records = [
            {"metric": name, **_flat(c), "beats": " ".join(c.beats)} for name, c in found.items()
        ]
        return render(list(records[0]), [list(record.values()) for record in records], style)
    rows = []
    for name, correlation in found.items():
        cells = [
            "{:.3f} ({:.2f} to {:.2f})".format(value, *correlation.intervals[author])
            for author, value in correlation.values.items()
        ]
        rows.append([name, correlation.items, *cells, ", ".join(correlation.beats)])
    return render(["metric", "items", "Pearson", "Spearman", "Kendall", "beats"], rows, style)


def correlate(
    run: Annotated[str, Argument(help="A scored run, or several joined by commas.")],
    ratings: Annotated[
        Location | None, place_argument(help="A table or JSON of ids and ratings.")
    ] = None,
    scores: Scores = SCORES,
    split: Annotated[str | None, Option(help="Needed if the runs have several.")] = None,
    dataset: Annotated[str | None, Option(help="Its name, such as R2R; likewise.")] = None,
    metrics: Metrics = None,
    id_column: Annotated[str | None, Option(help="The ids' field, if its name is unusual.")] = None,
    field: Annotated[
        str | None, Option(help="The ratings' field, or several raters' joined by commas.")
    ] = None,
    sheet: Annotated[
        Location | None, place_option(help="Write this blind CSV for people to fill in.")
    ] = None,
    count: Annotated[int, Option(min=1, help="The paths on the sheet.")] = 150,
    min_directions: Annotated[
        int, Option(min=0, help="The fewest direction phrases of an instruction on the sheet.")
    ] = 0,
    seed: Annotated[int, Option(min=0)] = 0,
    style: TableFormat = Format.text,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Correlate each metric with people's ratings, or with --sheet write a sheet for them."""
    import numpy as np

    from wayword.features.support.files import publishing
    from wayword.scoring.metrics.interface import families, metric_names
    from wayword.scoring.ratings import correlation
    from wayword.scoring.ratings.reading import read_ratings
    from wayword.scoring.ratings.sheet import blind_sheet

    if (ratings is None) == (sheet is None):
        raise WaywordError("Give either a file of ratings, or --sheet to write one to fill in.")
    results = _results(scores, run, split, dataset)
    if sheet is not None:
        columns, rows = blind_sheet(results, count, min_directions, seed)
        with writing(sheet, "correlate", [], replace), publishing(sheet) as temporary:
            # The mark tells a spreadsheet that this is UTF-8.
            temporary.write_text(render(columns, rows, Format.csv) + "\n", encoding="utf-8-sig")
        print(to_json({"sheet": sheet, "items": len(rows)}) if as_json else sheet)
        return

    assert ratings is not None
    first, *others = results.values()
    shared = [name for name in first.counts if all(name in other.counts for other in others)]
    names = metric_names(metrics) if metrics else shared
    if lacking := [name for name in names if name not in shared]:
        raise WaywordError(f"{run} has no {listing(lacking)}. Score each run with it.")
    wanted = ["item", "path_id", "scan", "text", *names]
    items = [
        item for result in results.values() for item in result.items.select(wanted).to_pylist()
    ]
    rated = read_ratings(ratings, items, id_column, field)
    found = correlation.correlate(
        {name: np.array([item[name] for item in rated.items], float) for name in names},
        np.array(rated.ratings),
        [item["path_id"] for item in rated.items],
        lower_is_better={name for family in families().values() for name in family.lower_is_better},
        seed=seed,
    )
    if not found:
        raise WaywordError(f"Too few of the rated items have a value of {listing(names)}.")

    notes = [
        f"{len(rated.items):,} items are rated, by {rated.field}.",
        f"The 95% intervals are from {correlation.SAMPLES:,} resamples of their paths.",
        "A metric beats those whose Pearson's r is worse at p < 0.05, each pair on its own.",
    ]
    if rated.blank:
        notes.append(f"{rated.blank:,} rows have no rating.")
    if sparse := [name for name in names if name not in found]:
        notes.append(f"Too few items have a value of {listing(sparse)}.")
    if as_json or style is Format.json:
        print(to_json({n: _flat(c) | {"beats": c.beats, "p": c.p} for n, c in found.items()}))
    else:
        print(_table(found, style))
    log.info(" ".join(notes))
