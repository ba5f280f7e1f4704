"""Exhaustive CKY search in a binarised PCFG, with the very scores and ties of CoreNLP 3.6's.

A state's scores lie together, a row for each width of span and an entry for each start. One
instruction therefore applies a rule to eight spans. Each state also has a narrowest and a widest
span, which bound the splits worth trying: a tag has width 1, and many states are absent.

Scores are float32 logarithms, summed as (rule + left) + right, and an absent one is minus infinity.
The last word is the sentence's boundary, which no span includes but its own and the whole.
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
_compiled: Any = njit(cache=True, nogil=True, _nrt=False)


class Rules(NamedTuple):
    """Rules in groups. Group g is ``first[g]`` to ``first[g + 1]``, and is about state g."""

    first: Numbers
    parent: Numbers
    left: Numbers
    right: Numbers
    """-1 in a unary rule."""
    score: Scores


class Grammar(NamedTuple):
    binary: Rules
    """By the child that binarisation made, so that its scores are read once for all its rules."""
    closed: Rules
    """The best chain of unary rules for each pair of states, by child."""
    by_parent: Rules
    """The binary and then the unary rules of each state, in the order that decides ties."""
    is_tag: NDArray[np.bool_]
    root: int


class Chart(NamedTuple):
    """A sentence's scores. That of a span is at ``state * size + row[width] + start``."""

    scores: Scores
    size: int
    row: NDArray[np.int64]
    narrowest: Numbers
    widest: Numbers
    """Rows outside a state's two bounds hold nothing, and are not read."""
    new: Scores
    """The row that is being found: (blocks of eight starts, states, 8)."""
    chosen: NDArray[np.uint32]
    """(2, rules): room for the lists of the rules that can apply."""


