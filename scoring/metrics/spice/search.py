"""CoreNLP's best trees, found by our own search. Runs in a Java worker.

The grammar, each word's scores and the tidying of the tree all come from the user's own jar.
"""

import io
import threading
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from wayword.features.support.files import cache_folder, publishing
from wayword.features.support.java.calls import java_field
from wayword.scoring.metrics.spice import chart
from wayword.scoring.metrics.spice.chart import Grammar, Numbers, Rules, Scores

Cell = tuple[Numbers, Scores]
"""The states that one word can be, after unary rules, and their scores."""

_THREAD = threading.local()
_KEPT_CHART = 64
"""Each thread keeps its last chart for the next sentence, if it had at most this many words."""
_MOST_WORDS = 20_000
"""How many words' cells are kept, at about 20 KB each."""


def _exported(parser: Any) -> dict[str, Any]:
    """List the rules as rows of parent, left child, right child and score, in CoreNLP's orders."""
    states = range(parser.stateIndex.size())

    def rows(groups: Any, binary: bool) -> Any:
        rules = (rule for state in states for rule in groups(state))
        if binary:
            return np.array([(r.parent(), r.leftChild, r.rightChild, r.score()) for r in rules])
        return np.array(
            [(r.parent(), r.child, -1, r.score()) for r in rules if r.parent() != r.child]
        )

    return {
        "binary": rows(parser.bg.ruleListByParent, True),
        "unary": rows(parser.ug.rulesByParent, False),
        # Which of two equal chains is kept depends on the order in which Java closed them.
        "closed": rows(parser.ug.closedRulesByChild, False),
        "states": np.array([str(name) for name in parser.stateIndex.objectsList()]),
        "tags": np.array([str(name) for name in parser.tagIndex.objectsList()]),
    }


def _tables(parser: Any, name: str) -> dict[str, Any]:
    """Return the grammar's tables from the cache, exporting them if they are not whole there."""
    file = cache_folder() / "scoring" / name / "grammar.npz"
    try:
        with np.load(file) as cached:
            return dict(cached)
    except (EOFError, OSError, ValueError, zipfile.BadZipFile):
        np.savez(content := io.BytesIO(), **(tables := _exported(parser)))
    with suppress(OSError), publishing(file) as temporary:
        temporary.write_bytes(content.getbuffer())
    return tables


def _grouped(rows: Any, groups: Any, states: int) -> Rules:
    order = np.argsort(groups, kind="stable")
    first = np.searchsorted(groups[order], np.arange(states + 1)).astype(np.int32)
    parent, left, right = np.ascontiguousarray(rows[order, :3].T, np.int32)
    return Rules(first, parent, left, right, rows[order, 3].astype(np.float32))


def make_grammar(tables: dict[str, Any], goal: str) -> Grammar:
    """Arrange rules for the search. A state whose name has an @ was made by binarisation."""
    names, binary, closed = tables["states"], tables["binary"], tables["closed"]
    made, left = np.char.find(names, "@") >= 0, binary[:, 1].astype(int)
    every = np.concatenate([binary, tables["unary"]])
    return Grammar(
        _grouped(binary, np.where(made[left], left, binary[:, 2]), len(names)),
        _grouped(closed, closed[:, 1], len(names)),
        _grouped(every, every[:, 0], len(names)),
        np.isin(names, tables["tags"]),
        names.tolist().index(goal),
    )


def search(grammar: Grammar, cells: Sequence[Cell]) -> tuple[list[int], int]:
    """Return the listing of a sentence's best tree, if it has one, and the number of sums made."""
    table = chart.empty_chart(grammar, len(cells), getattr(_THREAD, "chart", None))
    if len(cells) <= _KEPT_CHART:
        _THREAD.chart = table
    word = np.repeat(np.arange(len(cells), dtype=np.int32), [len(states) for states, _ in cells])
    summed = chart.fill(grammar, table, word, *map(np.concatenate, zip(*cells, strict=True)))
    stack, listing = np.empty((2, 64 * len(cells)), np.int32)
    return listing[: chart.best_tree(grammar, table, stack, listing)].tolist(), summed


class Search:
    """Stands in for the search of a ``LexicalizedParser``. Only :meth:`best` may run on threads."""

    def __init__(self, parser: Any, name: str) -> None:
        tables = _tables(parser, name)
        self.grammar = make_grammar(tables, str(parser.getOp().langpack().startSymbol()))
        self._names: list[str] = tables["states"].tolist()
        self._query, self._options = parser.lexicalizedParserQuery(), parser.getOp().testOptions
        self._stripper = java_field(self._query, "subcategoryStripper")
        self._debinariser = java_field(self._query, "debinarizer")
        self._cells: dict[str, list[Cell]] = {}

    def _word_cells(self, word: str, tokens: Any) -> list[Cell]:
        """Have CoreNLP parse a word twice over, which gives it as the first word and as a later."""
        if word not in self._cells:
            if len(self._cells) >= _MOST_WORDS:
                self._cells.clear()
            # Recovering from a failed parse would give every word every tag.
            self._options.doRecovery = False
            try:
                self._query.parse(tokens(f"{word} {word}", 0))
            finally:
                self._options.doRecovery = True
            scores = java_field(self._query.getPCFGParser(), "iScore")
            rows = [np.array(scores[i][i + 1][:], np.float32) for i in range(3)]
            states = [np.flatnonzero(row > -np.inf).astype(np.int32) for row in rows]
            self._cells[word] = [(own, row[own]) for own, row in zip(states, rows, strict=True)]
        return self._cells[word]

    def cells(self, sentence: str, tokens: Any) -> list[Cell]:
        """Return the cells of a sentence's words and of its boundary. ``tokens`` makes Java's."""
        known = [self._word_cells(word, tokens) for word in sentence.split(" ")]
        return [known[0][0], *(cells[1] for cells in known[1:]), known[0][2]]

    def best(self, cells: Sequence[Cell]) -> str | None:
        """Return the best tree in brackets, without the states of binarisation. Its words are w."""
        parts, shown = [], list[bool]()
        for entry in search(self.grammar, cells)[0]:
            if entry == chart.WORD:
                parts.append(" w")
            elif entry == chart.CLOSE:
                parts.append(")" * shown.pop())
            else:
                shown.append("@" not in self._names[entry])
                parts.append(f" ({self._names[entry]}" * shown[-1])
        return "".join(parts) or None

    def tidied(self, tree: Any) -> Any:
        """Remove the boundary and the states' subcategories, as CoreNLP does."""
        return self._stripper.transformTree(self._debinariser.transformTree(tree))
