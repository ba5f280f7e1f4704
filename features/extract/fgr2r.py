"""Agreement of our sub-instructions with those of FGR2R (Hong et al. 2020)."""

import ast
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from wayword.features.episodes import parse_episodes
from wayword.features.errors import WaywordError
from wayword.features.extract.subinstructions import Span
from wayword.features.records import read_json
from wayword.features.text import is_word, tokenize

_MAX_LITERAL = 1 << 20


class Chunked(NamedTuple):
    path_id: str
    text: str
    chunks: list[list[str]]
    """Lemmas, without punctuation."""


class Agreement(NamedTuple):
    boundary_f1: float
    """Over the cuts between chunks, pooled. The two ends of an instruction do not count."""
    equal_count: float
    """The share of instructions with as many chunks as in FGR2R."""


def read_fgr2r(path: Path) -> list[Chunked]:
    """Read ``new_instructions``, a Python literal inside a string, without running it."""
    items = read_json(path)
    found: list[Chunked] = []
    for item, episode in zip(items, parse_episodes(items, path), strict=True):
        try:
            literal = ast.literal_eval(item["new_instructions"][:_MAX_LITERAL])
            texts = [[[w.lower() for w in chunk] for chunk in text] for text in literal]
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError, MemoryError):
            raise WaywordError(
                f"{path}, path {episode.path_id}: new_instructions must be a string that holds "
                "nested lists of words."
            ) from None
        # FGR2R leaves out a path's fourth instruction.
        pairs = zip(episode.instructions, texts, strict=False)
        found.extend(Chunked(episode.path_id, text, chunks) for text, chunks in pairs)
    return found


def _reference_cuts(words: Sequence[str], chunks: Sequence[Sequence[str]]) -> set[int]:
    """Return FGR2R's cuts as positions in ``words``, aligning its lemmas to them."""
    lemmas = [lemma for chunk in chunks for lemma in chunk]
    place = [len(words)] * (len(lemmas) + 1)
    for _, a, a_end, b, b_end in SequenceMatcher(None, lemmas, words, False).get_opcodes():
        for i in range(a, a_end):
            place[i] = min(b + i - a, max(b, b_end - 1))
    return {place[cut] for cut in accumulate(len(chunk) for chunk in chunks[:-1])}


def agreement(references: Sequence[Chunked], spans: Sequence[Sequence[Span]]) -> Agreement:
    """Compare the spans of each instruction with FGR2R's chunks. A cut must be at the same word."""
    shared = total = equal = 0
    for reference, ours in zip(references, spans, strict=True):
        tokens = tokenize(reference.text)
        words_before = [0, *accumulate(map(is_word, tokens))]
        cuts = {words_before[start] for start, _ in ours[1:]}
        theirs = _reference_cuts([token for token in tokens if is_word(token)], reference.chunks)
        shared += len(cuts & theirs)
        total += len(cuts) + len(theirs)
        equal += len(ours) == len(reference.chunks)
    return Agreement(2 * shared / total if total else 1.0, equal / len(references))
