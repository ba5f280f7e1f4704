"""Instructions as their authors wrote them, cut at direction phrases or at a checker's doubts."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from wayword.features.text import Span, tokenize
from wayword.scoring.protocols import prepare
from wayword.scoring.verdicts import FLAG_THRESHOLD
from wayword.training.checker import claims

Phrase = Mapping[str, Any]
"""A row of a score file's ``candidate_phrases`` or ``reference_phrases``."""
Claim = Mapping[str, Any]
"""A row of its ``spans``."""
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


def _doubt(flagged: Sequence[Claim], suggestion: str | None) -> dict[str, Any]:
    return {
        "start": flagged[0]["start"],
        "end": flagged[-1]["end"],
        "wrong": round(max(claim["wrong"] for claim in flagged), 2),
        "suggestion": suggestion,
        "steps": sorted({step for claim in flagged for step in claim["steps"] or ()}),
        "evidence": [*dict.fromkeys(filter(None, (claim["evidence"] for claim in flagged)))],
    }


def _doubts(tokens: Sequence[str], judged: Sequence[Claim]) -> list[dict[str, Any]]:
    """Join flagged claims into doubts whose suggestions can all be followed together.

    Only whole clauses are to be left out, and those that follow each other are one doubt.
    """
    sizes = (sum(len(p.words) for p in clause) for clause in claims.clauses(claims.pieces(tokens)))
    found: list[dict[str, Any]] = []
    needless: list[Claim] = []
    for first, end in pairwise(accumulate(sizes, initial=0)):
        own = [claim for claim in judged if first <= claim["start"] < end]
        flagged = [claim for claim in own if claim["wrong"] > FLAG_THRESHOLD]
        if own and flagged == own and not any(claim["suggestion"] for claim in own):
            found[len(found) - bool(needless) :] = [_doubt(needless := needless + own, "")]
        else:
            found += [_doubt([claim], claim["suggestion"] or None) for claim in flagged]
            needless = []
    return found


def checked_text(text: str, judged: Sequence[Claim], short: float | None) -> dict[str, Any]:
    """Return a checker's doubts about a text, with the text cut at them."""
    doubts = _doubts(tokens := tokenize(text), judged)
    return {
        "pieces": pieces_at(text, tokens, [(doubt["start"], doubt["end"]) for doubt in doubts]),
        "doubts": doubts,
        "flagged": sum(claim["wrong"] > FLAG_THRESHOLD for claim in judged),
        "claims": len(judged),
        "short": short if (short or 0) > FLAG_THRESHOLD else None,
    }
