"""Scored items as things to be rated, and a blind sheet of instructions for people to rate."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.scoring.result import id_order
from wayword.scoring.storage.tables import Scoring

CODE, RATING, INSTRUCTION = "code", "rating", "instruction"
_COLUMNS = ("item", "path_id", "scan", "text", "route", "instruction", "reference_texts")

Item = Mapping[str, Any]
"""A row of a result's items, as :func:`rateable_items` gives it."""


def _code(item: Item) -> str:
    """Name an instruction by its route and its words, or a route by its item and viewpoints.

    The letter keeps a spreadsheet from reading it as a number.
    """
    what = [item["text"]] if item["text"] is not None else [item["item"], item["route"]]
    return "w" + fingerprint(item["scan"], item["path_id"], *what)[:12]


def rateable_items(scoring: Scoring, earlier: Sequence[Scoring] = ()) -> list[Item]:
    """Return a scoring's items, each with its metrics, its run's ``names`` and its ``code``.

    Where one of the ``earlier`` results of that name had another prediction for its path, an item's
    ``earlier`` lists the results' labels.
    """
    columns = [*_COLUMNS, "candidate_phrases", *scoring.counts]
    items = scoring.load().items.select(columns).to_pylist()
    items = [item | {"names": (scoring.name, scoring.run), CODE: _code(item)} for item in items]
    codes = {item[CODE] for item in items}
    changed = {i["path_id"] for s in earlier for i in rateable_items(s) if i[CODE] not in codes}
    labels = [f"{s.name}@{s.tag}" for s in (*earlier, scoring)]
    return [item | {"earlier": labels if item["path_id"] in changed else []} for item in items]


def _by_path(run: str, items: Sequence[Item], min_directions: int) -> dict[str, list[Item]]:
    if items[0]["text"] is None:
        raise WaywordError(f"{run} is a run of routes. A sheet is of instructions.")
    if min_directions and all(item["candidate_phrases"] is None for item in items):
        raise WaywordError(f"Score {run} with spice_d, which finds its direction phrases.")
    found: dict[str, list[Item]] = {}
    for item in items:
        if len(item["candidate_phrases"] or ()) >= min_directions:
            found.setdefault(item["path_id"], []).append(item)
    return found


def blind_sheet(
    runs: Mapping[str, Sequence[Item]], count: int, min_directions: int = 0, seed: int = 0
) -> tuple[list[str], Sequence[Sequence[str]]]:
    """Return the columns and the shuffled rows of each run's instruction for ``count`` paths.

    Every run has an instruction with at least ``min_directions`` direction phrases for each of
    those paths. An instruction that two runs share stands once.
    """
    each = [_by_path(run, items, min_directions) for run, items in runs.items()]
    shared = sorted(set(each[0]).intersection(*each), key=id_order)
    if count > len(shared):
        raise WaywordError(
            f"Only {len(shared):,} paths have such an instruction in each run. Lower --count."
        )
    draws = random.Random(seed)
    drawn = [draws.choice(run[path]) for path in draws.sample(shared, count) for run in each]
    items = list({item[CODE]: item for item in drawn}.values())
    draws.shuffle(items)
    most = max(len(item["reference_texts"]) for item in items)
    columns = [CODE, RATING, INSTRUCTION, *(f"reference {n + 1}" for n in range(most))]
    rows = []
    for item in items:
        references = [*item["reference_texts"], *[""] * most][:most]
        rows.append([item[CODE], "", item["text"], *references, item["scan"], item["path_id"]])
    return [*columns, "scan", "path"], rows
