"""Finding the names of places in instructions, however they are spaced and punctuated."""

import unicodedata
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache

from wayword.features.streets.places import Places
from wayword.features.text import Span, tokenize

ORDINARY = frozenset(
    """a ahead an and as at ave avenue be before block building by corner down end far first for
    front go half halfway head if in intersection is it just left light little make middle near
    next of on one or past right road s second side so st step stop store straight street take
    the then there to turn two up walk way will with you your""".split()  # noqa: SIM905
)
"""Words that any instruction may hold, and that so name no place."""
_LONGEST_NAME = 14
"""In tokens."""


@lru_cache(1 << 16)
def letters(text: str) -> str:
    """Return a text's letters and digits alone, in lower case and without accents."""
    plain = unicodedata.normalize("NFKD", text.lower().replace("&", "and"))
    return "".join(filter(str.isalnum, plain))


def telling_words(text: str) -> list[str]:
    """Return the words of a name or a kind that could pick out a place."""
    return [word for word in map(letters, tokenize(text)) if word and word not in ORDINARY]


def proper_names(places: Places) -> list[str]:
    """Return each place's name as :func:`letters`, or nothing for one such as "The Park"."""
    kinds = {word for kind in set(places.kinds) for word in telling_words(kind)}
    return ["" if kinds.issuperset(telling_words(name)) else letters(name) for name in places.names]


def find_names(tokens: Sequence[str], known: Container[str]) -> Iterator[tuple[Span, str]]:
    """Yield the longest runs of tokens whose :func:`letters` are known, from left to right."""
    words, done = list(map(letters, tokens)), 0
    for start, word in enumerate(words):
        if start < done or not word:
            continue
        for end in range(min(start + _LONGEST_NAME, len(words)), start, -1):
            if words[end - 1] and (name := "".join(words[start:end])) in known:
                if not ORDINARY.issuperset(filter(None, words[start:end])):  # "be a" is no Bea
                    yield (start, done := end), name
                break
