"""The best trees of sentences under a grammar, from the scores of their words' tags."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wayword.scoring.metrics.spice import chart
from wayword.scoring.metrics.spice.chart import RULE, Grammar, Numbers, Rules, Scores
from wayword.scoring.metrics.spice.lanes import LANES

_BATCH_AREA = 6400
"""The most for a batch's sentences times the square of their length: a chart of about 190 MB."""
_LEAST_SHARED = 3
"""So many rules with one parent and right child are worth a state of their own."""


def _rules(rows: Any) -> Rules:
    rules = np.empty(len(rows), RULE)
    rules["parent"], rules["left"], rules["right"], rules["score"] = rows.T
    return rules


def _factored(binary: Rules, is_tag: NDArray[np.bool_]) -> tuple[Rules, Rules]:
    """Give the rules P -> L R that share P and R a new state Q, for the best of their left halves.

    Return the binary rules, in which each such group is one P -> Q R, and the unary rules Q -> L.
    Those are applied once for a span, and not once for each split. No score changes by a bit, since
    rounding keeps order: the best of (rule + left) + right is (the best of rule + left) + right.
    """
    states = len(is_tag)
    # A rule with a tag has only one split.
    free = np.flatnonzero(~(is_tag[binary["left"]] | is_tag[binary["right"]]))
    keys = binary["parent"][free].astype(np.int64) * states + binary["right"][free]
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    shared = sizes[group] >= _LEAST_SHARED
    _, one, group = np.unique(group[shared], return_index=True, return_inverse=True)
    halves = binary[free[shared]]
    joined = halves[one]
    joined["left"], joined["score"] = states + np.arange(len(one)), 0
    halves["parent"], halves["right"] = states + group, -1
    return np.concatenate([np.delete(binary, free[shared]), joined]), np.sort(halves, order="left")


def _by_parent(rules: Rules, states: int) -> tuple[Rules, Numbers]:
    """Sort rules by their parents alone, and say where each state's begin."""
    rules = rules[np.argsort(rules["parent"], kind="stable")]
    return rules, np.searchsorted(rules["parent"], np.arange(states + 1)).astype(np.int32)


def _arranged(tables: Mapping[str, Any]) -> Grammar:
    """Arrange rules for the search."""
    names, given = tables["states"].tolist(), _rules(tables["binary"])
    is_tag = np.isin(names, tables["tags"])
    binary, halves = _factored(given, is_tag)
    is_tag = np.pad(is_tag, (0, len(np.unique(halves["parent"]))))
    # Rules with a tag have one split. Together, they are easier for a processor to foresee.
    binary = binary[np.argsort(is_tag[binary["left"]] | is_tag[binary["right"]], kind="stable")]
    return Grammar(
        *_by_parent(binary, len(is_tag)),
        *_by_parent(np.concatenate([given, _rules(tables["unary"])]), len(is_tag)),
        np.concatenate([_rules(tables["closed"]), halves]),
        is_tag,
        names.index("ROOT"),
    )


class ParseSearch:
    """Any number of threads may search at once.

    ``tables`` holds the names of the ``states`` and ``tags``, and the ``binary``, ``unary`` and
    ``closed`` rules as rows of parent, left child, right child and score.
    """

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self._grammar = _arranged(tables)
        self._names: list[str] = tables["states"].tolist()
        self._thread = threading.local()

    @staticmethod
    def batches(lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group the positions of sentences of like length, the longest first."""
        order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
        while order:
            longest = lengths[order[0]] + 1
            most = max(1, min(2 * LANES, _BATCH_AREA // longest**2))
            # Every sentence costs as much as its batch's longest.
            size = sum(lengths[i] + 1 >= 0.85 * longest for i in order[:most])
            yield order[:size]
            del order[:size]

    def _brackets(self, listing: Sequence[int]) -> str:
        parts, hidden = [], list[bool]()
        for entry in listing:
            if entry == chart.WORD:
                parts.append(" w")
            elif entry == chart.CLOSE:
                if not hidden.pop():
                    parts.append(")")
            else:
                hidden.append("@" in self._names[entry])
                if not hidden[-1]:
                    parts.append(f" ({self._names[entry]}")
        return "".join(parts)

    def best(self, sentences: Sequence[Scores]) -> list[str]:
        """Return the best trees of a batch, each sentence being (words and boundary, tags).

        A tree is in brackets, without the states of binarisation, whose names have an @, and its
        words are w. It is empty where there is no parse.
        """
        words = max(map(len, sentences))
        tags = np.full((sentences[0].shape[1], words, len(sentences)), -np.inf, np.float32)
        for number, own in enumerate(sentences):
            tags[:, : len(own), number] = own.T
        if not hasattr(self._thread, "memory"):
            # Room for any batch, with its rows' padding. Pages cost nothing until they are used.
            self._thread.memory = chart.aligned(len(self._grammar.is_tag) * _BATCH_AREA * 2 // 3)
        table = chart.new_chart(self._grammar, tags, self._thread.memory)
        chart.fill(self._grammar, table)
        stack, listing = np.empty((2, 64 * words), np.int32)
        lengths = (
            chart.best_tree(self._grammar, table, number, len(own), stack, listing)
            for number, own in enumerate(sentences)
        )
        return [self._brackets(listing[:length].tolist()) for length in lengths]


def compile_search() -> None:
    """Compile the search, or load it as compiled before, by using it on a grammar of one rule."""
    rule, none = np.array([[0, 1, 1, 0.0]]), np.empty((0, 4))
    names = {"states": np.array(["ROOT", "TAG"]), "tags": np.array(["TAG"])}
    search = ParseSearch({"binary": rule, "unary": none, "closed": none, **names})
    search.best([np.zeros((2, 1), np.float32)])
