"""CoreNLP 4's tagger and dependency parser. Runs in a Java worker."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jpype

from wayword.features.support.java.calls import side_by_side
from wayword.features.support.processes import usable_cores


class DependencyService:
    def __init__(self) -> None:
        nlp = jpype.JPackage("edu").stanford.nlp
        # CoreNLP's own pipeline shares one tagger and one parser among its threads, as this does.
        self._pool = ThreadPoolExecutor(min(usable_cores(), 16))
        self._word = nlp.ling.Word
        self._list = jpype.JClass("java.util.ArrayList")
        self._tagger = nlp.tagger.maxent.MaxentTagger(
            nlp.tagger.maxent.MaxentTagger.DEFAULT_JAR_PATH
        )
        parser = nlp.parser.nndep.DependencyParser
        self._parser = parser.loadFromModelFile(parser.DEFAULT_MODEL)

    def _arcs(self, words: list[str], fixed: list[str | None]) -> list[tuple[int, str]]:
        tagged = self._tagger.tagSentence(self._list([self._word(word) for word in words]))
        for word, tag in zip(tagged, fixed, strict=True):
            if tag:
                word.setTag(tag)
        arcs = {
            int(arc.dep().index()): (int(arc.gov().index()), str(arc.reln()))
            for arc in self._parser.predict(tagged).typedDependencies()
        }
        return [arcs[index] for index in range(1, len(words) + 1)]

    def parse(self, sentences: list[list[str]], tags: list[list[str | None]]) -> list[Any]:
        """Return each word's head (from 1; 0 for the root) and relation, keeping given tags."""
        return side_by_side(self._pool, self._arcs, sentences, tags)
