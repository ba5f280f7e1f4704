"""The best trees of sentences under a grammar, from the scores of their words' tags."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wayword.scoring.metrics.spice import chart
from wayword.scoring.metrics.spice.chart import RULE, Grammar, Rules, Scores
from wayword.scoring.metrics.spice.lanes import LANES

_BATCH_AREA = 6400
"""The most for a batch's sentences times the square of their length: a chart of about 170 MB."""


def _rules(rows: Any) -> Rules:
    rules = np.empty(len(rows), RULE)
    rules["parent"], rules["left"], rules["right"], rules["score"] = rows.T
    return rules


def _arranged(tables: Mapping[str, Any]) -> Grammar:
    """Arrange rules for the search. A state whose name has an @ was made by binarisation."""
    names, binary = tables["states"].tolist(), _rules(tables["binary"])
    made, is_tag = np.array(["@" in name for name in names]), np.isin(names, tables["tags"])
    left, right = binary["left"], binary["right"]
    # Rules with a tag have one split. Together, they are easier for a processor to foresee.
    order = np.lexsort((is_tag[left] | is_tag[right], np.where(made[left], left, right)))
    every = np.concatenate([binary, _rules(tables["unary"])])
    every = every[np.argsort(every["parent"], kind="stable")]
    first = np.searchsorted(every["parent"], np.arange(len(names) + 1)).astype(np.int32)
    closed = _rules(tables["closed"])
    return Grammar(binary[order], every, first, closed, is_tag, names.index("ROOT"))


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
            longest, size = lengths[order[0]] + 1, LANES
            # Every sentence costs as much as its batch's longest.
            while size > 1 and (
                size * longest**2 > _BATCH_AREA or lengths[order[:size][-1]] + 1 < 0.75 * longest
            ):
                size //= 2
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

        A tree is in brackets, without the states of binarisation, and its words are w. It is empty
        where there is no parse.
        """
        words = max(map(len, sentences))
        tags = np.full((sentences[0].shape[1], words, len(sentences)), -np.inf, np.float32)
        for number, own in enumerate(sentences):
            tags[:, : len(own), number] = own.T
        if not hasattr(self._thread, "memory"):
            # Room for any batch, with its rows' padding. Pages cost nothing until they are used.
            self._thread.memory = chart.aligned(len(self._names) * _BATCH_AREA * 2 // 3)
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
