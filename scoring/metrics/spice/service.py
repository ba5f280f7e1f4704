"""SPICE 1.0's own parser, driven a sentence at a time. Runs in a Java worker.

It calls the jar's rules in process, which avoids the two parts that fail on current Java (the
JavaScript printer and the LMDB cache). It leaves out what no rule reads: named entities, and two
of CoreNLP's three dependency graphs. The search for trees is ours, and gives CoreNLP's very trees.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jpype

from wayword.features.support.java.calls import java_field, java_method, side_by_side
from wayword.features.support.processes import usable_cores
from wayword.scoring.metrics.spice.model import ParserModel

_MOST_THREADS = 12
"""Each keeps a chart of about 190 MB, and more would wait for their turn at SPICE's rules."""
_LONG = 80
"""Charts grow with the square of the length, so sentences of this many tokens take turns."""

Tuples = list[list[str]]


def _compiled_search() -> Any:
    from wayword.scoring.metrics.spice import search

    search.compile_search()
    return search


def _nlp(name: str) -> Any:
    return jpype.JClass(f"edu.stanford.nlp.{name}")


class SpiceService:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
        self._one_at_a_time = threading.Lock()
        properties, listed = jpype.JClass("java.util.Properties"), jpype.JClass("java.util.List")
        # The annotator that SPICE's pipeline would make gives the parser and its settings.
        annotator = _nlp("pipeline.ParserAnnotator")
        self._annotator = self._pool.submit(annotator, "parse", properties())
        self._compiling = self._pool.submit(_compiled_search)
        self._best_trees = java_method(annotator, "doOneSentence", listed, listed)

        self._list = jpype.JClass("java.util.ArrayList")
        self._reader = jpype.JClass("java.io.StringReader")
        self._sentences, self._annotation = _nlp("ling.Sentence"), _nlp("pipeline.Annotation")
        self._tree_reader, self._tree_tools = _nlp("trees.PennTreeReader"), _nlp("trees.Trees")
        self._factory = _nlp("trees.LabeledScoredTreeFactory")(_nlp("ling.CoreLabel").factory())
        self._graphs = _nlp("semgraph.SemanticGraphFactory")
        self._tokens_key = _nlp("ling.CoreAnnotations$TokensAnnotation").class_
        self._sentences_key = _nlp("ling.CoreAnnotations$SentencesAnnotation").class_
        self._graph_key = _nlp(
            "semgraph.SemanticGraphCoreAnnotations$CollapsedCCProcessedDependenciesAnnotation"
        ).class_
        splitting = properties()
        splitting.setProperty("annotators", "tokenize,ssplit")
        self._splitter = _nlp("pipeline.StanfordCoreNLP")(splitting)
        self._lemmatiser = _nlp("pipeline.MorphaAnnotator")(False)

        rules = jpype.JClass("edu.anu.spice.SpiceParser")
        graph = jpype.JClass("edu.anu.spice.SceneGraph")
        self._rules = rules(None, 1, jpype.JClass("java.lang.Boolean").TRUE)
        self._apply_rules = java_method(rules, "parseAnnotation", self._annotation)
        self._graph = graph(java_field(self._rules, "synonyms"))
        self._look_up = java_method(graph, "getSynSets", jpype.JString)

    @cached_property
    def _model(self) -> ParserModel:
        return ParserModel(java_field(self._annotator.result(), "parser"))

    @cached_property
    def _search(self) -> Any:
        tables = self._model.tables
        return self._compiling.result().ParseSearch(tables)

    @cached_property
    def _converter(self) -> tuple[Any, Any]:
        """What turns a tree into dependencies, and which extra ones it adds."""
        annotator = self._annotator.result()
        return java_field(annotator, "gsf"), java_field(annotator, "extraDependencies")

    def _in_turn(self, work: Callable[[Any], Any], jobs: Sequence[tuple[int, Any]]) -> list[Any]:
        """Do jobs, each given after its length: the short side by side, and the long alone."""
        short = [i for i, (length, _) in enumerate(jobs) if length < _LONG]
        found = side_by_side(self._pool, work, [jobs[i][1] for i in short])
        done = dict(zip(short, found, strict=True))
        return [done[i] if i in done else work(job) for i, (_, job) in enumerate(jobs)]

    def split(self, texts: list[str]) -> list[list[str]]:
        """Return each text's sentences, as CoreNLP's tokens joined by spaces."""
        join, result = _nlp("util.StringUtils").joinWords, []
        for text in texts:
            sentences = self._splitter.process(text).get(self._sentences_key).toArray()
            result.append([join(sentence.get(self._tokens_key), " ") for sentence in sentences])
        return result

    def _tokens(self, sentence: str, position: int) -> Any:
        words = sentence.split(" ")
        tokens = self._sentences.toCoreLabelList(*words)
        for index, (token, word) in enumerate(zip(tokens.toArray(), words, strict=True), 1):
            token.setOriginalText(word)
            token.setIndex(index)
            token.setSentIndex(position)
        return tokens

    def _official_tree(self, sentence: str) -> str | None:
        # The annotator's own method: the parser's getBestParse breaks ties another way.
        try:
            tokens = self._tokens(sentence, 0)
            trees = self._best_trees.invoke(self._annotator.result(), None, tokens)
        except jpype.JException:
            return None
        if not trees:  # it only logs that it ran out of memory
            return None
        # The sentence gives the words back, so none needs escaping here.
        for leaf in trees[0].getLeaves():
            leaf.setValue("w")
        return str(trees[0].toString())

    def official_trees(self, sentences: list[str]) -> list[str | None]:
        """Return the trees of CoreNLP's own search, which ours is tested against."""
        return self._in_turn(self._official_tree, [(s.count(" ") + 1, s) for s in sentences])

    def _read_tree(self, brackets: str) -> Any:
        return self._tree_reader(self._reader(brackets), self._factory).readTree()

    def _trees(self, sentences: Sequence[str]) -> list[str | None]:
        trees = self._search.best([self._model.tag_scores(s) for s in sentences])
        for i, sentence in enumerate(sentences):
            if not trees[i]:
                (trees[i],) = self._search.best([self._model.tag_scores(sentence, any_tag=True)])
        return [
            self._model.tidied(self._read_tree(tree)).toString() if tree else None for tree in trees
        ]

    def _tuples(self, position: int, sentence: str, brackets: str) -> Tuples | None:
        tokens, tree = self._tokens(sentence, position), self._read_tree(brackets)
        self._tree_tools.setLeafLabels(tree, tokens)
        self._tree_tools.setLeafTagsIfUnset(tree)
        tree.indexSpans(0)
        parsed, document = self._annotation(sentence), self._annotation(sentence)
        parsed.set(self._tokens_key, tokens)
        document.set(self._sentences_key, self._list([parsed]))
        structures, extras = self._converter
        try:
            structure = structures.newGrammaticalStructure(tree)
            graph = self._graphs.generateCCProcessedDependencies(structure, extras)
            parsed.set(self._graph_key, graph)
            # CoreNLP converts trees on many threads. SPICE applies its rules on one.
            with self._one_at_a_time:
                self._lemmatiser.annotate(document)
                proposed = self._apply_rules.invoke(self._rules, document)
        except jpype.JException:
            return None
        return [[*map(str, item.toArray())] for item in java_field(proposed, "tuples").toArray()]

    def parse(self, sentences: list[tuple[str, list[int]]]) -> list[tuple[str | None, list[Any]]]:
        """Return each sentence's bracketed tree, and its raw tuples at some positions in a text.

        The tree is null, or some tuples are, if the sentence cannot be parsed.
        """

        def parse_batch(batch: list[int]) -> dict[int, Any]:
            found: dict[int, Any] = {}
            for i, tree in zip(batch, self._trees([sentences[i][0] for i in batch]), strict=True):
                sentence, positions = sentences[i]
                found[i] = tree, [tree and self._tuples(at, sentence, tree) for at in positions]
            return found

        lengths = [sentence.count(" ") + 1 for sentence, _ in sentences]
        jobs = [(lengths[batch[0]], batch) for batch in self._search.batches(lengths)]
        done = {i: one for found in self._in_turn(parse_batch, jobs) for i, one in found.items()}
        return [done[i] for i in range(len(sentences))]

    def tuples(self, sentences: list[list[Any]]) -> list[Tuples | None]:
        """Return the raw tuples of each [position in its text, sentence, tree]."""
        return side_by_side(self._pool, lambda sentence: self._tuples(*sentence), sentences)

    def synsets(self, words: list[str]) -> list[list[int]]:
        """Return the WordNet synsets that SPICE gives each word or phrase."""
        found = (self._look_up.invoke(self._graph, word).toArray() for word in words)
        return [sorted(map(int, numbers)) for numbers in found]
