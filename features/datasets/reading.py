"""Reading a split's file in whichever layout it has."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from wayword.features.datasets.interface import DATASETS, DatasetLayout, Entry
from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import fields, read_json


def listed_items(values: Any) -> Iterator[Any]:
    """Yield a file's items, which may be listed, or stand in an object by their ids."""
    for value in values if isinstance(values, list | Iterator) else [values]:
        wrapped = (
            [value.get(key) for key in ("annotations", "episodes")] if type(value) is dict else []
        )
        if lists := [items for items in wrapped if isinstance(items, list)]:
            yield from lists[0]
        elif isinstance(value, dict) and value and all(type(v) is dict for v in value.values()):
            yield from value.values()
        else:
            yield value


def _read(layout: DatasetLayout, record: dict[str, Any], where: str) -> list[Entry]:
    try:
        found = layout.read(record, where)
    except (AttributeError, LookupError, TypeError) as error:
        raise WaywordError(
            f"{where} is not a whole item of {layout.kind}, as the file's first is taken to be "
            f"({type(error).__name__}: {error}). Use the data set's own file."
        ) from None
    return found if isinstance(found, list) else [found]


def read_entries(values: Any, path: Path) -> tuple[DatasetLayout, Iterator[Entry]]:
    """Return the layout that a file's first item has, and its checked entries one at a time."""
    items = enumerate(listed_items(values), 1)
    records = ((where := f"{path}, item {n}", fields(item, where)) for n, item in items)
    if (first := next(records, None)) is None:
        raise WaywordError(f"{path} holds no R2R item, nor any other.")
    layout = next(found for kind in DATASETS if (found := kind()).matches(first[1]))

    def entries() -> Iterator[Entry]:
        counts: Counter[str] = Counter()
        for where, record in chain([first], records):
            for entry in _read(layout, record, where):
                yield entry
                if entry.instruction_id or not layout.joins:
                    counts[entry.instruction_id or entry.episode.path_id] += 1
        if repeated := [name for name, count in counts.items() if count > 1]:
            what = "instruction id" if layout.joins else "path_id"
            raise WaywordError(f"{path} repeats {what} {listing(repeated)}. Give each its own.")

    return layout, entries()


def join_entries(entries: Iterable[Entry], path: Path) -> dict[str, Episode]:
    """Return an episode for each path, with the instructions of all its entries."""
    episodes: dict[str, Episode] = {}
    for new, *_ in entries:
        if (old := episodes.setdefault(new.path_id, new)) is new:
            continue
        if (old.scan, old.path) != (new.scan, new.path):
            raise WaywordError(f"{path} gives path {new.path_id} one route and then another route.")
        episodes[new.path_id] = replace(old, instructions=old.instructions + new.instructions)
    return episodes


def checked_episodes(values: Any, path: Path) -> Iterator[Episode]:
    """Yield a file's routes. If it has several languages, they have the English instructions."""
    layout, entries = read_entries(values, path)
    episodes: Iterable[Episode] = (entry.episode for entry in entries)
    if layout.joins:
        every = list(entries)
        languages = {entry.language for entry in every}
        if len(languages) > 1 and "en" not in languages:
            raise WaywordError(f"{path} is in {listing(sorted(languages))}. Keep one language.")
        kept = (entry for entry in every if len(languages) == 1 or entry.language == "en")
        episodes = join_entries(kept, path).values()
    for episode in episodes:
        if not episode.path:
            raise WaywordError(
                f"{path} has no routes through the graphs. Give a file in R2R's layout."
            )
        yield episode


def parse_episodes(values: Any, path: Path) -> list[Episode]:
    return list(checked_episodes(values, path))


def read_episodes(path: Path) -> list[Episode]:
    return parse_episodes(read_json(path), path)
