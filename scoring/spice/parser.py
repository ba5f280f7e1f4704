"""Scene graphs of texts. A JVM starts only for a text that the cache has not seen."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wayword.features.errors import WaywordError
from wayword.features.java.maven import fetch
from wayword.features.java.runtime import JavaWorker, find_java
from wayword.features.progress import progress
from wayword.scoring.cache import TextCache
from wayword.scoring.jars import SPICE_CORENLP, coco_file
from wayword.scoring.spice.graph import SceneTuple, concept_words, merge_tuples

log = logging.getLogger(__name__)

PARSER = "spice-1.0+corenlp-3.6.0"
MAX_SENTENCE_TOKENS = 300
"""Parsing time grows with the cube of a sentence's length, and memory with its square."""

_LIBRARIES = (
    "SceneGraphParser-1.0 Meteor-1.5 ejml-0.23 guava-19.0 json-simple-1.1.1 slf4j-api-1.7.12"
)
_JAVA_OPTIONS = ("-Xmx6g", "-Xms768m")
_BATCH = 256


class SpiceParser:
    """Every rule of SPICE reads one sentence, so tuples are cached by sentence."""

    def __init__(self) -> None:
        self._splits = TextCache(f"{PARSER}/sentences")
        self._tuples = TextCache(f"{PARSER}/tuples")
        self._synsets = TextCache(f"{PARSER}/synsets")
        self._graphs = TextCache(f"{PARSER}/graphs")
        self._worker: JavaWorker | None = None
        self.parsed = 0
        """Sentences sent to the parser so far."""

    def _call(self, method: str, items: list[str]) -> Any:
        if self._worker is None or not self._worker.alive:
            find_java()
            jars = [coco_file("spice/spice-1.0.jar"), *map(fetch, SPICE_CORENLP)]
            jars += [coco_file(f"spice/lib/{name}.jar") for name in _LIBRARIES.split()]
            service = "wayword.scoring.spice.service:SpiceService"
            self._worker = JavaWorker(service, jars, _JAVA_OPTIONS)
        return self._worker.call(method, items)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _parse(self, owners: Mapping[str, str]) -> dict[str, list[list[str]]]:
        """Return the raw tuples of sentences. ``owners`` names the item of each, for messages."""
        tuples = self._tuples.get(owners)
        # Sentences of like length keep the threads busy to the end of each batch.
        new = sorted((s for s in owners if s not in tuples), key=len, reverse=True)
        for sentence in new:
            if (length := sentence.count(" ") + 1) > MAX_SENTENCE_TOKENS:
                raise WaywordError(
                    f"{owners[sentence]} has a sentence of {length:,} tokens, and SPICE's limit is "
                    f"{MAX_SENTENCE_TOKENS}. Add full stops (the coco protocol removes them), or "
                    "choose metrics other than SPICE."
                )
        if new:
            log.info("Parsing %d new sentences for SPICE.", len(new))
        done: dict[str, list[list[str]]] = {}
        try:
            with progress("SPICE", len(new), "sentence") as bar:
                for start in range(0, len(new), _BATCH):
                    batch = new[start : start + _BATCH]
                    for sentence, found in zip(batch, self._call("parse", batch), strict=True):
                        if found is None:
                            raise WaywordError(
                                f"SPICE cannot parse a sentence of {owners[sentence]}: "
                                f"{sentence[:80]!r}. Mend it, or choose metrics other than SPICE."
                            )
                        done[sentence] = found
                    self.parsed += len(batch)
                    bar.update(len(batch))
        finally:
            self._tuples.put(done)
        return tuples | done

    def raw_tuples(self, texts: Mapping[str, str]) -> dict[str, list[list[str]]]:
        """Return the parser's tuples for each text, in order. ``texts`` maps a text to its item."""
        splits = self._splits.fill(texts, lambda new: self._call("split", new))
        tuples = self._parse({s: item for text, item in texts.items() for s in splits[text]})
        return {text: [t for sentence in splits[text] for t in tuples[sentence]] for text in texts}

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
