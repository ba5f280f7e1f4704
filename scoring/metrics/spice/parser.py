"""Scene graphs of texts. A JVM starts only for a text that the cache has not seen."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.java.maven import fetch
from wayword.features.support.java.runtime import JavaWorker, find_java
from wayword.features.support.progress import progress
from wayword.scoring.jars import PARSER, SPICE_CORENLP, coco_file
from wayword.scoring.metrics.spice.graph import SceneTuple, concept_words, merge_tuples
from wayword.scoring.storage.cache import TextCache

log = logging.getLogger(__name__)

MAX_SENTENCE_TOKENS = 300
"""Parsing time grows with the cube of a sentence's length, and memory with its square."""

_LIBRARIES = (
    "SceneGraphParser-1.0 Meteor-1.5 ejml-0.23 guava-19.0 json-simple-1.1.1 slf4j-api-1.7.12"
)
_JAVA_OPTIONS = ("-Xmx6g", "-Xms768m")
_BATCH = 1024


def _unparsable(sentence: str, owners: Mapping[str, str]) -> WaywordError:
    return WaywordError(
        f"SPICE cannot parse a sentence of {owners[sentence]}: {sentence[:80]!r}. Shorten or mend "
        "it, or choose metrics other than SPICE."
    )


class SpiceParser:
    """Trees, the slow part, are cached by sentence, and tuples by sentence and position.

    Each rule reads one sentence, but CoreNLP hashes a word with its sentence's position in the
    text, and the order of those hashes can change a relation's name.
    """

    def __init__(self) -> None:
        self._splits = TextCache(f"{PARSER}/sentences")
        self._parses = TextCache(f"{PARSER}/trees")
        self._tuples = TextCache(f"{PARSER}/tuples")
        self._synsets = TextCache(f"{PARSER}/synsets")
        self._graphs = TextCache(f"{PARSER}/graphs")
        self._worker: JavaWorker | None = None

    def _call(self, method: str, items: list[Any]) -> Any:
        if self._worker is None or not self._worker.alive:
            find_java()
            jars = [coco_file("spice/spice-1.0.jar"), *map(fetch, SPICE_CORENLP)]
            jars += [coco_file(f"spice/lib/{name}.jar") for name in _LIBRARIES.split()]
            service = "wayword.scoring.metrics.spice.service:SpiceService"
            self._worker = JavaWorker(service, jars, _JAVA_OPTIONS)
        return self._worker.call(method, items)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _trees(self, owners: Mapping[str, str]) -> dict[str, str]:
        """Return the trees of sentences. ``owners`` names the item of each, for messages."""
        trees = self._parses.get(owners)
        # Sentences of like length keep the threads busy to the end of each batch.
        new = sorted((s for s in owners if s not in trees), key=len, reverse=True)
        for sentence in new:
            if (length := sentence.count(" ") + 1) > MAX_SENTENCE_TOKENS:
                raise WaywordError(
                    f"{owners[sentence]} has a sentence of {length:,} tokens, and SPICE's limit is "
                    f"{MAX_SENTENCE_TOKENS}. Add full stops (the coco protocol removes them), or "
                    "choose metrics other than SPICE."
                )
        if new:
            log.info("Parsing %d new sentences for SPICE.", len(new))
        with progress("SPICE", len(new), "sentence") as bar:
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                parsed = dict(zip(batch, self._call("parse", batch), strict=True))
                # Each batch is kept at once, so that a killed scorer loses one at most.
                self._parses.put({s: tree for s, tree in parsed.items() if tree is not None})
                if lost := [sentence for sentence, tree in parsed.items() if tree is None]:
                    raise _unparsable(lost[0], owners)
                trees |= parsed
                bar.update(len(batch))
        return trees

    def raw_tuples(self, texts: Mapping[str, str]) -> dict[str, list[list[str]]]:
        """Return the parser's tuples for each text, in order. ``texts`` maps a text to its item."""
        splits = self._splits.fill(texts, lambda new: self._call("split", new))
        owners = {sentence: item for text, item in texts.items() for sentence in splits[text]}
        keys = {text: [f"{i} {s}" for i, s in enumerate(splits[text])] for text in texts}

        def apply_rules(new: list[str]) -> list[list[list[str]]]:
            placed = [key.split(" ", 1) for key in new]
            trees = self._trees({sentence: owners[sentence] for _, sentence in placed})
            found: list[Any] = self._call("tuples", [(int(i), s, trees[s]) for i, s in placed])
            if None in found:
                raise _unparsable(placed[found.index(None)][1], owners)
            return found

        tuples = self._tuples.fill((key for group in keys.values() for key in group), apply_rules)
        return {text: [t for key in keys[text] for t in tuples[key]] for text in texts}

    def synsets(self, words: Iterable[str]) -> dict[str, list[int]]:
        return self._synsets.fill(words, lambda new: self._call("synsets", new))

    def graphs(
        self, groups: Sequence[Sequence[str]], items: Sequence[str]
    ) -> list[list[SceneTuple]]:
        """Return one merged graph for each group of texts. The order within a group matters."""
        keys = ["\n".join(group) for group in groups]
        names = dict(zip(keys, items, strict=True))

        def merge(new: list[str]) -> list[list[SceneTuple]]:
            raw = self.raw_tuples({text: names[key] for key in new for text in key.split("\n")})
            words = (w for tuples in raw.values() for t in tuples for w in concept_words(t))
            synsets = {word: frozenset(ids) for word, ids in self.synsets(words).items()}
            return [
                merge_tuples((t for text in k.split("\n") for t in raw[text]), synsets) for k in new
            ]

        merged = self._graphs.fill(keys, merge)
        return [merged[key] for key in keys]
