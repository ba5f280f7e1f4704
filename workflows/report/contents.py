"""What a report holds, gathered from a work folder or from a folder of scores alone."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.job_log import read_records
from wayword.features.support.progress import progress
from wayword.scoring.storage.tables import Scoring, active, list_scorings, read_folder
from wayword.scoring.storage.transcripts import transcript_note
from wayword.workflows.outputs import writing
from wayword.workflows.report.chunks import Chunker
from wayword.workflows.report.curves import chosen_runs, lines_by_kind, read_curves
from wayword.workflows.report.items import Gap, describe_items
from wayword.workflows.report.leaderboard import (
    boards,
    leaderboard_row,
    metric_styles,
    paired_tests,
)
from wayword.workflows.report.maps import Maps
from wayword.workflows.report.origins import RunFolders, held_snapshots
from wayword.workflows.report.page import pack, render_page
from wayword.workflows.report.speakers import explain_items

log = logging.getLogger(__name__)

MAX_DETAILED = 100
"""How many scorings have their items on the page. Each adds about 0.25 MB for R2R."""
_NO_ITEMS = (
    f"A report holds the items of its {MAX_DETAILED} latest scorings, and this one is earlier. "
    "Choose it with --run."
)


@dataclass(frozen=True)
class Written:
    report: Path
    bytes: int
    scorings: int
    curves: int
    gaps: list[dict[str, str]]
    """What the page cannot show: ``run``, ``dataset``, ``split``, ``part`` and ``reason``."""


def _scorings(work: Path | None, scores: Path | None) -> list[Scoring]:
    if work is not None and not work.exists():
        raise WaywordError(
            f"{work} does not exist. Name a work folder with --work, or scores with --scores."
        )
    if scores is not None:
        found = read_folder(scores)
    else:
        # A model that is still training has curves, and no scores yet.
        found = list_scorings(work / "scores") if work else []
    # Unseen scans lead, since papers are judged by them. Perturbed results come last.
    return sorted(
        active(found),
        key=lambda s: (bool(s.perturbation), "unseen" not in s.split, s.dataset, s.split, s.run),
    )


def _notes(scores: Path) -> dict[tuple[str, str], str]:
    """Return the note of the recipe that last took each step, by the step's stage and name."""
    records = read_records(scores)
    return {(s["stage"], s["name"]): record["note"] for record in records for s in record["stages"]}


def _describe(
    scoring: Scoring, work: Path | None, origins: RunFolders, maps: Maps, chunker: Chunker
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return what the page reads of a scoring as it opens, and the items that it reads later."""
    result = scoring.load()
    origin = origins.find(scoring)
    items, gaps = describe_items(result, maps, origin)
    entry = leaderboard_row(scoring, result)
    entry["replies"] = transcript_note(result)
    if entry["kind"] == "instructions" and not entry["replies"]:
        speaker = explain_items(result, origin, work, chunker)
        if isinstance(speaker, str):
            gaps[Gap.speaker] = speaker
        else:
            entry["speaker"] = speaker.about
            items = [item | more for item, more in zip(items, speaker.items, strict=True)]
    return entry | {"gaps": gaps, "folder": origin and origin.name}, items


def write_report(
    work: Path | None,
    *,
    scores: Path | None = None,
    graphs: Path | None = None,
    captions: Path | None = None,
    out: Path | None = None,
    runs: Sequence[str] = (),
    replace: bool = False,
) -> Written:
    """Write the report of a work folder, or of ``scores`` alone if ``work`` is None.

    ``graphs`` and ``captions`` are folders of connectivity files and of captions. ``runs`` are
    names, or patterns with ``*``, and by default every run is shown. Each has its recipe's note.
    """
    folder = work or scores
    if folder is None:
        raise WaywordError("Name a work folder with --work, or a folder of scores with --scores.")
    out = out or folder / "report.html"
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise WaywordError(f"{out} is not an HTML file. Give --out a name that ends in .html.")
    scorings = _scorings(work, scores)
    curves = read_curves(work / "runs") if work else []
    if runs:
        scorings, curves = chosen_runs(runs, scorings, curves)
    if not scorings and not curves:
        raise WaywordError(
            f"{scores or folder} holds nothing to report. Run `wayword run` or `wayword score` "
            "first. A work folder is named with --work, and a folder of scores with --scores."
        )

    by_claim = sorted(scorings, key=lambda s: (not s.perturbation, s.time))
    detailed = {s.file for s in by_claim[-MAX_DETAILED:]}
    blocks: dict[str, str] = {}
    entries: list[dict[str, Any]] = []
    with held_snapshots(work) as snapshots, closing(Chunker()) as chunker:
        maps, origins = Maps(graphs, captions, snapshots), RunFolders(work, snapshots)
        for number, scoring in enumerate(progress("report", unit="run", iterable=scorings)):
            if scoring.file in detailed:
                entry, items = _describe(scoring, work, origins, maps, chunker)
                blocks[f"items-{number}"] = pack(items)
            else:
                entry = leaderboard_row(scoring, scoring.load()) | {"gaps": {"items": _NO_ITEMS}}
            entries.append(entry)
    gaps = [
        {"run": s.run, "dataset": s.dataset, "split": s.split, "part": part, "reason": reason}
        for s, entry in zip(scorings, entries, strict=True)
        for part, reason in entry["gaps"].items()
    ]
    if parts := sorted({gap["part"] for gap in gaps}):
        log.info("Some runs have no %s to show. The page says why.", " or ".join(parts))

    notes = _notes(scores or folder / "scores")
    for scoring, entry in zip(scorings, entries, strict=True):
        entry["note"] = notes.get(("score", f"{scoring.name} {scoring.split}"), "")
    own = [e["note"] for e in entries] or [notes.get(("fit", c["run"]), "") for c in curves]
    # A note that holds for every run stands above them all.
    shared = own[0] if len(set(own)) == 1 else ""
    entries = [entry | {"note": ""} for entry in entries] if shared else entries

    tables = boards(scorings, entries)
    for number, board in enumerate(tables):
        loaded = {r: scorings[r].load() for r in board["rows"] if scorings[r].file in detailed}
        sides = {str(row): [result] for row, result in loaded.items()}
        for system in board["systems"]:
            if loaded.keys() >= set(system["rows"]):
                sides[system["key"]] = [loaded[row] for row in system["rows"]]
        blocks[f"tests-{number}"] = pack(paired_tests(sides))
    index = {
        "scorings": entries,
        "boards": tables,
        "metrics": metric_styles(entries),
        "work": work is not None,
    }
    lines = [[vars(line) for line in kind] for kind in lines_by_kind(curves)]
    blocks |= {"index": pack(index), "curves": pack(lines), "maps": pack(maps.plans())}
    page = render_page(folder.absolute().name, shared, blocks)
    with writing(out, "report", [], replace, home=folder), publishing(out) as temporary:
        temporary.write_bytes(page)
    return Written(out, len(page), len(scorings), len(curves), gaps)
