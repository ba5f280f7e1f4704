"""A blind sheet of instructions for people to rate."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.scoring.result import Result, id_order

CODE, RATING = "code", "rating"

Item = Mapping[str, Any]
"""A row of a result's items."""


def code_of(item: Item) -> str:
    """Name an instruction by its route and its words, so that a sheet needs no key.

    The letter keeps a spreadsheet from reading it as a number.
    """
    return "w" + fingerprint(item["scan"], item["path_id"], item["text"])[:12]


def _by_path(run: str, result: Result, min_directions: int) -> dict[str, list[Item]]:
    if result.items["text"].null_count:
        raise WaywordError(f"{run} is a run of routes. A sheet is of instructions.")
    if min_directions and result.items["candidate_phrases"].null_count == len(result.items):
        raise WaywordError(f"Score {run} with spice_d, which finds its direction phrases.")
    columns = ["scan", "path_id", "text", "reference_texts", "candidate_phrases"]
    found: dict[str, list[Item]] = {}
    for item in result.items.select(columns).to_pylist():
        if len(item["candidate_phrases"] or ()) >= min_directions:
            found.setdefault(item["path_id"], []).append(item)
    return found


def blind_sheet(
    runs: Mapping[str, Result], count: int, min_directions: int = 0, seed: int = 0
) -> tuple[list[str], Sequence[Sequence[str]]]:
    """Return the columns and the shuffled rows of each run's instruction for ``count`` paths.

    Every run has an instruction with at least ``min_directions`` direction phrases for each of
    those paths. An instruction that two runs share stands once.
    """
    each = [_by_path(run, result, min_directions) for run, result in runs.items()]
    shared = sorted(set(each[0]).intersection(*each), key=id_order)
    if count > len(shared):
        raise WaywordError(
            f"Only {len(shared):,} paths have such an instruction in each run. Lower --count."
        )
    draws = random.Random(seed)
    drawn = [draws.choice(run[path]) for path in draws.sample(shared, count) for run in each]
    items = list({code_of(item): item for item in drawn}.values())
    draws.shuffle(items)
    most = max(len(item["reference_texts"]) for item in items)
    columns = [CODE, RATING, "instruction", *(f"reference {n + 1}" for n in range(most))]
    rows = []
    for item in items:
        references = [*item["reference_texts"], *[""] * most][:most]
        rows.append([code_of(item), "", item["text"], *references, item["scan"], item["path_id"]])
    return [*columns, "scan", "path"], rows
