"""Scored items as things to be rated."""

from collections.abc import Mapping, Sequence
from typing import Any

from wayword.features.support.files import fingerprint
from wayword.scoring.storage.tables import Scoring

CODE, RATING, INSTRUCTION = "code", "rating", "instruction"
_COLUMNS = ("item", "path_id", "scan", "text", "route", "instruction")

Item = Mapping[str, Any]
"""A row of a result's items, as :func:`rateable_items` gives it."""


def _code(item: Item) -> str:
    """Name an instruction by its route and its words, or a route by its item and viewpoints.

    The rating sheets of version 0.3 hold these codes, so they must never change.
    """
    what = [item["text"]] if item["text"] is not None else [item["item"], item["route"]]
    return "w" + fingerprint(item["scan"], item["path_id"], *what)[:12]


def rateable_items(scoring: Scoring, earlier: Sequence[Scoring] = ()) -> list[Item]:
    """Return a scoring's items, each with its metrics, its run's ``names`` and its ``code``.

    Where one of the ``earlier`` results of that name had another prediction for its path, an item's
    ``earlier`` lists the results' labels.
    """
    columns = [*_COLUMNS, *scoring.counts]
    items = scoring.load().items.select(columns).to_pylist()
    items = [item | {"names": (scoring.name, scoring.run), CODE: _code(item)} for item in items]
    codes = {item[CODE] for item in items}
    changed = {i["path_id"] for s in earlier for i in rateable_items(s) if i[CODE] not in codes}
    labels = [f"{s.name}@{s.tag}" for s in (*earlier, scoring)]
    return [item | {"earlier": labels if item["path_id"] in changed else []} for item in items]
