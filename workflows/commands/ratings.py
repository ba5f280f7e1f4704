"""The command that gives a human evaluation's results from a file of ratings."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    SCORES,
    Json,
    Location,
    Metrics,
    Scores,
    TableFormat,
    place_argument,
)
from wayword.workflows.tabular import Format, caption, render, to_json

if TYPE_CHECKING:
    from wayword.scoring.ratings.correlation import Correlation
    from wayword.scoring.ratings.items import Item
    from wayword.scoring.ratings.reading import Rated
    from wayword.scoring.ratings.study import MeanRating
    from wayword.scoring.storage.tables import Scoring

log = logging.getLogger(__name__)

Runs = Mapping[str, Sequence["Item"]]


def scorings_of_one_split(
    every: Sequence["Scoring"], run: str, split: str | None, dataset: str | None
) -> list["Scoring"]:
    """Return the scoring of each run that a name stands for, all of one split and signature."""
    from wayword.scoring.signatures import agree
    from wayword.scoring.storage.names import named

    scorings = named(run, every)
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
    return chosen


def _replaced(scoring: "Scoring", every: Sequence["Scoring"], typed: str) -> list["Scoring"]:
    """Return the other results that a run's name has had, unless its tag was typed too."""
    if f"{scoring.name}@{scoring.tag}" in typed:
        return []
    namesakes = (s for s in every if (s.name, s.dataset, s.split) == scoring.slot)
    return [s for s in namesakes if s.predictions != scoring.predictions]


def _correlations(runs: Runs, rated: "Rated", names: Sequence[str]) -> dict[str, "Correlation"]:
    import numpy as np

    from wayword.scoring.metrics.interface import metric_registry
    from wayword.scoring.ratings import correlation

    by_code = {item["code"]: item for items in runs.values() for item in items}
    items = [by_code[code] for code in rated.ratings]
    found = correlation.correlate(
        {name: np.array([item[name] for item in items], float) for name in names},
        np.array(list(map(fmean, rated.ratings.values()))),
        [item["path_id"] for item in items],
        lower_is_better={
            name
            for metric_class in metric_registry().values()
            for name in metric_class.lower_is_better
        },
    )
    if not found:
        raise WaywordError(f"Too few of the rated items have a value of {listing(names)}.")
    return found


def _means(runs: Runs, rated: "Rated") -> list["MeanRating"]:
    from wayword.scoring.ratings.study import system_means

    by_path: dict[str, dict[str, list[float]]] = {}
    for run, items in runs.items():
        for item in items:
            if own := rated.ratings.get(item["code"]):
                by_path.setdefault(run, {}).setdefault(item["path_id"], []).append(fmean(own))
    return system_means(by_path)


def _with_interval(value: float, low: float, high: float) -> str:
    if math.isnan(value):
        return "no variation"
    return f"{value:.3f} " + ("(no interval)" if math.isnan(low) else f"({low:.2f} to {high:.2f})")


def _flat(found: "Correlation") -> dict[str, object]:
    row: dict[str, object] = {"items": found.items}
    for author, value in found.values.items():
        low, high = found.intervals[author]
        row |= {author: value, f"{author}_low": low, f"{author}_high": high}
    return row


def _metrics_table(found: Mapping[str, "Correlation"], style: Format) -> str:
    if style is Format.json:
        return to_json({n: _flat(c) | {"beats": c.beats, "p": c.p} for n, c in found.items()})
    if style is Format.csv:
        records = [
            {"metric": name, **_flat(c), "beats": " ".join(c.beats)} for name, c in found.items()
        ]
        return render(list(records[0]), [list(record.values()) for record in records], style)
    rows = []
    for name, c in found.items():
        cells = [_with_interval(value, *c.intervals[author]) for author, value in c.values.items()]
        rows.append([name, c.items, *cells, ", ".join(c.beats)])
    return render(["metric", "items", "Pearson", "Spearman", "Kendall", "beats"], rows, style)


