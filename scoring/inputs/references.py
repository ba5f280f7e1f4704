"""A split's references, as the scorer needs them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from wayword.features.datasets.interface import DATASETS, DatasetLayout, Entry
from wayword.features.datasets.reading import by_path, joined, layout_of, read_entries, read_records
from wayword.features.episodes import Episode
from wayword.features.splits import dataset_and_split
from wayword.features.support.records import read_json
from wayword.features.text import is_english, script_of, wording


@dataclass(frozen=True)
class References:
    file: Path
    dataset: str
    split: str
    layout: DatasetLayout
    entries: tuple[Entry, ...]
    other_fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By path, the fields of its records that the layout does not know, and that are not null."""

    @cached_property
    def groups(self) -> dict[str, list[Entry]]:
        """Each path's entries, in the order of its instructions."""
        return by_path(self.entries)

    @cached_property
    def _joined(self) -> dict[str, Episode]:
        return {path: joined(group, self.file) for path, group in self.groups.items()}

    @cached_property
    def texts(self) -> dict[str, tuple[str, ...]]:
        """The instructions by path id, in the file's order."""
        return {path: episode.instructions for path, episode in self._joined.items()}

    @cached_property
    def episodes(self) -> dict[str, Episode]:
        """The routes by path id. It is empty for captions, which have none."""
        return {path: episode for path, episode in self._joined.items() if episode.path}

    @cached_property
    def instructions(self) -> dict[str, str]:
        """The path of each instruction id, where the dataset has ids such as RxR's."""
        return {e.instruction_id: e.episode.path_id for e in self.entries if e.instruction_id}

    @cached_property
    def instruction_paths(self) -> dict[str, str]:
        """The path of each instruction, by its own id or else by ``<path_id>_<k>``."""
        return self.instructions or {
            f"{path}_{k}": path for path, texts in self.texts.items() for k in range(len(texts))
        }

    @cached_property
    def optional(self) -> set[str]:
        """The instructions that need no route, such as the fourth that a few R2R paths have."""
        found = {str(entry.instruction_id) for entry in self.entries if entry.optional}
        if self.layout.fourth_optional:
            found |= {f"{path}_3" for path, texts in self.texts.items() if len(texts) == 4}
        return found

    @cached_property
    def instruction_texts(self) -> dict[str, str]:
        """The text of each instruction, by the same ids. Of an item's several, it is the first."""
        if self.instructions:
            return {
                str(e.instruction_id): "".join(e.episode.instructions[:1]) for e in self.entries
            }
        texts = (text for group in self.texts.values() for text in group)
        return dict(zip(self.instruction_paths, texts, strict=True))

    @cached_property
    def languages(self) -> list[str]:
        return sorted({entry.language for entry in self.entries})

    @cached_property
    def instruction_languages(self) -> dict[str, str]:
        return {e.instruction_id: e.language for e in self.entries if e.instruction_id}

    @cached_property
    def scripts(self) -> dict[str, str | None]:
        """The script that each language is written in, by its first instructions."""
        found = {}
        for language in self.languages:
            own = (e.episode.instructions for e in self.entries if e.language == language)
            found[language] = script_of(" ".join(map(" ".join, islice(own, 20))))
        return found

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
    def in_english(self) -> bool:
        texts = (text for group in self.texts.values() for text in group)
        return self.languages == ["en"] and is_english(texts)

    def in_languages(self, languages: Collection[str]) -> "References":
        """Keep the instructions in some languages, and the paths that have one."""
        return replace(self, entries=tuple(e for e in self.entries if e.language in languages))


def parse_references(values: Any, path: Path, layout_name: str | None = None) -> References:
    """Read a file's content in the layout that it has, or in one that is named."""
    first, records = read_records(values, path)
    layout = DATASETS.get(layout_name)() if layout_name else layout_of(first)
    layout.to_score = True
    entries: list[Entry] = []
    others: dict[str, dict[str, Any]] = {}
    for record, entry in read_entries(layout, records, path):
        entries.append(entry)
        if not layout.fields.issuperset(record):
            unknown = (name for name in record if name not in layout.fields)
            found = {name: record[name] for name in unknown if record[name] is not None}
            others.setdefault(entry.episode.path_id, {}).update(found)
    return References(path, *dataset_and_split(path), layout, tuple(entries), others)


def read_references(path: Path, layout_name: str | None = None) -> References:
    return parse_references(read_json(path), path, layout_name)


def references_of(episodes: Sequence[Episode]) -> References:
    """Return the references of episodes that are held in memory."""
    entries = tuple(map(Entry, episodes))
    return References(Path("the episodes"), "episodes", "all", DATASETS.get("R2R")(), entries)
