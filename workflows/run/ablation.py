"""Table 3 of the KEFA paper: each preset's scores over seeds, with intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.datasets.fgr2r import read_fgr2r
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.files import file_digest, publish_json, read_record
from wayword.scoring.metrics.interface import families
from wayword.scoring.significance import mean_interval
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.models import Scored
from wayword.workflows.run.predictions import made_from
from wayword.workflows.tabular import Format, render

_LEFT_OUT = ("spice_d_released", "bleu_2", "bleu_3")
"""Printed tables leave out these lesser metrics, and distances. JSON has them."""


def _alignment(run: Scored, snapshot: Snapshot, labels: Path, journal: Journal) -> dict[str, float]:
    read = [p for p in snapshot.partitions if p.table not in ("episodes", "subinstructions")]
    key = made_from([run.checkpoint], read, file_digest(labels))
    record = run.checkpoint.parent / f"alignment-{key}.json"

    def measure() -> None:
        from wayword.training.speaker.alignment_check import measure_alignment
        from wayword.training.speaker.decoding.trained import TrainedSpeaker

        items = read_fgr2r(labels, with_ranges=True)
        speaker = TrainedSpeaker(run.checkpoint, snapshot, {item.episode.scan for item in items})
        publish_json(record, measure_alignment(speaker, items))

    journal.do("align", run.run, None if read_record(record) else "not measured yet", measure)
    return dict(read_record(record))


def summarise(
    values: Mapping[tuple[str, str], Sequence[Mapping[str, float]]],
) -> list[dict[str, Any]]:
    """Turn each seed's values, by table and preset, into means with 95% intervals."""
    return [
        {"table": table, "preset": preset, "metric": metric, "seeds": len(seeds)}
        | dict(
            zip(
                ("mean", "margin"), mean_interval(np.array([s[metric] for s in seeds])), strict=True
            )
        )
        for (table, preset), seeds in values.items()
        for metric in seeds[0]
        if all(metric in seed for seed in seeds)
    ]


def ablation_rows(
    recipe: Recipe,
    scored: Sequence[Scored],
    snapshot: Snapshot,
    labels: Path | None,
    journal: Journal,
) -> list[dict[str, Any]]:
    """Return a row for each split, preset and metric, and then those of the alignment."""
    presets = {speaker.name: str(speaker.preset) for speaker in recipe.speakers}
    runs = [run for run in scored if run.run in presets]
    values: dict[tuple[str, str], list[Mapping[str, float]]] = {}
    for run in runs:
        values.setdefault((run.result.split, presets[run.run]), []).append(run.result.metrics)
    if labels:
        for run in {run.run: run for run in runs}.values():
            measured = _alignment(run, snapshot, labels, journal)
            own = {name: measured[name] for name in ("overlap", "attention")}
            values.setdefault(("alignment", presets[run.run]), []).append(own)
        values["alignment", "diagonal"] = [{name: measured[f"diagonal_{name}"] for name in own}]
    return summarise(values)


def ablation_tables(rows: Sequence[Mapping[str, Any]]) -> str:
    tables: dict[str, dict[str, dict[str, str]]] = {}
    distances = [name for family in families().values() for name in family.metres]
    for row in rows:
        if row["metric"] not in (*_LEFT_OUT, *distances):
            margin = f" ± {100 * row['margin']:.1f}" if row["seeds"] > 1 else ""
            cells = tables.setdefault(row["table"], {}).setdefault(row["preset"], {})
            cells[row["metric"]] = f"{100 * row['mean']:.1f}{margin}"
    shown = []
    for table, presets in tables.items():
        names = list(dict.fromkeys(name for cells in presets.values() for name in cells))
        lines = [[preset, *(cells.get(n, "") for n in names)] for preset, cells in presets.items()]
        shown.append(render([table, *names], lines, Format.text))
    return "\n\n".join(shown) + "\nTimes 100: means over seeds, with 95% intervals by Student's t."
