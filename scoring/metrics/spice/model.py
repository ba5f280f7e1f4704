"""What the search takes from CoreNLP's parser, in the user's own jar. Runs in a Java worker."""

import io
import threading
import zipfile
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jpype
import numpy as np
from numpy.typing import NDArray

from wayword.features.support.files import cache_folder, publishing
from wayword.features.support.java.calls import java_field, set_java_field
from wayword.scoring.jars import PARSER

_BOUNDARY = ".$."
_MOST_WORDS = 20_000
"""How many words' scores are kept, at 5 KB each."""


def _exported(parser: Any) -> dict[str, Any]:
    """List the rules as rows of parent, left child, right child and score, in CoreNLP's orders."""
    states = range(parser.stateIndex.size())

    def rows(groups: Any, binary: bool) -> Any:
        listed = jpype.JClass("java.util.ArrayList")()
        for state in states:
            listed.addAll(groups(state))
        rules = listed.toArray()
        if binary:
            return np.array([(r.parent(), r.leftChild, r.rightChild, r.score()) for r in rules])
        found = np.array([(r.parent(), r.child, -1, r.score()) for r in rules])
        return found[found[:, 0] != found[:, 1]]

    as_list = jpype.JClass("java.util.Arrays").asList
    return {
        "binary": rows(parser.bg.ruleListByParent, True),
        "unary": rows(parser.ug.rulesByParent, False),
        # Which of two equal chains is kept depends on the order in which Java closed them.
        "closed": rows(lambda state: as_list(parser.ug.closedRulesByChild(state)), False),
        "states": np.array([str(name) for name in parser.stateIndex.objectsList()]),
        "tags": np.array([str(name) for name in parser.tagIndex.objectsList()]),
    }


def _tables(parser: Any) -> dict[str, Any]:
    """Return the grammar's tables from the cache, exporting them if they are not whole there."""
    file = cache_folder() / "scoring" / PARSER / "grammar.npz"
    try:
        with np.load(file) as cached:
            return dict(cached)
    except (EOFError, OSError, ValueError, zipfile.BadZipFile):
        np.savez(content := io.BytesIO(), **(tables := _exported(parser)))
    with suppress(OSError), publishing(file) as temporary:
        temporary.write_bytes(content.getbuffer())
    return tables


class ParserModel:
    """A ``LexicalizedParser``'s grammar, its scores of words, and its tidying of trees."""

    def __init__(self, parser: Any) -> None:
        self.tables = _tables(parser)
        self._tags = np.isin(self.tables["states"], self.tables["tags"])
        query, options = parser.lexicalizedParserQuery(), parser.getOp()
        self._stripper = java_field(query, "subcategoryStripper")
        self._debinariser = java_field(query, "debinarizer")
        self._scorer, self._options = query.getPCFGParser(), options.testOptions
        self._spelling = options.wordFunction
        self._word = jpype.JClass("edu.stanford.nlp.ling.Word")
        self._list = jpype.JClass("java.util.ArrayList")
        self._one_at_a_time = threading.Lock()
        self._word_scores = lru_cache(_MOST_WORDS)(self._scored)

    def _scored(self, word: str, any_tag: bool) -> list[NDArray[np.float32]]:
        """Have CoreNLP parse a word twice over, which gives it as the first word and as a later."""
        twice = self._list([self._word(self._spelling.apply(word))] * 2)
        # Recovering from this failed parse would give the word every tag.
        self._options.doRecovery = False
        try:
            self._scorer.parse(twice)
            if any_tag:
                # The parser keeps this setting for as long as it is given the same list.
                set_java_field(self._scorer, "floodTags", True)
                self._scorer.parse(twice)
        finally:
            self._options.doRecovery = True
        scores = java_field(self._scorer, "iScore")
        return [np.asarray(memoryview(scores[i][i + 1]))[self._tags] for i in range(2)]

    def tag_scores(self, sentence: str, any_tag: bool = False) -> NDArray[np.float32]:
        """Return (words and boundary, tags). ``any_tag`` is CoreNLP's second try at a parse."""
        with self._one_at_a_time:
            words = [self._word_scores(word, any_tag) for word in [*sentence.split(" "), _BOUNDARY]]
        return np.array([words[0][0], *(later for _, later in words[1:])])

    def tidied(self, tree: Any) -> Any:
        """Remove the boundary and the states' subcategories, as CoreNLP does."""
        return self._stripper.transformTree(self._debinariser.transformTree(tree))
