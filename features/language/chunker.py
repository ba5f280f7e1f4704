"""Cutting a parsed sentence into sub-instructions, by the rules of FGR2R (Hong et al. 2020).

The parse must be in Universal Dependencies version 2, where "and" hangs from the conjunct that
follows it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wayword.features.text import is_word

_CLAUSES = {"root", "parataxis"}
_MANNER = {"advmod", "xcomp"}
_LANDMARKS = {"obj", "obl", "nmod"}
_LINKS = {"and", "then"}


class Word(NamedTuple):
    text: str
    """Lower case."""
    head: int
    """Position in the sentence, from 0; -1 for the root."""
    relation: str
    """Without its subtype: ``obl``, not ``obl:tmod``."""


def _conjuncts(words: Sequence[Word]) -> list[int]:
    """Return the positions of the actions that are coordinated with the main one."""
    main = {0} | {i for i, word in enumerate(words) if word.relation in _CLAUSES}
    found = []
    for i, word in enumerate(words):
        if word.relation == "conj" and word.head in main:
            main.add(i)
            found.append(i)
    return found


def _proposals(words: Sequence[Word]) -> Iterator[tuple[int, bool]]:
    """Yield each position where a new action may begin, and whether it is a conjunct."""
    waiting = _conjuncts(words)
    in_clause = False
    for i, word in enumerate(words):
        if waiting and waiting[0] in (i, word.head):
            waiting.pop(0)
            yield i, True
        elif word.relation in _CLAUSES and in_clause:
            yield i, False
        in_clause = in_clause or word.relation in _CLAUSES


def _is_bare_turn(chunk: Sequence[Word], before_conjunct: bool) -> bool:
    """Say whether a chunk, such as "turn left", names no place and so covers no movement."""
    relations = {word.relation for word in chunk}
    short = len(chunk) < 4 or not before_conjunct
    return short and bool(relations & _MANNER) and not relations & _LANDMARKS


def chunk_starts(sentences: Sequence[Sequence[Word]]) -> list[int]:
    """Return where each sub-instruction begins, as positions in the joined sentences."""
    starts: list[int] = []
    closed: list[Word] = []
    offset = 0
    for words in sentences:
        start = 0
        for position, before_conjunct in [*_proposals(words), (len(words), False)]:
            # Punctuation stays with the words before it.
            while position < len(words) and not is_word(words[position].text):
                position += 1
            chunk = [word for word in words[start:position] if is_word(word.text)]
            at_end = position == len(words)
            if len(chunk) < 2:
                continue
            if at_end or not _is_bare_turn(chunk, before_conjunct):
                starts.append(offset + start)
            elif not (closed and (closed[-1].text in _LINKS or chunk[0].text in _LINKS)):
                continue
            closed, start = chunk, position
        offset += len(words)
    # Words before the first chunk belong to it.
    return [0, *starts[1:]] if offset else []
