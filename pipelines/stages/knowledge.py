"""The stages that look things up: ConceptNet's facts, and GloVe's vectors of words."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from wayword.features.store.partitions import Meta
from wayword.features.store.tables import load_episodes, read_table, write_columns, write_rows
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.text import tokenize
from wayword.knowledge.conceptnet import top_facts
from wayword.knowledge.glove import read_vectors
from wayword.knowledge.labels import entity_word, relation_words
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.origins import Origin
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.sources import Source
from wayword.pipelines.stages.interface import Stage


class _LookUp(Stage):
    """What is looked up follows from the inputs alone, whichever key it is kept under."""

    def keys(self, build: Context) -> Iterable[str]:
        return ["all"]

    def fingerprint(self, key: str, origin: Origin) -> str:
        return fingerprint(self.version, *origin.values())


def _digest(source: Source) -> str:
    source.check_unchanged()
    return source.digest


def _write_facts(source: Source, labels: Sequence[str], keep: int, folder: Path) -> Meta:
    found = top_facts(source.path, labels, keep, partial(_digest, source))
    write_rows(folder, "facts", (fact._asdict() for fact in found))
    without = sorted(set(labels) - {fact.label for fact in found})
    return {"facts": len(found), "keep": keep, "labels": len(labels), "without_facts": without}


class FactsStage(_LookUp):
    """Keeps the weightiest facts about each detected label (KEFA Eq. 3)."""

    kind, rank, needs = "facts", 6, ("detections",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.knowledge is not None

    def jobs(self, build: Context) -> Iterable[Job]:
        settings, detections = build.settings.knowledge, build.tables["detections"].values()
        assert settings is not None
        source = build.sources.get(settings.conceptnet)
        labels = sorted({name for partition in detections for name in partition.meta["labels"]})
        origin = {
            "knowledge.conceptnet": source.digest,
            "the detected labels": labels,
            "knowledge.keep": settings.keep,
        }
        writer = partial(_write_facts, source, labels, settings.keep)
        yield self.job("all", origin, writer, source)


def _write_vectors(source: Source, words: set[str], folder: Path) -> Meta:
    found = read_vectors(source.path, words, partial(_digest, source))
    if words and not found:
        raise WaywordError(
            f"{source.path} has no vector for any of the {len(words):,} words needed, such as "
            f"{listing(sorted(words), 5)}. Use English GloVe vectors."
        )
    names = sorted(found)
    write_columns(folder, "vectors", word=names, vector=[found[name] for name in names])
    return {"words": len(words), "without_vectors": sorted(words - found.keys())}


def _write_fact_vectors(source: Source, facts: Path, folder: Path) -> Meta:
    words = set()
    for fact in read_table(facts, "facts").to_pylist():
        words |= {entity_word(fact["concept"]), entity_word(fact["entity"])}
        words.update(relation_words(fact["relation"]))
    return _write_vectors(source, words, folder)


class FactVectors(_LookUp):
    """Keeps the vectors of the words in the facts."""

    kind, rank, needs = "vectors", 7, ("facts",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.knowledge is not None

    def jobs(self, build: Context) -> Iterable[Job]:
        assert build.settings.knowledge is not None
        source, facts = build.sources.get(build.settings.knowledge.glove), build.tables["facts"]
        origin = {"knowledge.glove": source.digest, "the facts": facts["all"].digest}
        writer = partial(_write_fact_vectors, source, build.folder("facts", "all"))
        yield self.job("all", origin, writer, source)


def _write_word_vectors(source: Source, episodes: Path, folder: Path) -> Meta:
    texts = {text for episode in load_episodes(episodes) for text in episode.instructions}
    return _write_vectors(source, {token for text in texts for token in tokenize(text)}, folder)


class InstructionVectors(_LookUp):
    """Keeps the vectors of the words in a split's instructions."""

    kind, rank, needs = "words", 8, ("episodes",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.words is not None

    def keys(self, build: Context) -> Iterable[str]:
        return build.settings.words.splits if build.settings.words else ()

    def jobs(self, build: Context) -> Iterable[Job]:
        assert build.settings.words is not None
        source = build.sources.get(build.settings.words.glove)
        for split in self.keys(build):
            episodes = build.tables["episodes"][split].digest
            origin = {"words.glove": source.digest, "the episodes": episodes}
            writer = partial(_write_word_vectors, source, build.folder("episodes", split))
            yield self.job(split, origin, writer, source)
