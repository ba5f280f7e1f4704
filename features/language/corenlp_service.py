"""CoreNLP 4's tagger and dependency parser. Runs in a Java worker.

The parser's model is run in NumPy, on many sentences at once, and gives CoreNLP's very arcs. It
leaves out only CoreNLP's later marking of passive subjects, a subtype that the chunker ignores.
"""

import gzip
from concurrent.futures import ThreadPoolExecutor

import jpype

from wayword.features.language.dependency_network import MOST_SENTENCES, Arcs, DependencyNetwork
from wayword.features.support.processes import usable_cores

Fixed = list[str | None]
"""For each word, the tag that it must have, if any."""


class DependencyService:
    def __init__(self) -> None:
        # CoreNLP's own pipeline shares one tagger among its threads, as this does. The network
        # cannot keep up with more than a few of them.
        self._pool = ThreadPoolExecutor(min(usable_cores(), 4))
        self._lists = jpype.JClass("edu.stanford.nlp.ling.SentenceUtils")
        self._tagging = jpype.JClass("edu.stanford.nlp.tagger.maxent.TestSentence")
        self._official = jpype.JClass("edu.stanford.nlp.parser.nndep.DependencyParser")
        tagger = jpype.JClass("edu.stanford.nlp.tagger.maxent.MaxentTagger")
        packed = self._official.class_.getResourceAsStream(f"/{self._official.DEFAULT_MODEL}")
        model = bytes(memoryview(packed.readAllBytes()))
        loading = self._pool.submit(lambda: DependencyNetwork(gzip.decompress(model).decode()))
        self._tagger = tagger(tagger.DEFAULT_JAR_PATH)
        # JPype loads a class safely only on one thread.
        self._tags([["wait"]], [[None]])
        self._network = loading.result()

    def _tags(self, sentences: list[list[str]], fixed: list[Fixed]) -> list[list[str]]:
        # This keeps the scores that depend on a word alone, from one sentence to the next.
        tagging, found = self._tagging(self._tagger), []
        for words, given in zip(sentences, fixed, strict=True):
            tagged = tagging.tagSentence(self._lists.toWordList(*words), False)
            # One call of Java gives "word/tag word/tag". A word may hold a space or a slash.
            rest, tags = self._lists.listToString(tagged, False, "/"), []
            for word, wanted in zip(words, given, strict=True):
                tag, _, rest = rest[len(word) + 1 :].partition(" ")
                tags.append(wanted or tag)
            found.append(tags)
        return found

    def parse(self, sentences: list[list[str]], fixed: list[Fixed]) -> list[Arcs]:
        """Return each sentence's arcs."""
        parts = [slice(i, i + MOST_SENTENCES) for i in range(0, len(sentences), MOST_SENTENCES)]
        batches = [sentences[part] for part in parts]
        # Later batches are tagged while the network parses an earlier one.
        tags = self._pool.map(self._tags, batches, [fixed[part] for part in parts])
        return [arcs for parsed in map(self._network.parse, batches, tags) for arcs in parsed]

    def official_parse(self, sentences: list[list[str]], fixed: list[Fixed]) -> list[Arcs]:
        """Do as :meth:`parse` by CoreNLP's own calls, which ours are tested against."""
        parser, parses = self._official.loadFromModelFile(self._official.DEFAULT_MODEL), []
        for words, given in zip(sentences, fixed, strict=True):
            tagged = self._tagger.tagSentence(self._lists.toWordList(*words))
            for word, tag in zip(tagged, given, strict=True):
                if tag:
                    word.setTag(tag)
            arcs = sorted(parser.predict(tagged).typedDependencies(), key=lambda a: a.dep().index())
            parses.append([(int(arc.gov().index()), str(arc.reln())) for arc in arcs])
        return parses
