"""Reading a split's file in whichever layout it has."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wayword.features.datasets.interface import DATASETS, DatasetLayout, Entry
from wayword.features.datasets.rows import numbered_path
from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import fields, read_json

_WRAPPERS = ("annotations", "episodes", "gt")

Record = tuple[str, dict[str, Any]]
"""An item's place, for messages, and its fields."""


def listed_items(values: Any) -> Iterator[Any]:
    """Yield a file's items, which may be listed, or stand in an object by their ids."""
    for value in values if isinstance(values, list | Iterator) else [values]:
        # An item may have a field of a wrapper's name.
        wraps = type(value) is dict and value.keys().isdisjoint(("scan", "path", "image_id"))
        wrapped = [value.get(key) for key in _WRAPPERS] if wraps else []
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
            f"{where} is not a whole item of {layout.kind}, which the file is read as "
            f"({type(error).__name__}: {error}). Use the dataset's own file."
        ) from None
    return found if isinstance(found, list) else [found]


def read_records(values: Any, path: Path) -> tuple[Record, Iterator[Record]]:
    """Return a file's first record, and all its records one at a time."""
    items = enumerate(listed_items(values), 1)
    records = ((where := f"{path}, item {n}", fields(item, where)) for n, item in items)
    if (first := next(records, None)) is None:
        raise WaywordError(f"{path} holds no R2R item, nor any other.")
    return first, chain([first], records)


def layout_of(first: Record) -> DatasetLayout:
    """Return the layout of a file that begins with this record."""
    where, record = first
    for kind in DATASETS:
        if (layout := kind()).matches(record):
            return layout
    raise WaywordError(
        f"{where} is of no known dataset: it has {listing(record)}. An R2R item has path_id, "
        "scan, path, heading and instructions."
    )


def read_entries(
    layout: DatasetLayout, records: Iterable[Record], path: Path
) -> Iterator[tuple[dict[str, Any], Entry]]:
    """Yield each checked entry, after the record that it was read from."""
    instructions: Counter[str] = Counter()
    paths: Counter[str] = Counter()
    for where, record in records:
        for entry in _read(layout, record, where):
            yield record, entry
            if entry.instruction_id:
                instructions[entry.instruction_id] += 1
            elif not layout.joins:
                paths[entry.episode.path_id] += 1
        if instructions and paths:
            raise WaywordError(
                f"{where}: the file has rows for single instructions, and records that are not. "
                f"Give each item the same fields. This one has {listing(record)}."
            )
    for what, counts in (("instruction id", instructions), ("path_id", paths)):
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise WaywordError(f"{path} repeats {what} {listing(repeated)}. Give each its own.")


def by_path(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group entries. Rows named ``<path_id>_<k>`` come in order of k, as one record lists them."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.episode.path_id, []).append(entry)
    for path, group in groups.items():
        if len(group) > 1 and all(numbered_path(e.instruction_id) == path for e in group):
            group.sort(key=lambda entry: (len(entry.instruction_id or ""), entry.instruction_id))
    return groups


def joined(group: Sequence[Entry], path: Path) -> Episode:
    """Return one path's episode, with the instructions of all its entries."""
    first = group[0].episode
    if len(group) == 1:
        return first
    if any((entry.episode.scan, entry.episode.path) != (first.scan, first.path) for entry in group):
        raise WaywordError(f"{path} gives path {first.path_id} one route and then another route.")
    return replace(first, instructions=tuple(t for e in group for t in e.episode.instructions))


def stored_language(languages: Collection[str]) -> str | None:
    """Return the language that a store keeps of a file: its only one, or else English."""
    if len(languages) == 1:
        return next(iter(languages))
    return "en" if "en" in languages else None


def episodes_of(layout: DatasetLayout, given: Iterable[Entry], path: Path) -> Iterator[Episode]:
    """Yield a file's routes. If it has several languages, they have the English instructions."""
    entries = iter(given)
    opening = list(islice(entries, 1))
    episodes: Iterable[Episode] = (entry.episode for entry in chain(opening, entries))
    if layout.joins or any(entry.instruction_id for entry in opening):
        every = [*opening, *entries]
        languages = {entry.language for entry in every}
        if (language := stored_language(languages)) is None:
            raise WaywordError(f"{path} is in {listing(sorted(languages))}. Keep one language.")
        groups = by_path(entry for entry in every if entry.language == language)
        episodes = (joined(group, path) for group in groups.values())
    for episode in episodes:
        if not episode.path:
            raise WaywordError(
                f"{path} has no routes through the graphs. Give a file in R2R's layout."
            )
        yield episode


def parse_episodes(values: Any, path: Path) -> list[Episode]:
    first, records = read_records(values, path)
    layout = layout_of(first)
    return list(episodes_of(layout, (e for _, e in read_entries(layout, records, path)), path))


def read_episodes(path: Path) -> list[Episode]:
    return parse_episodes(read_json(path), path)
