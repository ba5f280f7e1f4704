"""Commands that read the scores. They need no store, torch or Beam."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    SCORES,
    WORK,
    Json,
    Location,
    Metrics,
    Replace,
    Scores,
    Sets,
    TableFormat,
    place_argument,
    place_option,
)
from wayword.workflows.outputs import writing
from wayword.workflows.tabular import Format, caption, render

if TYPE_CHECKING:
    from wayword.scoring import Difference
    from wayword.scoring.storage.tables import Scoring

log = logging.getLogger(__name__)

Subset = Annotated[
    Location | None, place_option(help="Only these items: a dataset's file, or a list of ids.")
]


class Unit(StrEnum):
    path = "path"
    scan = "scan"


def _differences_table(differences: Sequence["Difference"], a: str, b: str, style: Format) -> str:
    from wayword.scoring.scale import shown

    rows = [
        [
            d.metric,
            *(shown(d.metric, value) for value in (d.a, d.b)),
            *(shown(d.metric, value, "+") for value in (d.difference, d.low, d.high)),
            f"{d.p:.4f}",
        ]
        for d in differences
    ]
    return render(["metric", a, b, "difference", "95% low", "95% high", "p"], rows, style)


def _sides(
    scores: Path,
    names: tuple[str, str],
    split: str | None,
    dataset: str | None,
    subset: Path | None,
) -> list[list["Scoring"]]:
    """Return the scoring of each run on each side, all of one split."""
    from wayword.scoring.storage.cache_entries import read_active
    from wayword.scoring.storage.groups import one_system
    from wayword.scoring.storage.names import named
    from wayword.scoring.storage.on_subsets import on_subset

    scorings = read_active(scores)
    sides = [named(name, scorings) for name in names]
    if subset:
        sides = on_subset(sides, subset)
    first, second = (dict.fromkeys((s.dataset, s.split) for s in side) for side in sides)
    shared = [p for p in first if p in second and dataset in (None, p[0]) and split in (None, p[1])]
    if split is None:  # a perturbed split is compared only when it is named
        perturbed = {(s.dataset, s.split) for s in sides[0] if s.perturbation}
        shared = [place for place in shared if place not in perturbed]
    if len(shared) != 1:
        where = [listing(map(" ".join, places)) for places in (first, second)]
        raise WaywordError(
            f"{names[0]} was scored on {where[0]}, and {names[1]} on {where[1]}. "
            "Choose one that both have, with --split or --dataset."
        )
    return [
        one_system(name, [s for s in side if (s.dataset, s.split) == shared[0]])
        for name, side in zip(names, sides, strict=True)
    ]


def _seed_note(first: int, second: int) -> str:
    if first == second == 1:
        return "Each side is a single run, so the interval leaves out the spread between seeds."
    if first == 1 or second == 1:
        return (
            f"Means of {first} and {second} runs. The interval leaves out the spread between "
            "seeds on the side that has one."
        )
    return f"Means of {first} and {second} runs, whose spread the interval covers."


def _count_notes(sides: Sequence[Sequence["Scoring"]], metrics: Sequence[str]) -> Iterator[str]:
    for metric in metrics:
        if any(scoring.is_sparse(metric) for side in sides for scoring in side):
            a, b = (round(fmean(scoring.counts[metric] for scoring in side)) for side in sides)
            yield f"{metric} is of the {a:,} and {b:,} items that have a value."


def compare(
    run_a: str,
    run_b: str,
    scores: Scores = SCORES,
    split: Annotated[str | None, Option(help="Needed if the runs share several.")] = None,
    dataset: Annotated[str | None, Option(help="Its name, such as R2R; likewise.")] = None,
    metrics: Metrics = None,
    subset: Subset = None,
    by: Annotated[Unit, Option(case_sensitive=False, help="What is resampled.")] = Unit.path,
    samples: int = 10_000,
    seed: Annotated[int, Option(min=0)] = 0,
    style: TableFormat = Format.text,
    as_json: Json = False,
) -> None:
    """Give RUN_B minus RUN_A on each metric, with a 95% interval and a paired p-value.

    Either may be a group of seeds: a name without its -seed0, or several joined by commas.
    """
    from wayword.scoring import compare as compare_results
    from wayword.scoring.metrics.interface import metric_names
    from wayword.scoring.scale import scale_note

    first, second = sides = _sides(scores, (run_a, run_b), split, dataset, subset)
    loaded, a = [[scoring.load() for scoring in side] for side in sides], first[0]
    chosen = metric_names(metrics) if metrics else None
    found = compare_results(loaded[0], loaded[1], chosen, by.value, samples, seed)
    notes = [
        f"The difference is the second run minus the first, from {samples:,} resamples of "
        f"{found[0].units:,} {by}s.",
        _seed_note(len(first), len(second)),
        max((scoring.about_references for scoring in (*first, *second)), key=len),
        a.cider_note if any(d.metric == "cider" for d in found) else "",
        *_count_notes(sides, [d.metric for d in found]),
    ]
    style = Format.json if as_json else style
    if style in (Format.json, Format.csv):
        labels = {
            "run_a": run_a,
            "run_b": run_b,
            "split": a.split,
            "signature": a.signature,
            "runs_a": len(first),
            "runs_b": len(second),
        }
        rows = [asdict(difference) | labels for difference in found]
        print(render(list(rows[0]), [list(row.values()) for row in rows], style))
        log.info("%s", " ".join(filter(None, notes)))
        return
    print(_differences_table(found, run_a, run_b, style))
    note = " ".join(filter(None, [*notes, scale_note([d.metric for d in found])]))
    print(caption(note, style))


def sql(
    query: Annotated[
        str, Argument(help="DuckDB SQL over leaderboard, scores and the other views.")
    ],
    scores: Annotated[
        Location | None, place_option(help="The folder of scores. By default, work/scores.")
    ] = None,
    work: Annotated[
        Location | None, place_option(help="A work folder, to query its store with its scores.")
    ] = None,
    recipe: Annotated[
        str | None, Option(help="Needed if the work folder holds several recipes' builds.")
    ] = None,
    sets: Sets = None,
    style: TableFormat = Format.text,
    as_json: Json = False,
) -> None:
    """Query the scores, and with --work the store's episodes, captions, detections and facts."""
    from wayword.scoring.storage.sql import query as run_query
    from wayword.scoring.storage.sql import reading
    from wayword.workflows.store_views import store_views

    if recipe or sets:
        work = work or WORK
    with (
        reading(scores or (work or WORK) / "scores") as database,
        store_views(database, work, recipe, sets or ()),
    ):
        columns, rows = run_query(database, query)
    if columns or as_json:
        print(render(columns, rows, Format.json if as_json else style))


def export_db(
    out: Annotated[Location, place_argument(help="The DuckDB file to write.")],
    scores: Scores = SCORES,
    replace: Replace = False,
) -> None:
    """Write the views as tables of a self-contained DuckDB file."""
    from wayword.scoring.storage.sql import export_database

    with writing(out, "export-db", [], replace):
        export_database(scores, out)
    print(out)
