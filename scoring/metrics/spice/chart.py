"""Exhaustive CKY search in a binarised PCFG, with the very scores and ties of CoreNLP 3.6's.

A chart holds a batch of sentences. It has a table for each width of span, with a row for each
state, and in that an entry for each start and sentence. One instruction therefore applies a rule to
many spans. Each state also has a narrowest and a widest span, which bound the splits worth trying:
a tag has width 1, and many states are absent.

Scores are float32 logarithms, summed as (rule + left) + right, and an absent one is minus infinity.
A sentence's last word is its boundary. Only the root's rules take that, and no rule takes the root,
so the chart needs no span that joins the boundary to another word.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from wayword.scoring.metrics.spice.lanes import (
    LANES,
    any_finite,
    first,
    larger,
    load,
    plus,
    spread,
    store,
)

Numbers = NDArray[np.int32]
Scores = NDArray[np.float32]

CLOSE, WORD = -1, -2
"""In a tree's listing, a state's number opens its bracket. These close one, and mark a word."""
_NONE = np.float32(-np.inf)
_UNSEEN = 1 << 20

# Without reference counts, which would cost more than the arithmetic. So none of these allocates.
_compiled: Any = njit(cache=True, nogil=True, _nrt=False, no_cfunc_wrapper=True)
# A first run pays for compiling, so this kind has no way in from Python.
_inner: Any = njit(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)

RULE = np.dtype(
    [("parent", np.int32), ("left", np.int32), ("right", np.int32), ("score", np.float32)]
)
"""A unary rule's right child is -1."""
Rules = NDArray[np.void]


class Grammar(NamedTuple):
    binary: Rules
    """The rules that fill the chart, by parent. They give the same scores as those of ``rules``."""
    first_binary: Numbers
    """Those of state s are ``first_binary[s]`` to ``first_binary[s + 1]``."""
    rules: Rules
    """Each state's binary and then its unary rules, in the order that decides ties."""
    first: Numbers
    """The rules of state s are ``first[s]`` to ``first[s + 1]``."""
    closed: Rules
    """The best chain of unary rules for each pair of states, in the children's order. The rules of
    the states that ``binary`` adds to the grammar come last."""
    is_tag: NDArray[np.bool_]
    root: int


class Chart(NamedTuple):
    """A score is at ``table[width] + state * row[width] + start * sentences + sentence``."""

    scores: Scores
    table: NDArray[np.int64]
    row: NDArray[np.int64]
    sentences: int
    narrowest: Numbers
    widest: Numbers
    """Rows outside a state's two bounds hold nothing."""


