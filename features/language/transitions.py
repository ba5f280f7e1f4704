"""Arc-standard dependency parsing (Nivre 2004) of many sentences in step.

Words count from 1. Position 0 is the root, and position -1 stands for no word.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import Ints

_LEFT, _RIGHT = 0, 1

Allowed = NDArray[np.bool_]
"""(sentences, moves): each label's left arc, each label's right arc, and then the shift."""


class _States:
    """Each sentence's stack, next word, and arcs so far."""

    def __init__(self, lengths: Ints) -> None:
        shape = len(lengths), lengths.max() + 2
        self.lengths = lengths
        # Two empty places lie under the root, so that a stack always has a top three.
        self.stack = np.full((shape[0], shape[1] + 1), -1)
        self.stack[:, 2] = 0
        self.top, self.next = np.full(shape[0], 2), np.ones(shape[0], np.int64)
        self.heads, self.labels = np.full(shape, -1), np.full(shape, -1)
        # Children join from the nearest outwards, so the outermost two are the last two.
        self.children = np.full((*shape, 2, 2), -1)

    def in_view(self, rows: Ints) -> Ints:
        """Return the positions of Chen and Manning's (2014) 18 words, (rows, 18)."""
        stacked = self.stack[rows[:, None], self.top[rows, None] + [-2, -1, 0]]
        ahead = self.next[rows, None] + [0, 1, 2]
        columns = [stacked, np.where(ahead <= self.lengths[rows, None], ahead, -1)]
        for word in (stacked[:, 2], stacked[:, 1]):
            outermost, second = self.children[rows, word].transpose(2, 0, 1)
            beyond = self.children[rows[:, None], outermost, [_LEFT, _RIGHT], 0]
            columns += [outermost, second, beyond]
        return np.concatenate(columns, axis=1)

    def allowed(self, rows: Ints, labels: int) -> Allowed:
        """Return (rows, moves). Only the last move, which joins the root, has the first label."""
        two_words, waiting = self.top[rows] > 3, self.next[rows] <= self.lengths[rows]
        allowed = np.repeat(two_words[:, None], 2 * labels + 1, axis=1)
        allowed[:, 0] = False
        allowed[:, labels] = ~two_words & ~waiting
        allowed[:, -1] = waiting
        return allowed

    def shift(self, rows: Ints) -> None:
        self.top[rows] += 1
        self.stack[rows, self.top[rows]] = self.next[rows]
        self.next[rows] += 1

    def join(self, rows: Ints, side: Ints, label: Ints) -> None:
        """Make one of the two top words the other's child. ``side`` says which."""
        top = self.top[rows]
        child, head = self.stack[rows, top - 1 + side], self.stack[rows, top - side]
        self.heads[rows, child], self.labels[rows, child] = head, label
        self.children[rows, head, side, 1] = self.children[rows, head, side, 0]
        self.children[rows, head, side, 0] = child
        self.top[rows] -= 1
        self.stack[rows, top - 1] = head


def parse_greedily(
    lengths: Ints, labels: int, choose: Callable[[Ints, Ints, Ints, Allowed], Ints]
) -> tuple[Ints, Ints]:
    """Return each position's head and label, (sentences, longest + 2) each.

    ``choose`` gives the next moves of the unfinished sentences. It takes their numbers, the
    positions in view, the labels of the 12 children among those (-1 for none), and what is allowed.
    """
    states = _States(lengths)
    for step in range(2 * lengths.max()):
        rows = np.flatnonzero(2 * lengths > step)
        view = states.in_view(rows)
        children = states.labels[rows[:, None], view[:, 6:]]
        moves = choose(rows, view, children, states.allowed(rows, labels))
        shifts = moves == 2 * labels
        states.shift(rows[shifts])
        states.join(rows[~shifts], *np.divmod(moves[~shifts], labels))
    return states.heads, states.labels
