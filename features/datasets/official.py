"""The field's published splits, known by digests of their content, and its division of scans.

A digest covers what a benchmark reads. So it is the same however a file is named, ordered, grouped
or saved. ``python tests/official_splits.py DATA`` writes the two files that this reads.
"""

import hashlib
import tomllib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from wayword.features.datasets.interface import Entry

SPLITS_FILE = Path(__file__).with_name("official.toml")
ITEMS_FILE = Path(__file__).with_name("official_items.npz")

Status = Literal["official", "subset", "altered", "unknown"]


class OfficialSplit(NamedTuple):
    layout: str
    release: str
    split: str
    digest: str

    @property
    def name(self) -> str:
        return f"{self.release} {self.split}"


class SplitMatch(NamedTuple):
    """How some references stand to the published splits."""

    status: Status
    splits: tuple[OfficialSplit, ...] = ()
    """Those that they are, or were made from. All are of one release."""


@cache
def _known() -> dict[str, Any]:
    return tomllib.loads(SPLITS_FILE.read_text(encoding="utf-8"))


def scans_by_split() -> dict[str, frozenset[str]]:
    """Return Matterport3D's scans under ``train``, ``val_unseen`` and ``test``.

    The field's benchmarks share this division. Val seen lies in the training scans.
    """
    return {name: frozenset(scans) for name, scans in _known()["houses"].items()}


def _rounded(value: Any) -> Any:
    """Drop the digits that saving a number in 32 bits, or as short text, would change."""
    if isinstance(value, float):
        return round(value, 3) + 0.0
    if isinstance(value, dict):
        return _rounded(sorted(value.items()))
    if isinstance(value, list | tuple):
        return [part if isinstance(part, str) else _rounded(part) for part in value]
    return value


def instruction_keys(entries: Iterable[Entry], goals: Sequence[str]) -> Iterator[str]:
    """Spell out each instruction with its route and its ``goals``, which are keys of ``extra``."""
    for entry in entries:
        episode = entry.episode
        task = [_rounded(float(episode.heading)), *(_rounded(entry.extra.get(g)) for g in goals)]
        route = f"{episode.path_id} {episode.scan} {' '.join(episode.path)} {task}"
        for text in episode.instructions or ("",):
            yield f"{route} {' '.join(text.lower().split())}"


def route_keys(entries: Iterable[Entry]) -> set[str]:
    """Spell out each route, whatever its id and its texts. One that is hidden goes by its id."""
    episodes = (entry.episode for entry in entries)
    return {f"{e.scan} {' '.join(e.path) if len(e.path) > 1 else e.path_id}" for e in episodes}


def content_digest(keys: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(keys)).encode()).hexdigest()[:12]


def checksums(keys: Iterable[str]) -> list[int]:
    return [zlib.crc32(key.encode()) for key in keys]


def _in_release(
    splits: Sequence[OfficialSplit], instructions: Counter[int], routes: set[int], items: Any
) -> tuple[int, SplitMatch]:
    """Return how many instructions or routes one release accounts for, and what that makes them."""
    left, sources, changed, shared = instructions, [], [], 0
    for split in splits:
        if taken := left & Counter(items[f"{split.name} instructions"].tolist()):
            left = left - taken
            sources.append(split)
    if not left:
        return instructions.total() + len(routes) + 1, SplitMatch("subset", tuple(sources))
    for split in splits:
        theirs = items[f"{split.name} routes"].tolist()
        common = len(routes.intersection(theirs))
        shared += common
        if common:
            changed.append((split, 2 * common > len(theirs)))
    # Generated routes may meet a few official ones by chance.
    made_from = tuple(split for split, most in changed if most or 2 * shared > len(routes))
    if not made_from:
        return 0, SplitMatch("unknown")
    return instructions.total() - left.total() + shared, SplitMatch("altered", made_from)


def match_splits(
    layout: str, entries: Sequence[Entry], keys: Sequence[str], digest: str
) -> SplitMatch:
    """Say whether entries, with these instruction keys and their digest, are a published split."""
    splits = [OfficialSplit(**split) for split in _known()["splits"] if split["layout"] == layout]
    for split in splits:
        if split.digest == digest:
            return SplitMatch("official", (split,))
    scans = {entry.episode.scan for entry in entries}
    if not splits or all(map(scans.isdisjoint, scans_by_split().values())):
        return SplitMatch("unknown")
    instructions, routes = Counter(checksums(keys)), set(checksums(route_keys(entries)))
    with np.load(ITEMS_FILE) as items:
        found = [
            _in_release([s for s in splits if s.release == release], instructions, routes, items)
            for release in dict.fromkeys(split.release for split in splits)
        ]
    return max(found, key=lambda pair: pair[0])[1]
