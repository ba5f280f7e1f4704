"""Instructions as their authors wrote them, cut into pieces at their direction phrases."""

from collections.abc import Mapping, Sequence
from typing import Any

from wayword.features.text import Span
from wayword.scoring.protocols import prepare

Phrase = Mapping[str, Any]
"""A row of a score file's ``candidate_phrases`` or ``reference_phrases``."""
Piece = tuple[str, int | None]
"""Text, and the number of the phrase that it is, if any."""


def _offsets(text: str, tokens: Sequence[str]) -> list[tuple[int, int]]:
    """Find each token in its text. One that the tokeniser respelled gets an empty range."""
    # Character by character, since a few grow when they are lowered.
    lowered = "".join(character.lower()[0] for character in text)
    ranges, at = [], 0
    for token in tokens:
        start = lowered.find(token, at)
        if start >= 0:
            at = start + len(token)
        ranges.append((start if start >= 0 else at, at))
    return ranges


def pieces(text: str, tokens: Sequence[str], phrases: Sequence[Phrase]) -> list[Piece]:
    """Cut a text at its direction phrases."""
    spans = [(p["position"], p["position"] + len(p["phrase"].split(" "))) for p in phrases]
    return pieces_at(text, tokens, spans)


def pieces_at(text: str, tokens: Sequence[str], spans: Sequence[Span]) -> list[Piece]:
    """Cut a text so that its pieces join to it again. An overlap goes to the earlier span."""
    ranges = _offsets(text, tokens)
    cut: list[Piece] = []
    at = 0
    for number, (first, after) in enumerate(spans):
        start, end = max(at, ranges[first][0]), ranges[after - 1][1]
        if end > start:
            cut += [(text[at:start], None), (text[start:end], number)]
            at = end
    return [piece for piece in (*cut, (text[at:], None)) if piece[0]]


def _holds(tokens: Sequence[str], phrase: Phrase) -> bool:
    words: list[str] = phrase["phrase"].split()
    return list(tokens[phrase["position"] :][: len(words)]) == words


def reference_pieces(texts: Sequence[str], phrases: Sequence[Phrase]) -> list[list[Piece]]:
    """Mark the phrases of SPICE-D's best reference.

    A score file does not say which that was, so they are marked only where one text alone fits.
    """
    tokens = [line.split() for line in prepare(texts, "r2r")]
    fitting = [i for i, words in enumerate(tokens) if all(_holds(words, p) for p in phrases)]
    return [
        pieces(text, tokens[i], phrases) if phrases and fitting == [i] else [(text, None)]
        for i, text in enumerate(texts)
    ]
