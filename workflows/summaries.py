"""Scores as tables for people."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, get_args

from wayword.features.support.errors import listing
from wayword.scoring import Result
from wayword.scoring.metrics.interface import Kind, metric_registry
from wayword.scoring.result import Variety
from wayword.scoring.scale import scale_note, shown
from wayword.scoring.storage.transcripts import transcript_note
from wayword.workflows.tabular import Format, render


def _variety_note(variety: Variety) -> str:
    words, gram, share = variety
    repeated = f', and their top 4-gram rate is {share:.0%} ("{gram}")' if gram else ""
    return f"The texts' vocabulary size is {words:,}{repeated}."


def result_summary(result: Result, run: str) -> str:
    rows = [
        (name, shown(name, value), result.counts[name]) for name, value in result.metrics.items()
    ]
    partial = f" PARTIAL: {result.missing:,} have no prediction." if result.missing else ""
    return "\n".join(
        [
            f"{run} on {result.dataset} {result.split}. {result.combination}{partial}",
            *([result.references.note] if result.references else []),
            *filter(None, [result.reading]),
            render(["metric", "value", "items"], rows, Format.text),
            scale_note(list(result.metrics)),
            *([_variety_note(result.variety)] if result.variety else []),
            *filter(None, [transcript_note(result)]),
            f"Signature: {result.signature}",
        ]
    )


def _cell(result: Result, metric: str) -> str:
    """Show a value, with its count where that says how many texts could be judged at all."""
    if metric not in result.metrics:
        return ""
    value = shown(metric, result.metrics[metric])
    return f"{value} (n={result.counts[metric]:,})" if metric == "turn_accuracy" else value


def results_tables(given: Sequence[tuple[str, Result]]) -> str:
    """Return named results: a column for each of instructions, and a row for each of routes.

    Each benchmark has tables of its own.
    """
    tables, datasets = [], dict.fromkeys(result.dataset for _, result in given)
    for dataset, kind in product(datasets, get_args(Kind)):
        results = [(run, result) for run, result in given if result.dataset == dataset]
        title = f"{dataset}\n" if len(datasets) > 1 else ""
        names = [
            name
            for name in metric_registry(kind)
            if any(name in result.metrics for _, result in results)
        ]
        rows = [
            [
                f"{run} {r.split}",
                *(_cell(r, name) for name in names),
            ]
            for run, r in results
            if r.metrics.keys() & set(names)
        ]
        if rows:
            cells = (
                list(zip(["metric", *names], *rows, strict=True))
                if kind == "instructions"
                else [["run", *names], *rows]
            )
            tables.append(f"{title}{render(cells[0], cells[1:], Format.text)}\n{scale_note(names)}")
    notes = [f"{run} {r.split}: {note}" for run, r in given if (note := transcript_note(r))]
    notes += [f"{run} {r.split}: {r.reading}" for run, r in given if r.cleaned is not None]
    return "\n\n".join([*tables, *notes])


def coverage_lines(coverage: dict[str, Any]) -> list[str]:
    readings: dict[str, list[str]] = {}
    for split, reading in coverage.get("reading", {}).items():
        readings.setdefault(reading, []).append(split)
    lines = [f"{', '.join(splits)}: {reading}" for reading, splits in readings.items()]
    if views := coverage.get("views"):
        lines.append(
            "View features: " + ", ".join(f"{key} {value}" for key, value in views.items()) + "."
        )
    for whole, what in (("labels", "facts"), ("words", "vectors")):
        if whole in coverage:
            lost = coverage[f"{whole}_without_{what}"]
            examples = f": {listing(lost, 5)}" if lost else ""
            lines.append(f"{len(lost):,} of {coverage[whole]:,} {whole} have no {what}{examples}.")
    return lines


def size_text(size: float) -> str:
    unit = min(len(str(int(size))) - 1, 14) // 3
    return f"{size / 1000**unit:.{int(unit > 0)}f} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


def steps_table(steps: Sequence[Mapping[str, Any]]) -> str:
    """Show a journal's steps, with the reason for each that was stale."""
    columns = ["stage", "name", "built", "reused", "failed", "stale", "why"]
    return render(columns, [[step[name] for name in columns] for step in steps], Format.text)
