"""CoreNLP 4's tagger and dependency parser. Runs in a Java worker."""

from typing import Any

import jpype


class DependencyService:
    def __init__(self) -> None:
        nlp = jpype.JPackage("edu").stanford.nlp
        self._word = nlp.ling.Word
        self._list = jpype.JClass("java.util.ArrayList")
        self._tagger = nlp.tagger.maxent.MaxentTagger(
            nlp.tagger.maxent.MaxentTagger.DEFAULT_JAR_PATH
        )
        parser = nlp.parser.nndep.DependencyParser
        self._parser = parser.loadFromModelFile(parser.DEFAULT_MODEL)

    def parse(self, sentences: list[list[str]], tags: list[list[str | None]]) -> list[Any]:
        """Return each word's head (from 1; 0 for the root) and relation, keeping given tags."""
        parses = []
        for words, fixed in zip(sentences, tags, strict=True):
            tagged = self._tagger.tagSentence(self._list([self._word(word) for word in words]))
            for word, tag in zip(tagged, fixed, strict=True):
                if tag:
                    word.setTag(tag)
            arcs = {
                int(arc.dep().index()): (int(arc.gov().index()), str(arc.reln()))
                for arc in self._parser.predict(tagged).typedDependencies()
            }
            parses.append([arcs[index] for index in range(1, len(words) + 1)])
        return parses
