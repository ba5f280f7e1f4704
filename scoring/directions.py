"""Direction phrases, and their order-aware match with references (KEFA section 4.2)."""

import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint, read_text
from wayword.features.support.locations import locate
from wayword.scoring.ngrams import common_lengths
from wayword.scoring.protocols import Protocol, prepare

_PACKAGED = Path(__file__).parent / "lexicons"


class Phrase(NamedTuple):
    position: int
    """Of its first token, from 0."""
    text: str
    direction: str


@dataclass(frozen=True)
class Lexicon:
    directions: dict[str, str]
    """By tokenised phrase."""
    name: str

    @property
    def is_own(self) -> bool:
        """Whether it is the user's, and so may be in any language."""
        return self.name.startswith("own@")

    @cached_property
    def _by_first_word(self) -> dict[str, list[list[str]]]:
        index: dict[str, list[list[str]]] = {}
        for words in sorted((phrase.split() for phrase in self.directions), key=len, reverse=True):
            index.setdefault(words[0], []).append(words)
        return index

    def find(self, text: str) -> list[Phrase]:
        """List a tokenised text's phrases. Of two that start together, the longer counts."""
        tokens, index = text.split(), self._by_first_word
        found = []
        for start in (i for i, token in enumerate(tokens) if token in index):
            for words in index[tokens[start]]:
                if tokens[start : start + len(words)] == words:
                    phrase = " ".join(words)
                    found.append(Phrase(start, phrase, self.directions[phrase]))
                    break
        return found


def load_lexicon(source: str | Path, protocol: Protocol) -> Lexicon:
    """Read a packaged lexicon by name, or a TOML file of ``direction = ["phrase", ...]``."""
    packaged = {path.stem: path for path in sorted(_PACKAGED.glob("*.toml"))}
    path = packaged.get(str(source).lower(), locate(source))
    if not path.exists():
        raise WaywordError(f"The lexicon {source} is not a file, nor one of {listing(packaged)}.")
    example = 'Write a line for each direction, such as: left = ["turn left", "go left"]'
    try:
        table = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise WaywordError(f"{path} is not valid TOML ({error}). {example}") from None
    directions: dict[str, str] = {}
    for key, phrases in table.items():
        direction = key.strip().lower()
        if not isinstance(phrases, list) or not all(isinstance(p, str) for p in phrases):
            raise WaywordError(f"{path}: {key} is not a list of phrases. {example}")
        for phrase in prepare(phrases, protocol):
            if not phrase:
                raise WaywordError(f"{path}: {key} holds a phrase with no word. Remove it.")
            if directions.setdefault(phrase, direction) != direction:
                raise WaywordError(
                    f"{path}: {phrase!r} is both {directions[phrase]} and {key}. Keep one."
                )
    if not directions:
        raise WaywordError(f"{path} holds no phrase. {example}")
    # Named by content, so that equal lexicons compare and an edited one does not.
    return Lexicon(
        directions,
        f"{path.stem if path.parent == _PACKAGED else 'own'}@{fingerprint(directions)[:8]}",
    )


def in_order(said: Sequence[str], allowed: Sequence[Sequence[str]]) -> list[int | None]:
    """Match directions, in order, to slots that each allow some, by a longest common subsequence.

    Returns the slot of each direction, or None. Where there is a choice, earlier ones match.
    """
    rest = [[0] * (len(allowed) + 1) for _ in range(len(said) + 1)]
    for i in reversed(range(len(said))):
        for j in reversed(range(len(allowed))):
            fits = said[i] in allowed[j]
            rest[i][j] = rest[i + 1][j + 1] + 1 if fits else max(rest[i + 1][j], rest[i][j + 1])
    slots: list[int | None] = [None] * len(said)
    i = j = 0
    while rest[i][j]:
        if said[i] in allowed[j]:
            slots[i] = j
            i, j = i + 1, j + 1
        elif rest[i][j + 1] == rest[i][j]:
            j += 1
        else:
            i += 1
    return slots


class Directions(NamedTuple):
    """A candidate's phrases, beside those of the reference that they agree with best."""

    said: list[Phrase]
    best: list[Phrase]
    matches: dict[int, int]
    """The place in ``best`` of each of ``said`` that is in their longest common subsequence."""


def best_reference(candidate: Sequence[Phrase], references: Sequence[Sequence[Phrase]]) -> int:
    """Return the reference with the best direction-only F1; the first, on ties."""
    said = [phrase.direction for phrase in candidate]
    common = common_lengths(said, [[phrase.direction for phrase in r] for r in references])
    scores = [n and n / (len(said) + len(r)) for n, r in zip(common, references, strict=True)]
    return scores.index(max(scores))


def match_directions(said: list[Phrase], references: Sequence[list[Phrase]]) -> Directions:
    best = references[best_reference(said, references)]
    slots = in_order([p.direction for p in said], [(p.direction,) for p in best])
    return Directions(said, best, {i: slot for i, slot in enumerate(slots) if slot is not None})


def phrase_rows(
    phrases: Sequence[Phrase], matched: Collection[int], marks: Sequence[bool | None] = ()
) -> list[Any]:
    """Return phrases as a score file holds them. ``marks`` say which match the route."""
    return [(*p, i in matched, marks[i] if marks else None) for i, p in enumerate(phrases)]
