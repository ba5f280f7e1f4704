"""Commands that read the scores. They need no store, torch or Beam."""

from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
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
)
from wayword.workflows.commands.outputs import writing
from wayword.workflows.tabular import Format, render

if TYPE_CHECKING:
    from wayword.scoring import Difference
    from wayword.scoring.storage.tables import Scoring


class Unit(StrEnum):
    path = "path"
    scan = "scan"


def _differences_table(differences: Sequence["Difference"], a: str, b: str, style: Format) -> str:
    from wayword.workflows.summaries import shown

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
    scores: Path, names: tuple[str, str], split: str | None, dataset: str | None
) -> list[list["Scoring"]]:
    """Return the scoring of each run on each side, all of one split."""
    from wayword.scoring.storage.groups import members
    from wayword.scoring.storage.tables import read_folder, standing

    scorings = standing(read_folder(scores))
    sides = [
        [{(s.dataset, s.split): s for s in run} for run in members(n, scorings)] for n in names
    ]
    for name, runs in zip(names, sides, strict=True):
        if not runs:
            known = listing(sorted({s.run for s in scorings}), 30) or "none"
            raise WaywordError(f"{scores} has no run named {name}. Its runs are: {known}.")
    found = [[place for place in runs[0] if all(place in run for run in runs)] for runs in sides]
    shared = [
        p for p in found[0] if p in found[1] and dataset in (None, p[0]) and split in (None, p[1])
    ]
    if len(shared) != 1:
        where = [listing(" ".join(place) for place in places) or "no one split" for places in found]
        raise WaywordError(
            f"{names[0]} was scored on {where[0]}, and {names[1]} on {where[1]}. "
            "Choose one that both have, with --split or --dataset."
        )
    return [[run[shared[0]] for run in runs] for runs in sides]


def compare(
    run_a: str,
    run_b: str,
    scores: Scores = SCORES,
    split: Annotated[str | None, Option(help="Needed if the runs share several.")] = None,
    dataset: Annotated[str | None, Option(help="Its name, such as R2R; likewise.")] = None,
    metrics: Metrics = None,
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
    from wayword.workflows.summaries import scale_note

    first, second = sides = _sides(scores, (run_a, run_b), split, dataset)
    loaded, a = [[scoring.load() for scoring in side] for side in sides], first[0]
    chosen = metric_names(metrics) if metrics else None
    found = compare_results(loaded[0], loaded[1], chosen, by.value, samples, seed)
    grouped = len(first) + len(second) > 2
    style = Format.json if as_json else style
    if style in (Format.json, Format.csv):
        labels: dict[str, object] = {
            "run_a": run_a,
            "run_b": run_b,
            "split": a.split,
            "signature": a.signature,
        }
        labels |= {"runs_a": len(first), "runs_b": len(second)} if grouped else {}
        rows = [asdict(difference) | labels for difference in found]
        print(render(list(rows[0]), [list(row.values()) for row in rows], style))
        return
    print(_differences_table(found, run_a, run_b, style))
    means = f"Means of {len(first)} and {len(second)} runs, whose spread the interval covers. "
    note = (
        f"The difference is the second run minus the first, from {samples:,} resamples of "
        f"{found[0].units:,} {by}s{' (a partial score)' if a.missing else ''}. "
        + (means if grouped else "")
        + scale_note([d.metric for d in found])
    )
    print(f"% {note}" if style is Format.latex else f"\n{note}")


def sql(
    query: Annotated[
        str, Argument(help="DuckDB SQL over leaderboard, scores and the other views.")
    ],
    scores: Scores = SCORES,
    style: TableFormat = Format.text,
    as_json: Json = False,
) -> None:
    """Query the scores."""
    from wayword.scoring.storage.sql import query as run_query

    columns, rows = run_query(scores, query)
    if columns or as_json:
        print(render(columns, rows, Format.json if as_json else style))


def export_db(
    out: Annotated[Location, place_argument(help="The DuckDB file to write.")],
    scores: Scores = SCORES,
    replace: Replace = False,
) -> None:
    """Write the views as tables of a standalone DuckDB file."""
    from wayword.scoring.storage.sql import export_database

    with writing(out, "export-db", [], replace):
        export_database(scores, out)
    print(out)
