"""SPICE 1.0's own parser, driven a sentence at a time. Runs in a Java worker.

It calls the jar's rules in process, which avoids the two parts that fail on current Java (the
JavaScript printer and the LMDB cache). It leaves out what no rule reads: named entities, and two
of CoreNLP's three dependency graphs. The search for trees is ours, and gives CoreNLP's very trees.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jpype

from wayword.features.support.java.calls import java_field, java_method, side_by_side
from wayword.features.support.processes import usable_cores
from wayword.scoring.jars import PARSER

# The parser's charts grow with the square of the length, so long sentences take turns.
_PARALLEL_TOKENS = 100
_MOST_THREADS = 32


def _in_turn(
    pool: ThreadPoolExecutor, work: Any, items: Sequence[Any], words: Sequence[Sequence[Any]]
) -> list[Any]:
    """Work on the short sentences' items side by side, and on the long ones one at a time."""
    short = [i for i, own in enumerate(words) if len(own) <= _PARALLEL_TOKENS]
    done = dict(zip(short, side_by_side(pool, work, [items[i] for i in short]), strict=True))
    return [done[i] if i in done else work(item) for i, item in enumerate(items)]


class SpiceService:
    def __init__(self) -> None:
        nlp, spice = jpype.JPackage("edu").stanford.nlp, jpype.JPackage("edu").anu.spice
        self._nlp, self._keys = nlp, nlp.ling.CoreAnnotations
        self._list = jpype.JClass("java.util.ArrayList")
        self._reader = jpype.JClass("java.io.StringReader")
        self._factory = nlp.trees.LabeledScoredTreeFactory(nlp.ling.CoreLabel.factory())
        self._pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
        self._one_at_a_time = threading.Lock()
        properties = jpype.JClass("java.util.Properties")
        # The annotator that SPICE's pipeline would make gives the parser and its settings.
        loading = self._pool.submit(nlp.pipeline.ParserAnnotator, "parse", properties())
        splitting = properties()
        splitting.setProperty("annotators", "tokenize,ssplit")
        self._splitter = nlp.pipeline.StanfordCoreNLP(splitting)
        self._lemmatiser = nlp.pipeline.MorphaAnnotator(False)
        self._rules = spice.SpiceParser(None, 1, jpype.JClass("java.lang.Boolean").TRUE)
        self._apply_rules = java_method(
            spice.SpiceParser, "parseAnnotation", nlp.pipeline.Annotation
        )
        self._graph = spice.SceneGraph(java_field(self._rules, "synonyms"))
        self._look_up = java_method(spice.SceneGraph, "getSynSets", jpype.JString)
        self._annotator, listed = loading.result(), jpype.JClass("java.util.List")
        self._best_trees = java_method(
            nlp.pipeline.ParserAnnotator, "doOneSentence", listed, listed
        )
        self._structures = java_field(self._annotator, "gsf")
        self._extras = java_field(self._annotator, "extraDependencies")

    def split(self, texts: list[str]) -> list[list[str]]:
        """Return each text's sentences, as CoreNLP's tokens joined by spaces."""
        result = []
        for text in texts:
            sentences = self._splitter.process(text).get(self._keys.SentencesAnnotation)
            tokens = (sentence.get(self._keys.TokensAnnotation) for sentence in sentences)
            result.append([" ".join(token.word() for token in group) for group in tokens])
        return result

    def _tokens(self, sentence: str, position: int) -> Any:
        tokens = self._list()
        for index, word in enumerate(sentence.split(" "), 1):
            token = self._nlp.ling.CoreLabel()
            token.setWord(word)
            token.setValue(word)
            token.setOriginalText(word)
            token.setIndex(index)
            token.setSentIndex(position)
            tokens.add(token)
        return tokens

    def _official_tree(self, sentence: str) -> str | None:
        # The annotator's own method: the parser's getBestParse breaks ties another way.
        try:
            trees = self._best_trees.invoke(self._annotator, None, self._tokens(sentence, 0))
        except jpype.JException:
            return None
        if not trees:  # it only logs that it ran out of memory
            return None
        # The sentence gives the words back, so none needs escaping here.
        for leaf in trees[0].getLeaves():
            leaf.setValue("w")
        return str(trees[0].toString())

    def official_parse(self, sentences: list[str]) -> list[str | None]:
        """Do as :meth:`parse` by CoreNLP's own search, which ours is tested against."""
        return _in_turn(
            self._pool, self._official_tree, sentences, [s.split(" ") for s in sentences]
        )

    @cached_property
    def _search(self) -> Any:
        from wayword.scoring.metrics.spice.search import Search

        return Search(java_field(self._annotator, "parser"), PARSER)

    def _read_tree(self, brackets: str) -> Any:
        return self._nlp.trees.PennTreeReader(self._reader(brackets), self._factory).readTree()

    def parse(self, sentences: list[str]) -> list[str | None]:
        """Return each sentence's bracketed tree, or null if it cannot be parsed."""
        search = self._search
        cells = [search.cells(sentence, self._tokens) for sentence in sentences]
        # Where there is no parse, CoreNLP tries again with more tags. That is rare, and left to it.
        return [
            str(search.tidied(self._read_tree(tree)).toString()) if tree else self._official_tree(s)
            for s, tree in zip(
                sentences, _in_turn(self._pool, search.best, cells, cells), strict=True
            )
        ]

    def _tuples(self, position: int, sentence: str, brackets: str) -> list[list[str]] | None:
        nlp, tokens = self._nlp, self._tokens(sentence, position)
        tree = self._read_tree(brackets)
        for leaf, tag, token in zip(tree.getLeaves(), tree.preTerminalYield(), tokens, strict=True):
            leaf.setLabel(token)
            token.setTag(tag.value())
        tree.indexSpans(0)
        parsed, document = nlp.pipeline.Annotation(sentence), nlp.pipeline.Annotation(sentence)
        parsed.set(self._keys.TokensAnnotation, tokens)
        document.set(self._keys.SentencesAnnotation, self._list([parsed]))
        try:
            structure = self._structures.newGrammaticalStructure(tree)
            parsed.set(
                nlp.semgraph.SemanticGraphCoreAnnotations.CollapsedCCProcessedDependenciesAnnotation,
                nlp.semgraph.SemanticGraphFactory.generateCCProcessedDependencies(
                    structure, self._extras
                ),
            )
            # CoreNLP converts trees on many threads. SPICE applies its rules on one.
            with self._one_at_a_time:
                self._lemmatiser.annotate(document)
                proposed = self._apply_rules.invoke(self._rules, document)
        except jpype.JException:
            return None
        return [[str(word) for word in item] for item in java_field(proposed, "tuples")]

    def tuples(self, sentences: list[list[Any]]) -> list[list[list[str]] | None]:
        """Return the raw tuples of each [position in its text, sentence, tree]."""
        return side_by_side(self._pool, lambda sentence: self._tuples(*sentence), sentences)

    def synsets(self, words: list[str]) -> list[list[int]]:
        """Return the WordNet synsets that SPICE gives each word or phrase."""
        return [sorted(int(n) for n in self._look_up.invoke(self._graph, word)) for word in words]