def _systems_table(means: Sequence["MeanRating"], alpha: float, style: Format) -> str:
    if style in (Format.json, Format.csv):
        return render([*means[0]._fields, "alpha"], [[*mean, alpha] for mean in means], style)
    rows = [
        [
            f"{m.run} minus {m.minus}" if m.minus else m.run,
            m.paths,
            _with_interval(m.mean, m.low, m.high),
            "" if math.isnan(m.p) else f"{max(m.p, 1e-4):.4f}",
        ]
        for m in means
    ]
    return render(["run", "paths", "mean rating", "p"], rows, style)


def _ratings_note(rated: "Rated", alpha: float) -> str:
    values = [rating for own in rated.ratings.values() for rating in own]
    notes = [
        f"{len(rated.ratings):,} items have {len(values):,} ratings from {min(values):g} to "
        f"{max(values):g}, by {rated.field}."
    ]
    if not math.isnan(alpha):
        notes.append(f"The raters' agreement, as Krippendorff's alpha, is {alpha:.2f}.")
    if rated.blank:
        notes.append(f"{rated.blank:,} rows have no rating.")
    if rated.of_others:
        notes.append(f"{rated.of_others:,} rows are not of these runs, and are left out.")
    return " ".join([*notes, "The intervals are at 95%, over paths."])


def correlate(
    run: Annotated[str, Argument(help="A scored run, or several joined by commas.")],
    ratings: Annotated[Location, place_argument(help="A table or JSON of ids and ratings.")],
    scores: Scores = SCORES,
    split: Annotated[str | None, Option(help="Needed if the runs have several.")] = None,
    dataset: Annotated[str | None, Option(help="Its name, such as R2R; likewise.")] = None,
    metrics: Metrics = None,
    id_column: Annotated[str | None, Option(help="The ids' field, if its name is unusual.")] = None,
    field: Annotated[
        str | None, Option(help="The ratings' field, or several raters' joined by commas.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="FIELD=VALUE", help="Read only such rows. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="It says nothing of what was rated. Repeatable."),
    ] = None,
    systems: Annotated[
        bool, Option("--systems", help="Give only the runs' mean ratings and their differences.")
    ] = False,
    style: TableFormat = Format.text,
    as_json: Json = False,
) -> None:
    """Set runs and metrics against human ratings."""
    from wayword.scoring.metrics.interface import metric_names
    from wayword.scoring.ratings.items import rateable_items
    from wayword.scoring.ratings.reading import read_ratings
    from wayword.scoring.ratings.study import krippendorff_alpha
    from wayword.scoring.storage.cache_entries import read_active

    style, every = Format.json if as_json else style, read_active(scores)
    scorings = scorings_of_one_split(every, run, split, dataset)
    runs = {s.run: rateable_items(s, _replaced(s, every, run)) for s in scorings}
    shared = [name for name in scorings[0].counts if all(name in s.counts for s in scorings)]
    names = metric_names(metrics) if metrics else shared
    if lacking := [name for name in names if name not in shared]:
        raise WaywordError(f"{run} has no {listing(lacking)}. Score each run with it.")
    if not all("=" in text for text in where or ()):
        raise WaywordError("--where takes FIELD=VALUE, such as system=ours.")
    chosen = {name: value for name, _, value in (text.partition("=") for text in where or ())}
    items = [item for own in runs.values() for item in own]
    rated = read_ratings(ratings, items, id_column, field, chosen, ignore or ())
    alpha = krippendorff_alpha(rated.ratings.values())
    for_people = style not in (Format.json, Format.csv)
    tables, note = [], _ratings_note(rated, alpha)
    if systems or for_people:
        tables.append(_systems_table(_means(runs, rated), alpha, style))
    if not systems:
        found = _correlations(runs, rated, names)
        tables.append(_metrics_table(found, style))
        note += " A metric beats those whose Pearson's r is worse, by Holm's test at 5%."
        if sparse := [name for name in names if name not in found]:
            note += f" Too few items have a value of {listing(sparse)}."
    print("\n\n".join(tables))
    if for_people:
        print(caption(note, style))
    else:
        log.info("%s", note)
