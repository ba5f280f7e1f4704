"""Scene graphs of texts. A JVM starts only for a text that the cache has not seen."""

import gzip
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.java.maven import fetch
from wayword.features.support.java.runtime import SHORT_RUN, JavaWorker, find_java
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
_JAVA_OPTIONS = ("-Xmx6g", "-Xms768m", *SHORT_RUN)
_BATCH = 1024
_EMPTY_MAP = b"\xac\xed\0\5sr\0\x1ejava.util.Collections$EmptyMapY6\x14\x85Z\xdc\xe7\xd0\2\0\0xp"
"""``Collections.emptyMap()``, as Java serialises it."""


def _blank_dictionaries() -> tempfile.TemporaryDirectory[str]:
    """Return a folder that, first on the class path, hides CoreNLP's lists of genders and animacy.

    SPICE's pronoun rule has them loaded, which takes seconds. It reads only the list of singular
    pronouns, which is in the code.
    """
    root = tempfile.TemporaryDirectory(prefix="wayword-")
    (folder := Path(root.name, "edu/stanford/nlp/models/dcoref")).mkdir(parents=True)
    (folder / "gender.map.ser.gz").write_bytes(gzip.compress(_EMPTY_MAP))
    for name in ("animate", "inanimate"):
        (folder / f"{name}.unigrams.txt").touch()
    return root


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

    def __init__(self, java_options: Sequence[str] = _JAVA_OPTIONS) -> None:
        self._java_options = java_options
        self._splits = TextCache(f"{PARSER}/sentences")
        self._parses = TextCache(f"{PARSER}/trees")
        self._tuples = TextCache(f"{PARSER}/tuples")
        self._synsets = TextCache(f"{PARSER}/synsets")
        self._graphs = TextCache(f"{PARSER}/graphs")
        self._worker: JavaWorker | None = None
        self._blanks: tempfile.TemporaryDirectory[str] | None = None

    def _call(self, method: str, items: list[Any]) -> Any:
        if self._worker is None or not self._worker.alive:
            find_java()
            jars = [coco_file("spice/spice-1.0.jar"), *map(fetch, SPICE_CORENLP)]
            jars += [coco_file(f"spice/lib/{name}.jar") for name in _LIBRARIES.split()]
            self.close()
            self._blanks = _blank_dictionaries()
            service = "wayword.scoring.metrics.spice.service:SpiceService"
            self._worker = JavaWorker(service, [Path(self._blanks.name), *jars], self._java_options)
        return self._worker.call(method, items)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        if self._blanks:
            self._blanks.cleanup()

    def _keep(self, found: Mapping[str, Any], owners: Mapping[str, str]) -> None:
        """Cache the tuples of placed sentences, and refuse any that gave none."""
        self._tuples.put({key: tuples for key, tuples in found.items() if tuples is not None})
        for key, tuples in found.items():
            if tuples is None:
                raise _unparsable(key.partition(" ")[2], owners)

    def _parse(self, positions: Mapping[str, list[int]], owners: Mapping[str, str]) -> None:
        """Cache new sentences' trees, and their tuples at some positions."""
        # Sentences of like length are searched together.
        new = sorted(positions, key=lambda sentence: sentence.count(" "), reverse=True)
        if (length := new[0].count(" ") + 1) > MAX_SENTENCE_TOKENS:
            raise WaywordError(
                f"{owners[new[0]]} has a sentence of {length:,} tokens, and SPICE's limit is "
                f"{MAX_SENTENCE_TOKENS}. Add full stops (the coco protocol removes them), or "
                "choose metrics other than SPICE."
            )
        log.info("Parsing %d new sentences for SPICE.", len(new))
        with progress("SPICE", len(new), "sentence") as bar:
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                answers = self._call("parse", [(s, positions[s]) for s in batch])
                parsed = dict(zip(batch, answers, strict=True))
                # Each batch is kept at once, so that a killed scorer loses one at most.
                self._parses.put({s: tree for s, (tree, _) in parsed.items() if tree is not None})
                found = {
                    f"{position} {sentence}": tuples
                    for sentence, (_, own) in parsed.items()
                    for position, tuples in zip(positions[sentence], own, strict=True)
                }
                self._keep(found, owners)
                bar.update(len(batch))

    def _apply_rules(self, keys: Sequence[str], owners: Mapping[str, str]) -> None:
        """Cache the tuples of placed sentences. ``owners`` names each one's item, for messages."""
        placed = {key: key.split(" ", 1) for key in keys}
        trees = self._parses.get(sentence for _, sentence in placed.values())
        parsed, unparsed = {}, defaultdict(list)
        for key, (position, sentence) in placed.items():
            if sentence in trees:
                parsed[key] = int(position), sentence, trees[sentence]
            else:
                unparsed[sentence].append(int(position))
        if unparsed:
            self._parse(unparsed, owners)
        if parsed:
            found = self._call("tuples", list(parsed.values()))
            self._keep(dict(zip(parsed, found, strict=True)), owners)

    def raw_tuples(self, texts: Mapping[str, str]) -> dict[str, list[list[str]]]:
        """Return the parser's tuples for each text, in order. ``texts`` maps a text to its item."""
        splits = self._splits.fill(texts, lambda new: self._call("split", new))
        owners = {sentence: item for text, item in texts.items() for sentence in splits[text]}
        keys = {text: [f"{i} {s}" for i, s in enumerate(splits[text])] for text in texts}
        wanted = dict.fromkeys(key for group in keys.values() for key in group)
        tuples = self._tuples.get(wanted)
        if new := [key for key in wanted if key not in tuples]:
            self._apply_rules(new, owners)
            tuples |= self._tuples.get(new)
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
