"""Commands that score predictions and read the scores. They need no store, torch or Beam."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    SCORES,
    Dataset,
    Json,
    Location,
    Metrics,
    Objects,
    Replace,
    Rule,
    Scores,
    TableFormat,
    place_argument,
    place_option,
)
from wayword.workflows.commands.outputs import guard_output, holds_routes
from wayword.workflows.tabular import Format, render, to_json

if TYPE_CHECKING:
    from wayword.scoring.storage.tables import Scoring

IdColumn = Annotated[
    str | None, Option(help="The id's column or field, if it has an unusual name.")
]
TextColumn = Annotated[
    str | None,
    Option("--field", "--text-column", help="The column or field of the instructions or routes."),
]


class Protocol(StrEnum):
    r2r = "r2r"
    coco = "coco"


class Unit(StrEnum):
    path = "path"
    scan = "scan"


def score(
    file: Annotated[Location, place_argument(help="Instructions or routes, from any system.")],
    dataset: Dataset,
    graphs: Annotated[
        Location | None, place_option(help="Connectivity files, for routes and turn_accuracy.")
    ] = None,
    metrics: Metrics = None,
    name: Annotated[str | None, Option(help="The run's name. By default, the file's.")] = None,
    scores: Scores = SCORES,
    save: Annotated[bool, Option(help="Record the result in the folder of scores.")] = True,
    protocol: Annotated[
        Protocol, Option(case_sensitive=False, help="How texts are tokenised.")
    ] = Protocol.r2r,
    lexicon: Annotated[
        str, Option(help="Direction phrases: r2r, urbanwalk or a TOML file.")
    ] = "r2r",
    split: Annotated[
        str | None, Option(help="The split's name. By default, from the dataset's.")
    ] = None,
    partial: Annotated[bool, Option("--partial", help="Allow missing predictions.")] = False,
    trace: Annotated[
        Location | None, place_option(help="From `wayword navigate --trace`, for SQL.")
    ] = None,
    rule: Rule = None,
    objects: Objects = None,
    object_positions: Annotated[
        Location | None, place_option(help="objpos.json, for REVERIE's 2022 release.")
    ] = None,
    ground_truth: Annotated[
        Location | None, place_option(help="The split's _gt file, for R2R-CE and RxR-CE.")
    ] = None,
    vocab: Annotated[Location | None, place_option(help="One word a line, for token ids.")] = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    as_json: Json = False,
) -> None:
    """Score a file of predictions against a split."""
    from wayword.features.splits import plain_name
    from wayword.scoring import ReadOptions, Scorer, publish
    from wayword.scoring.storage.traces import attach_traces
    from wayword.workflows.summaries import result_summary

    name = plain_name(file) if name is None else name
    with Scorer(
        dataset,
        graphs=graphs,
        metrics=metrics,
        protocol=protocol.value,
        lexicon=lexicon,
        split=split,
        rule=rule,
        objects=objects,
        object_positions=object_positions,
        ground_truth=ground_truth,
    ) as scorer:
        options = ReadOptions(id_column, text_column, vocab)
        results = scorer.by_language(file, partial=partial, options=options)
    results = [attach_traces(result, trace) if trace else result for result in results]
    labels = [name] * len(results)
    try:
        for number, result in enumerate(results):
            labels[number] = publish(result, name, scores) if save and result.metrics else name
    finally:  # a folder that cannot be written must not cost the result
        shown = [
            result.to_json() | {"run": run} for result, run in zip(results, labels, strict=True)
        ]
        if as_json:
            print(to_json(shown[0] if len(shown) == 1 else {"languages": shown}))
        else:
            print(*map(result_summary, results, labels), sep="\n\n")
    if metrics and any(result.skipped for result in results):
        raise Exit(1)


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
    from wayword.workflows.summaries import differences_table, scale_note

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
    print(differences_table(found, run_a, run_b, style))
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


def export(
    file: Annotated[Location, place_argument(help="Routes, in any accepted layout.")],
    dataset: Dataset,
    out: Annotated[Location, place_option(help="The submission file to write.")],
    graphs: Annotated[
        Location | None, place_option(help="Connectivity files, unless routes are continuous.")
    ] = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Check routes as the leaderboard does, and write them as a submission."""
    from wayword.features.support.files import publishing
    from wayword.scoring import ReadOptions, Scorer

    guard_output(out, [file, dataset, graphs], replace, holds_routes)
    scorer = Scorer(dataset, graphs=graphs)
    entries = scorer.submission(file, options=ReadOptions(id_column, text_column))
    with publishing(out) as temporary:
        lines = entries if scorer.submits_lines else [entries]
        temporary.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
    print(to_json({"submission": out, "items": len(entries)}) if as_json else out)


def export_db(
    out: Annotated[Location, place_argument(help="The DuckDB file to write.")],
    scores: Scores = SCORES,
    replace: Replace = False,
) -> None:
    """Write the views as tables of a standalone DuckDB file."""
    from wayword.scoring.storage.sql import export_database

    guard_output(out, [], replace)
    export_database(scores, out)
    print(out)
