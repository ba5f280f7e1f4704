"""Routes and their instructions, from files in R2R's layout."""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.records import as_id
from wayword.features.text import MAX_TOKENS, tokenize

MAX_STEPS = 10_000
"""The most viewpoints in one route. R4R's longest has 17."""


@dataclass(frozen=True)
class Episode:
    """A route, and the instructions that describe it."""

    path_id: str
    scan: str
    path: tuple[str, ...]
    heading: float
    """At the start, in radians."""
    instructions: tuple[str, ...]


@dataclass(frozen=True)
class BlockedEpisode(Episode):
    """An episode in which one edge cannot be walked, either way. Its path goes round that edge."""

    blocked: tuple[str, str]


def check_text(text: Any, where: object) -> str:
    """Return an instruction, refusing what is not text or is past the length limit."""
    if not isinstance(text, str):
        raise WaywordError(f"{where}: expected text, not {excerpt(text)}.")
    if len(text) > MAX_TOKENS and (len(text) > 20 * MAX_TOKENS or len(tokenize(text)) > MAX_TOKENS):
        raise WaywordError(
            f"{where}: the text is past the limit of {MAX_TOKENS:,} tokens and "
            f"{20 * MAX_TOKENS:,} characters. Shorten it."
        )
    if not text.isascii() and text.encode(errors="replace").decode() != text:
        raise WaywordError(f"{where}: the text holds half of a surrogate pair. Remove it.")
    # macOS writes an accent as a character of its own, which would cut the word in two.
    return unicodedata.normalize("NFC", text)


def parse_episode(record: dict[str, Any], where: object) -> Episode:
    """Check one R2R item. Other fields, such as ``instr_encodings``, are not read."""
    missing = [k for k in ("path_id", "scan", "path", "heading", "instructions") if k not in record]
    if missing:
        raise WaywordError(
            f"{where} lacks {listing(missing)}. An R2R item has path_id, scan, path, heading "
            "and instructions."
        )
    path_id = as_id(record["path_id"], where)
    where = f"{where} (path {path_id})"
    path, instructions = record["path"], record["instructions"]
    if not isinstance(path, list) or not 0 < len(path) <= MAX_STEPS:
        raise WaywordError(f"{where}: path must list 1 to {MAX_STEPS:,} viewpoint ids.")
    if not isinstance(instructions, list):
        instructions = [instructions]
    try:
        heading = float(record["heading"])
    except (TypeError, ValueError, OverflowError):
        heading = math.nan
    # Twice round the circle is allowed for; more than that is almost surely degrees.
    if not abs(heading) <= 4 * math.pi:
        raise WaywordError(
            f"{where}: heading must be in radians, not {excerpt(record['heading'])}."
        )
    return Episode(
        path_id,
        as_id(record["scan"], where),
        tuple(name if type(name) is str else as_id(name, where) for name in path),
        heading,
        tuple(check_text(text, where) for text in instructions),
    )


def group_by_scan(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    """Return each scan's episodes. Both the scans and their episodes keep their order."""
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.scan, []).append(episode)
    return groups
