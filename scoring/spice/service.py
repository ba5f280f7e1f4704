"""SPICE 1.0's own parser, driven a sentence at a time. Runs in a Java worker.

It calls the jar's rules in process, which avoids the two parts that fail on current Java (the
JavaScript printer and the LMDB cache), and leaves out named entities, which no rule reads.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jpype

# The parser's charts grow with the square of the length, so long sentences take turns.
_PARALLEL_TOKENS = 100
_MOST_THREADS = 8


def _protected(owner: Any, name: str, *types: Any) -> Any:
    method = owner.class_.getDeclaredMethod(name, *(kind.class_ for kind in types))
    method.setAccessible(True)
    return method


class SpiceService:
    def __init__(self) -> None:
        self._nlp = jpype.JPackage("edu").stanford.nlp
        self._keys = self._nlp.ling.CoreAnnotations
        self._list = jpype.JClass("java.util.ArrayList")
        spice = jpype.JPackage("edu").anu.spice
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._pool = ThreadPoolExecutor(min(cores or 1, _MOST_THREADS))
        self._parser = self._pool.submit(self._pipeline, "parse,lemma")
        self._splitter = self._pipeline("tokenize,ssplit")
        self._rules = spice.SpiceParser(None, 1, jpype.JClass("java.lang.Boolean").TRUE)
        self._apply_rules = _protected(
            spice.SpiceParser, "parseAnnotation", self._nlp.pipeline.Annotation
        )
        synonyms = spice.SpiceParser.class_.getDeclaredField("synonyms")
        synonyms.setAccessible(True)
        self._graph = spice.SceneGraph(synonyms.get(self._rules))
        self._look_up = _protected(spice.SceneGraph, "getSynSets", jpype.JString)

    def _pipeline(self, annotators: str) -> Any:
        properties = jpype.JClass("java.util.Properties")()
        properties.setProperty("annotators", annotators)
        return self._nlp.pipeline.StanfordCoreNLP(properties, False)

    def split(self, texts: list[str]) -> list[list[str]]:
        """Return each text's sentences, as CoreNLP's tokens joined by spaces."""
        result = []
        for text in texts:
            sentences = self._splitter.process(text).get(self._keys.SentencesAnnotation)
            result.append(
                [" ".join(t.word() for t in s.get(self._keys.TokensAnnotation)) for s in sentences]
            )
        return result

    def _tuples(self, sentence: str) -> list[list[str]] | None:
        tokens = self._list()
        for index, word in enumerate(sentence.split(" "), 1):
            token = self._nlp.ling.CoreLabel()
            token.setWord(word)
            token.setValue(word)
            token.setOriginalText(word)
            token.setIndex(index)
            token.setSentIndex(0)
            tokens.add(token)
        parsed = self._nlp.pipeline.Annotation(sentence)
        parsed.set(self._keys.TokensAnnotation, tokens)
        document = self._nlp.pipeline.Annotation(sentence)
        document.set(self._keys.SentencesAnnotation, self._list([parsed]))
        try:
            self._parser.result().annotate(document)
            # When it fails or runs out of memory, CoreNLP only logs, and gives a flat tree.
            if parsed.get(self._nlp.trees.TreeCoreAnnotations.TreeAnnotation).value() == "X":
                return None
            proposed = self._apply_rules.invoke(self._rules, document)
        except jpype.JException:
            return None
        found = proposed.getClass().getField("tuples")
        found.setAccessible(True)
        return [[str(word) for word in item] for item in found.get(proposed)]

    def parse(self, sentences: list[str]) -> list[list[list[str]] | None]:
        """Return each sentence's raw tuples, or null if it cannot be parsed."""
        short = [s for s in sentences if s.count(" ") < _PARALLEL_TOKENS]
        done = dict(zip(short, self._pool.map(self._tuples, short), strict=True))
        return [done[s] if s in done else self._tuples(s) for s in sentences]

    def synsets(self, words: list[str]) -> list[list[int]]:
        """Return the WordNet synsets that SPICE gives each word or phrase."""
        return [sorted(int(n) for n in self._look_up.invoke(self._graph, word)) for word in words]
