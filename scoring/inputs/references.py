"""A split's references: R2R, R4R, FGR2R, ``_enc.json``, English RxR or COCO-style captions."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode, check_text, parse_episode, parse_episodes
from wayword.features.errors import WaywordError, listing
from wayword.features.records import as_id, fields, read_json

log = logging.getLogger(__name__)

_SPLIT = re.compile(
    r"(?:^|[_\-. ])(val(?:id|idation)?[_\- ]?(?:un)?seen"
    r"|test(?:_standard|_challenge)?|train|val)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class References:
    file: Path
    dataset: str
    split: str
    texts: dict[str, tuple[str, ...]]
    """By path id, in the file's order."""
    episodes: dict[str, Episode] = field(default_factory=dict)
    """Empty for captions, which have no routes."""
    instruction_paths: dict[str, str] = field(default_factory=dict)
    """RxR only: the path of each instruction id, since there one does not show the other."""


def plain_name(path: Path) -> str:
    """Return a file's name without its format and compression endings."""
    return re.sub(
        r"(\.(json|jsonl|ndjson|csv|tsv|txt|parquet|gz|zip))+$", "", path.name, flags=re.I
    )


def dataset_and_split(path: Path) -> tuple[str, str]:
    """Read names from a file's: ``R2R_val_unseen_enc.json`` gives R2R and val_unseen."""
    name = plain_name(path)
    if not (found := _SPLIT.search(name)):
        return name, "all"
    split = re.sub(r"^val(?:id|idation)?[_\- ]?(?=un|seen)", "val_", found[1].lower())
    return name[: found.start()] or name, split


def _rxr(records: list[Any], references: References) -> References:
    episodes: dict[str, Episode] = {}
    paths: dict[str, str] = {}
    for number, raw in enumerate(records, 1):
        where = f"{references.file}, item {number}"
        record = fields(raw, where)
        if not str(record.get("language", "en")).lower().startswith("en"):
            continue
        new = parse_episode({**record, "instructions": record.get("instruction")}, where)
        old = episodes.get(new.path_id, replace(new, instructions=()))
        instruction_id = as_id(record.get("instruction_id", record.get("instr_id")), where)
        if (old.scan, old.path) != (new.scan, new.path):
            raise WaywordError(f"{where}: an earlier item gave path {new.path_id} another route.")
        if instruction_id in paths:
            raise WaywordError(f"{where} repeats instruction id {instruction_id}. Keep one.")
        episodes[new.path_id] = replace(old, instructions=old.instructions + new.instructions)
        paths[instruction_id] = new.path_id
    if not paths:
        raise WaywordError(
            f"{references.file} holds no English instruction, and the metrics are for English."
        )
    if len(paths) < len(records):
        log.info(
            "Using the %d English instructions of the %d in %s.",
            len(paths),
            len(records),
            references.file,
        )
    texts = {path_id: episode.instructions for path_id, episode in episodes.items()}
    return replace(references, texts=texts, episodes=episodes, instruction_paths=paths)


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
    records = content if isinstance(content, list) else [content]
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
    return replace(references, texts=texts, episodes=episodes)
