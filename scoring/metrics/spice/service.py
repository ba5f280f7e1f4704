"""SPICE 1.0's own parser, driven a sentence at a time. Runs in a Java worker.

It calls the jar's rules in process, which avoids the two parts that fail on current Java (the
JavaScript printer and the LMDB cache). It leaves out what no rule reads: named entities, and two
of CoreNLP's three dependency graphs.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jpype

# The parser's charts grow with the square of the length, so long sentences take turns.
_PARALLEL_TOKENS = 100
_MOST_THREADS = 8


def _method(owner: Any, name: str, *types: Any) -> Any:
    method = owner.class_.getDeclaredMethod(name, *(kind.class_ for kind in types))
    method.setAccessible(True)
    return method


def _field(instance: Any, name: str) -> Any:
    field = instance.getClass().getDeclaredField(name)
    field.setAccessible(True)
    return field.get(instance)


class SpiceService:
    def __init__(self) -> None:
        nlp, spice = jpype.JPackage("edu").stanford.nlp, jpype.JPackage("edu").anu.spice
        self._nlp, self._keys = nlp, nlp.ling.CoreAnnotations
        self._list = jpype.JClass("java.util.ArrayList")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._pool = ThreadPoolExecutor(min(cores or 1, _MOST_THREADS))
        properties = jpype.JClass("java.util.Properties")
        # The annotator that SPICE's pipeline would make gives the parser and its settings.
        loading = self._pool.submit(nlp.pipeline.ParserAnnotator, "parse", properties())
        splitting = properties()
        splitting.setProperty("annotators", "tokenize,ssplit")
        self._splitter = nlp.pipeline.StanfordCoreNLP(splitting)
        self._lemmatiser = nlp.pipeline.MorphaAnnotator(False)
        self._rules = spice.SpiceParser(None, 1, jpype.JClass("java.lang.Boolean").TRUE)
        self._apply_rules = _method(spice.SpiceParser, "parseAnnotation", nlp.pipeline.Annotation)
        self._graph = spice.SceneGraph(_field(self._rules, "synonyms"))
        self._look_up = _method(spice.SceneGraph, "getSynSets", jpype.JString)
        self._annotator, listed = loading.result(), jpype.JClass("java.util.List")
        self._best_trees = _method(nlp.pipeline.ParserAnnotator, "doOneSentence", listed, listed)
        self._structures = _field(self._annotator, "gsf")
        self._extras = _field(self._annotator, "extraDependencies")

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

    def _tree(self, sentence: str) -> str | None:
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

    def parse(self, sentences: list[str]) -> list[str | None]:
        """Return each sentence's bracketed tree, or null if it cannot be parsed."""
        short = [s for s in sentences if s.count(" ") < _PARALLEL_TOKENS]
        done = dict(zip(short, self._pool.map(self._tree, short), strict=True))
        return [done[s] if s in done else self._tree(s) for s in sentences]

    def _tuples(self, position: int, sentence: str, brackets: str) -> list[list[str]] | None:
        nlp, tokens = self._nlp, self._tokens(sentence, position)
        factory = nlp.trees.LabeledScoredTreeFactory(nlp.ling.CoreLabel.factory())
        tree = nlp.trees.PennTreeReader(
            jpype.JClass("java.io.StringReader")(brackets), factory
        ).readTree()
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
            self._lemmatiser.annotate(document)
            proposed = self._apply_rules.invoke(self._rules, document)
        except jpype.JException:
            return None
        return [[str(word) for word in item] for item in _field(proposed, "tuples")]

    def tuples(self, sentences: list[list[Any]]) -> list[list[list[str]] | None]:
        """Return the raw tuples of each [position in its text, sentence, tree]."""
        return [self._tuples(*sentence) for sentence in sentences]

    def synsets(self, words: list[str]) -> list[list[int]]:
        """Return the WordNet synsets that SPICE gives each word or phrase."""
        return [sorted(int(n) for n in self._look_up.invoke(self._graph, word)) for word in words]
