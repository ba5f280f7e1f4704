"""Sub-instructions, as spans of the speaker's tokens."""

from collections.abc import Sequence
from itertools import pairwise

from wayword.features.language.chunker import Word, chunk_starts
from wayword.features.language.parsers import Parser
from wayword.features.support.progress import progress
from wayword.features.text import Span, is_word, tokenize

_BATCH = 4000


def split_sentences(tokens: Sequence[str]) -> list[tuple[str, ...]]:
    """Cut before each word that follows a full stop, question mark or exclamation mark."""
    sentences: list[list[str]] = []
    ended = True
    for i, token in enumerate(tokens):
        if not sentences or (ended and is_word(token)):
            sentences.append([])
            ended = False
        sentences[-1].append(token)
        decimal = 0 < i < len(tokens) - 1 and tokens[i - 1].isdigit() and tokens[i + 1].isdigit()
        ended = ended or (not decimal and any(mark in token for mark in ".?!"))
    return [tuple(sentence) for sentence in sentences]


def subinstruction_spans(instructions: Sequence[str], parser: Parser) -> list[list[Span]]:
    """Return the spans of each instruction. A sentence that repeats is parsed once."""
    texts = [split_sentences(tokenize(text)) for text in instructions]
    unique = list(dict.fromkeys(sentence for text in texts for sentence in text))
    parses: dict[tuple[str, ...], list[Word]] = {}
    with progress("sub-instructions", len(unique), "sentence") as bar:
        for start in range(0, len(unique), _BATCH):
            batch = unique[start : start + _BATCH]
            parses.update(zip(batch, parser.parse(batch), strict=True))
            bar.update(len(batch))
    return [
        list(pairwise([*chunk_starts([parses[s] for s in text]), sum(map(len, text))]))
        for text in texts
    ]