def _aligned(count: int) -> Scores:
    """Allocate floats that begin a cache line, so that no vector lies across two."""
    spare = np.empty(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


def empty_chart(grammar: Grammar, words: int, used: Chart | None = None) -> Chart:
    """Return a chart, which takes about 26 KB times the square of the number of words.

    It takes over the memory of a ``used`` one that is large enough: new pages are slow to touch.
    """
    states, row = len(grammar.is_tag), np.cumsum([0, 0, *range(words, 0, -1)])
    size, lanes = int(row[-1]) + 2 * LANES, -(-words // LANES) * LANES
    (new := _aligned(states * lanes)).fill(_NONE)
    return Chart(
        used.scores if used and len(used.scores) >= states * size else _aligned(states * size),
        size,
        row,
        np.full(states, _UNSEEN, np.int32),
        np.zeros(states, np.int32),
        new,
        np.empty((2, len(grammar.binary.left) + 1), np.uint32),
    )


@_compiled
def _choose_rules(rules: Rules, chart: Chart, width: int) -> tuple[int, int]:
    """List the rules that have one split to try, and those that have several. Return how many.

    This does not branch on the data: a wrong guess costs a processor more than a rule's sums do.
    """
    narrowest, widest, one, several = chart.narrowest, chart.widest, 0, 0
    for rule in range(np.uint32(len(rules.left))):
        # Unsigned, an index needs no test for counting from the end.
        left, right = np.uint32(rules.left[rule]), np.uint32(rules.right[rule])
        least = max(narrowest[left], width - widest[right])
        most = min(widest[left], width - narrowest[right])
        chart.chosen[0, np.uint32(one)] = chart.chosen[1, np.uint32(several)] = rule
        one += least == most
        several += least < most
    return one, several


@_compiled
def _one_split(rules: Rules, chart: Chart, count: int, width: int, start: int) -> None:
    """Apply the rules that have one split to try, as a tag's do, to eight spans."""
    scores, row, block = chart.scores, chart.row, start * len(chart.widest)
    for rule in chart.chosen[0, :count]:
        left, right = np.uint32(rules.left[rule]), np.uint32(rules.right[rule])
        split = max(chart.narrowest[left], width - chart.widest[right])
        a = load(scores, left * chart.size + row[np.uint32(split)] + start)
        b = load(scores, right * chart.size + row[np.uint32(width - split)] + start + split)
        at = block + LANES * np.uint32(rules.parent[rule])
        store(
            chart.new, at, larger(plus(plus(spread(rules.score[rule]), a), b), load(chart.new, at))
        )


@_compiled
def _several_splits(rules: Rules, chart: Chart, count: int, width: int, starts: int) -> int:
    """Apply the other rules to all spans of a width, and return the number of splits tried."""
    scores, words, splits = chart.scores, len(chart.row) - 2, 0
    for rule in chart.chosen[1, :count]:
        left, right = np.uint32(rules.left[rule]), np.uint32(rules.right[rule])
        least = max(chart.narrowest[left], width - chart.widest[right])
        most = min(chart.widest[left], width - chart.narrowest[right])
        score, start, splits = spread(rules.score[rule]), 0, splits + most - least + 1
        while start < starts:
            at = start * len(chart.widest) + LANES * np.uint32(rules.parent[rule])
            a = left * chart.size + chart.row[np.uint32(least)] + start
            b = right * chart.size + chart.row[np.uint32(width - least)] + start + least
            best, split = load(chart.new, at), least
            while split <= most:
                best = larger(plus(plus(score, load(scores, a)), load(scores, b)), best)
                # On to the left child's next row, and back to the right child's last.
                a += words - split + 1
                b -= words - width + split + 1
                split += 1
            store(chart.new, at, best)
            start += LANES
    return splits


@_compiled
def _unary_step(rules: Rules, new: Scores) -> None:
    """Make one pass in the children's order, in place, so a raised state passes its score on."""
    for rule in range(np.uint32(len(rules.left))):
        child, at = LANES * np.uint32(rules.left[rule]), LANES * np.uint32(rules.parent[rule])
        store(new, at, larger(plus(load(new, child), spread(rules.score[rule])), load(new, at)))


@_compiled
def _keep(chart: Chart, width: int, start: int, starts: int) -> None:
    """Move eight new spans into the chart. They may run into the next row, which comes later."""
    block, place = start * len(chart.widest), chart.row[width] + start
    for state in range(np.uint32(len(chart.widest))):
        values = first(load(chart.new, block + LANES * state), starts - start)
        store(chart.scores, state * chart.size + place, values)
        store(chart.new, block + LANES * state, spread(_NONE))
        found = width * any_finite(values)
        chart.widest[state] = max(chart.widest[state], found)
        chart.narrowest[state] = min(chart.narrowest[state], found + _UNSEEN * (found == 0))


@_compiled
def fill(grammar: Grammar, chart: Chart, word: Numbers, state: Numbers, score: Scores) -> int:
    """Fill a chart from its words' cells, given as entries. Return the number of sums made."""
    words, states, summed = len(chart.row) - 2, len(chart.widest), 0
    for entry in range(len(word)):
        block, lane = divmod(word[entry], LANES)
        chart.new[LANES * (block * states + state[entry]) + lane] = score[entry]
    for start in range(0, words, LANES):
        _keep(chart, 1, start, words)
    for width in range(2, words + 1):
        starts = max(words - width, 1)
        one, several = _choose_rules(grammar.binary, chart, width)
        splits = one + _several_splits(grammar.binary, chart, several, width, starts)
        summed += 2 * splits * starts
        for start in range(0, starts, LANES):
            _one_split(grammar.binary, chart, one, width, start)
            _unary_step(grammar.closed, chart.new[start * states :])
        for start in range(0, words - width + 1, LANES):
            _keep(chart, width, start, starts)
    return summed


@_compiled
def _score(chart: Chart, state: int, start: int, end: int) -> float:
    if chart.narrowest[state] <= end - start <= chart.widest[state]:
        return np.float64(chart.scores[state * chart.size + chart.row[end - start] + start])
    return -np.inf


@_compiled
def _best_rule(grammar: Grammar, chart: Chart, state: int, start: int, end: int) -> tuple[int, int]:
    """Return the rule and split with the best float64 sum, or -1 for a tag. The first tie wins."""
    rules, best, chosen = grammar.by_parent, -np.inf, (-1, 0)
    if end - start == 1 and grammar.is_tag[state]:
        best = _score(chart, state, start, end)
    # The unary rules come last, as a split at the end.
    for split in range(start + 1, end + 1):
        for rule in range(rules.first[state], rules.first[state + 1]):
            if (rules.right[rule] < 0) == (split == end):
                total = np.float64(rules.score[rule]) + _score(
                    chart, rules.left[rule], start, split
                )
                if split < end and total > -np.inf:
                    total += _score(chart, rules.right[rule], split, end)
                if total > best:
                    best, chosen = total, (rule, split)
    return chosen


@_compiled
def best_tree(grammar: Grammar, chart: Chart, stack: Numbers, listing: Numbers) -> int:
    """List the best tree, and return the listing's length: 0 if there is no parse or no room."""
    words, rules, length, top = len(chart.row) - 2, grammar.by_parent, 0, 3
    if _score(chart, grammar.root, 0, words) == -np.inf:
        return 0
    stack[0], stack[1], stack[2] = grammar.root, 0, words
    while top:
        if length + 2 > len(listing) or top + 9 > len(stack):
            return 0
        top -= 3
        state, start, end = stack[top], stack[top + 1], stack[top + 2]
        listing[length] = state
        length += 1
        if state < 0:
            continue
        rule, split = _best_rule(grammar, chart, state, start, end)
        stack[top] = CLOSE
        top += 3
        if rule >= 0 and split < end:
            stack[top], stack[top + 1], stack[top + 2] = rules.right[rule], split, end
            top += 3
        stack[top] = rules.left[rule] if rule >= 0 else WORD
        stack[top + 1], stack[top + 2] = start, split
        top += 3
    return length
