"""Agreement of our sub-instructions with those of FGR2R (Hong et al. 2020)."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.datasets.reading import parse_episodes
from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import read_json
from wayword.features.text import Span, is_word, tokenize

_MAX_LITERAL = 1 << 20


class Chunked(NamedTuple):
    episode: Episode
    text: str
    chunks: list[list[str]]
    """Lemmas, without punctuation."""
    ranges: list[list[int]]
    """Each chunk's first and last viewpoint, from 1, as people labelled them. Empty if not read."""


class ChunkAgreement(NamedTuple):
    boundary_f1: float
    """Over the cuts between chunks, pooled. The two ends of an instruction do not count."""
    equal_count: float
    """The share of instructions with as many chunks as in FGR2R."""


def _ranges(item: Any, number: int, chunks: int, episode: Episode, path: Path) -> list[list[int]]:
    with suppress(LookupError, TypeError, ValueError):
        ranges = [[int(first), int(last)] for first, last in item["chunk_view"][number]]
        if len(ranges) == chunks > 0 and all(1 <= a <= b <= len(episode.path) for a, b in ranges):
            return ranges
    raise WaywordError(
        f"{path}, path {episode.path_id}: chunk_view must give a first and last viewpoint for each "
        "chunk. Use FGR2R's file of a validation split."
    )


def read_fgr2r(path: Path, with_ranges: bool = False) -> list[Chunked]:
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
        for number, (text, chunks) in enumerate(zip(episode.instructions, texts, strict=False)):
            ranges = _ranges(item, number, len(chunks), episode, path) if with_ranges else []
            found.append(Chunked(episode, text, chunks, ranges))
    return found


def _reference_cuts(words: Sequence[str], chunks: Sequence[Sequence[str]]) -> list[int]:
    """Return FGR2R's cuts as positions in ``words``, aligning its lemmas to them."""
    lemmas = [lemma for chunk in chunks for lemma in chunk]
    place = [len(words)] * (len(lemmas) + 1)
    for _, a, a_end, b, b_end in SequenceMatcher(None, lemmas, words, False).get_opcodes():
        for i in range(a, a_end):
            place[i] = min(b + i - a, max(b, b_end - 1))
    return [place[cut] for cut in accumulate(len(chunk) for chunk in chunks[:-1])]


def reference_spans(reference: Chunked) -> list[Span]:
    """Return FGR2R's chunks as spans of the speaker's tokens, each at least one token long."""
    tokens = tokenize(reference.text)
    words = [i for i, token in enumerate(tokens) if is_word(token)]
    cuts = _reference_cuts([tokens[i] for i in words], reference.chunks)
    starts = [0]
    for left, cut in zip(range(len(cuts), 0, -1), cuts, strict=True):
        starts.append(min(max([*words, len(tokens)][cut], starts[-1] + 1), len(tokens) - left))
    return list(pairwise([*starts, len(tokens)]))


def agreement(references: Sequence[Chunked], spans: Sequence[Sequence[Span]]) -> ChunkAgreement:
    """Compare the spans of each instruction with FGR2R's chunks. A cut must be at the same word."""
    shared = total = equal = 0
    for reference, ours in zip(references, spans, strict=True):
        tokens = tokenize(reference.text)
        words_before = [0, *accumulate(map(is_word, tokens))]
        cuts = {words_before[start] for start, _ in ours[1:]}
        theirs = set(_reference_cuts(list(filter(is_word, tokens)), reference.chunks))
        shared += len(cuts & theirs)
        total += len(cuts) + len(theirs)
        equal += len(ours) == len(reference.chunks)
    return ChunkAgreement(2 * shared / total if total else 1.0, equal / len(references))