def aligned(count: int) -> Scores:
    """Allocate floats that begin a cache line, so that fewer vectors lie across two."""
    spare = np.empty(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


def new_chart(grammar: Grammar, tags: Scores, memory: Scores) -> Chart:
    """Return the chart of some sentences, given the scores of their tags, (tags, words, sentences).

    Each sentence takes about 29 KB times the square of the number of words. The chart takes over
    ``memory`` if that is large enough, since new pages are slow to touch.
    """
    states, (_, words, sentences) = len(grammar.is_tag), tags.shape
    entries = sentences * np.array([0, words, *range(words - 2, 0, -1)])
    row = -(-entries // LANES) * LANES
    table = states * np.cumsum([0, *row])
    if len(memory) < table[-1] + LANES:
        memory = aligned(table[-1] + LANES)
    first_rows = memory[: table[2]].reshape(states, -1)
    first_rows.fill(_NONE)
    first_rows[grammar.is_tag, : words * sentences] = tags.reshape(len(tags), -1)
    bounds = np.full(states, _UNSEEN, np.int32), np.zeros(states, np.int32)
    return Chart(memory, table, row, sentences, *bounds)


@_inner
def _clear(scores: Scores, at: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(scores, at + i, spread(_NONE))


@_compiled
def fill(grammar: Grammar, chart: Chart) -> None:
    """Find the best score of each state over each span, from the narrowest spans to the widest.

    Half the states never occur in a batch, so a row is cleared only once its state may.
    """
    scores, table, row, sentences, narrowest, widest = chart
    words = len(row)
    for width in range(1, words):
        count = sentences * (words if width == 1 else words - width)
        # Unsigned, an index needs no test for counting from the end.
        for state in range(np.uint32(len(widest))):
            at, begun = table[width] + state * row[width], width == 1
            if widest[state] and not grammar.is_tag[state]:
                _clear(scores, at, count)
                begun = True
            for number in range(grammar.first_binary[state], grammar.first_binary[state + 1]):
                rule = grammar.binary[np.uint32(number)]
                left, right, score = np.uint32(rule.left), np.uint32(rule.right), spread(rule.score)
                split = max(narrowest[left], width - widest[right])
                last = min(widest[left], width - narrowest[right])
                if split <= last and not begun:
                    _clear(scores, at, count)
                    begun = True
                while split <= last:
                    rest = np.uint32(width - split)
                    a = table[np.uint32(split)] + left * row[np.uint32(split)]
                    b = table[rest] + right * row[rest] + split * sentences
                    i = 0
                    while i < count:
                        total = plus(plus(score, load(scores, a + i)), load(scores, b + i))
                        store(scores, at + i, larger(total, load(scores, at + i)))
                        i += LANES
                    split += 1
            # A row's last vector may run past its entries, and holds nothing of use there.
            best = spread(_NONE)
            for i in range(0, count if begun else 0, LANES):
                best = larger(first(load(scores, at + i), count - i), best)
            if any_finite(best):
                narrowest[state], widest[state] = min(narrowest[state], width), width
        # One pass in the children's order, in place, so a raised state passes its score on.
        for rule in grammar.closed:
            left, parent = np.uint32(rule.left), np.uint32(rule.parent)
            if widest[left] == width:
                a, at = table[width] + left * row[width], table[width] + parent * row[width]
                if not widest[parent]:
                    _clear(scores, at, count)
                    narrowest[parent] = width
                widest[parent] = width
                for i in range(0, count, LANES):
                    total = plus(load(scores, a + i), spread(rule.score))
                    store(scores, at + i, larger(total, load(scores, at + i)))


@_inner
def _score(chart: Chart, sentence: int, state: int, start: int, end: int) -> float:
    if chart.narrowest[state] <= end - start <= chart.widest[state]:
        at = chart.table[end - start] + state * chart.row[end - start]
        return np.float64(chart.scores[at + start * chart.sentences + sentence])
    return -np.inf


@_compiled
def best_tree(
    grammar: Grammar, chart: Chart, sentence: int, words: int, stack: Numbers, listing: Numbers
) -> int:
    """List a sentence's best tree. Return the listing's length: 0 if there is no parse or no room.

    Each node takes the rule and split with the best float64 sum, and the first of those that tie.
    """
    length, top = 0, 3
    stack[0], stack[1], stack[2] = grammar.root, 0, words
    while top:
        if length + 2 > len(listing) or top + 9 > len(stack):
            return 0
        top -= 3
        state, start, end = np.int64(stack[top]), np.int64(stack[top + 1]), np.int64(stack[top + 2])
        listing[length] = state
        length += 1
        if state < 0:
            continue
        best, left, right, middle = -np.inf, WORD, -1, int(end)
        if grammar.is_tag[state]:
            best = _score(chart, sentence, state, start, end)
        # The unary rules come last, as a split at the end.
        for split in range(start + 1, end + 1):
            for rule in grammar.rules[grammar.first[state] : grammar.first[state + 1]]:
                if (rule.right < 0) == (split == end):
                    total = rule.score + _score(chart, sentence, np.int64(rule.left), start, split)
                    if split < end and total > -np.inf:
                        total += _score(chart, sentence, np.int64(rule.right), split, end)
                    if total > best:
                        best, left, right, middle = total, rule.left, rule.right, split
        if best == -np.inf:
            return 0
        stack[top] = CLOSE
        top += 3
        if right >= 0:
            stack[top], stack[top + 1], stack[top + 2] = right, middle, end
            top += 3
        stack[top], stack[top + 1], stack[top + 2] = left, start, middle
        top += 3
    return length
