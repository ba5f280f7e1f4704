"""CoreNLP 4's tagger and dependency parser. Runs in a Java worker."""

from concurrent.futures import ThreadPoolExecutor

import jpype

from wayword.features.support.java.calls import side_by_side
from wayword.features.support.processes import usable_cores

Fixed = list[str | None]
"""For each word, the tag that it must have, if any."""
Arcs = list[tuple[int, str]]
"""Each word's head (from 1; 0 for the root) and relation."""


class DependencyService:
    def __init__(self) -> None:
        # CoreNLP's own pipeline shares one tagger and one parser among its threads, as this does.
        self._pool = ThreadPoolExecutor(min(usable_cores(), 4))
        self._lists = jpype.JClass("edu.stanford.nlp.ling.SentenceUtils")
        tagger = jpype.JClass("edu.stanford.nlp.tagger.maxent.MaxentTagger")
        parser = jpype.JClass("edu.stanford.nlp.parser.nndep.DependencyParser")
        self._tagger = tagger(tagger.DEFAULT_JAR_PATH)
        self._parser = parser.loadFromModelFile(parser.DEFAULT_MODEL)

    def _arcs(self, words: list[str], fixed: Fixed) -> Arcs:
        tagged = self._tagger.tagSentence(self._lists.toWordList(*words))
        for place, tag in enumerate(fixed):
            if tag:
                tagged.get(place).setTag(tag)
        found = self._parser.predict(tagged).typedDependencies().toArray()
        arcs = sorted(found, key=lambda arc: arc.dep().index())
        return [(int(arc.gov().index()), str(arc.reln())) for arc in arcs]

    def parse(self, sentences: list[list[str]], fixed: list[Fixed]) -> list[Arcs]:
        """Return each sentence's arcs."""
        return side_by_side(self._pool, self._arcs, sentences, fixed)
