"""A split's references: R2R, R4R, FGR2R, ``_enc.json``, REVERIE, RxR or COCO-style captions."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.episodes import (
    Episode,
    check_text,
    is_reverie,
    listed_items,
    parse_episode,
    parse_episodes,
)
from wayword.features.errors import WaywordError, listing
from wayword.features.records import as_id, fields, read_json
from wayword.features.splits import dataset_and_split
from wayword.features.text import wording

_ENGLISH = re.compile(r"the|and|of|to|with|you|is|go|turn|walk|stop|wait|left|right")
_LATIN_END = "\u024f"


class Instruction(NamedTuple):
    """One of RxR's, whose id does not show its path."""

    path_id: str
    language: str
    """Without its region, such as ``en``."""
    text: str


@dataclass(frozen=True)
class References:
    file: Path
    dataset: str
    split: str
    texts: dict[str, tuple[str, ...]]
    """By path id, in the file's order. REVERIE's are by item id."""
    episodes: dict[str, Episode] = field(default_factory=dict)
    """Empty for captions, which have no routes."""
    instructions: dict[str, Instruction] = field(default_factory=dict)
    """RxR only, by instruction id."""
    benchmark: str = "R2R"
    """Whose rule of success holds for the routes."""

    @cached_property
    def viewpoints(self) -> frozenset[str]:
        return frozenset(name for episode in self.episodes.values() for name in episode.path)

    @cached_property
    def routes(self) -> set[tuple[str, ...]]:
        return {tuple(name for name, _ in groupby(e.path)) for e in self.episodes.values()}

    @cached_property
    def wordings(self) -> set[int]:
        """Hashes of each reference's words, by which a copy of one is known."""
        return {hash(wording(text)) for texts in self.texts.values() for text in texts}

    @cached_property
    def languages(self) -> list[str]:
        """Those that the file names. Only RxR names any."""
        return sorted({instruction.language for instruction in self.instructions.values()})

    @cached_property
    def in_english(self) -> bool:
        """Judge by the script, and for a text long enough by the commonest English words."""
        if self.languages:
            return self.languages == ["en"]
        sample = islice((text for texts in self.texts.values() for text in texts), 1000)
        words = [word for text in sample for word in wording(text).split()]
        if 2 * sum(word[0] > _LATIN_END for word in words) > len(words):
            return False
        return len(words) < 50 or sum(bool(_ENGLISH.fullmatch(w)) for w in words) > len(words) / 50

    def in_languages(self, languages: Collection[str]) -> "References":
        """Keep RxR's instructions in some languages, and the paths that have one."""
        kept = {name: i for name, i in self.instructions.items() if i.language in languages}
        texts: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for instruction in kept.values():
            texts[instruction.path_id] += (instruction.text,)
        episodes = {path: replace(self.episodes[path], instructions=texts[path]) for path in texts}
        return replace(self, texts=dict(texts), episodes=episodes, instructions=kept)


def _rxr(records: list[Any], references: References) -> References:
    episodes: dict[str, Episode] = {}
    instructions: dict[str, Instruction] = {}
    for number, raw in enumerate(records, 1):
        where = f"{references.file}, item {number}"
        record = fields(raw, where)
        name = as_id(record.get("instruction_id", record.get("instr_id")), where)
        # The test splits hide which instructions share a path.
        item = {"path_id": name, **record, "instructions": [record.get("instruction")]}
        new = parse_episode(item, where)
        old = episodes.setdefault(new.path_id, new)
        if (old.scan, old.path) != (new.scan, new.path):
            raise WaywordError(f"{where}: an earlier item gave path {new.path_id} another route.")
        if name in instructions:
            raise WaywordError(f"{where} repeats instruction id {name}. Keep one.")
        language = str(record.get("language", "en")).lower()[:2]
        instructions[name] = Instruction(new.path_id, language, new.instructions[0])
    whole = replace(references, episodes=episodes, instructions=instructions)
    return whole.in_languages(whole.languages)


def _captions(records: Any, references: References) -> References:
    texts: dict[str, list[str]] = defaultdict(list)
    for number, raw in enumerate(records if isinstance(records, list) else [records], 1):
        where = f"{references.file}, item {number}"
        record = fields(raw, where)
        if "image_id" not in record or not record.keys() & {"caption", "refs"}:
            raise WaywordError(
                f"{where} needs image_id, and caption or refs. It has {listing(record)}."
            )
        found = record.get("refs", record.get("caption"))
        group = found if isinstance(found, list) else [found]
        texts[as_id(record["image_id"], where)] += [check_text(text, where) for text in group]
    if not texts:
        raise WaywordError(f"{references.file} holds no caption.")
    return replace(references, texts={key: tuple(group) for key, group in texts.items()})


def read_references(path: Path) -> References:
    """Read a dataset file in whichever layout it has."""
    content = read_json(path)
    references = References(path, *dataset_and_split(path), texts={})
    if isinstance(content, dict) and "annotations" in (top := fields(content, path)):
        return _captions(top["annotations"], references)
    records = list(listed_items(content if isinstance(content, list) else [content]))
    first = fields(records[0], f"{path}, item 1") if records else {}
    if "image_id" in first:
        return _captions(records, references)
    if "instruction" in first and "instructions" not in first:
        return _rxr(records, references)
    if "instr_encoding" in first and "instructions" not in first:
        raise WaywordError(
            f"{path} holds token ids and no text. Use the split's R2R or _enc.json file."
        )
    episodes = {episode.path_id: episode for episode in parse_episodes(records, path)}
    texts = {path_id: episode.instructions for path_id, episode in episodes.items()}
    benchmark = "REVERIE" if is_reverie(first) else "R2R"
    return replace(references, texts=texts, episodes=episodes, benchmark=benchmark)
