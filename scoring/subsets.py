"""Part of a split, named by a dataset's file or by a list of ids, and scores on that part."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, cast

from wayword.features.datasets.interface import DATASETS
from wayword.features.datasets.reading import listed_items
from wayword.features.datasets.rows import numbered_path
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.item_files import read_items
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import as_id, fields
from wayword.features.text import wording
from wayword.scoring.inputs.ids import ID_FIELDS
from wayword.scoring.inputs.references import References, parse_references
from wayword.scoring.inputs.values import is_file, plain
from wayword.scoring.result import Result, predictions_digest
from wayword.scoring.signatures import merged

_SEPARATOR = re.compile(r"""[\s,;|"']+""")


class SplitRow(NamedTuple):
    """An instruction of a split, or a prediction for one."""

    item: str
    path: str
    scan: str | None
    text: str | None = None
    """The instruction's own text."""


class Selection(NamedTuple):
    kept: list[bool]
    """For each row."""
    unmatched: int
    """How many of the subset's ids are in none of the rows."""


@dataclass(frozen=True)
class Subset:
    source: str
    ids: frozenset[str]
    """Of instructions or of paths."""
    references: References | None = None
    """The dataset that lists them, if they came as one."""

    def match(self, rows: Sequence[SplitRow], of_routes: bool) -> Selection:
        """Say which rows are in it. A text is, if any instruction of its path is."""
        if self.references:
            return self._by_dataset(rows, self.references, of_routes)
        return self._by_ids(rows, of_routes)

    def choose(self, rows: Sequence[SplitRow], of_routes: bool) -> Selection:
        """Do as :meth:`match`, but refuse a subset that has none of the rows."""
        choice = self.match(rows, of_routes)
        if not any(choice.kept):
            raise WaywordError(
                f"None of the ids of {self.source} is among those scored. It has "
                f"{listing(sorted(self.ids), 3)}, and they are "
                f"{listing((row.item for row in rows), 3)}. Give a subset of this split."
            )
        return choice

    def _by_dataset(
        self, rows: Sequence[SplitRow], references: References, of_routes: bool
    ) -> Selection:
        groups: dict[str, list[SplitRow]] = {}
        for row in rows:
            if row.path in references.texts:
                groups.setdefault(row.path, []).append(row)
        kept: set[SplitRow] = set()
        for path, group in groups.items():
            scan = references.groups[path][0].episode.scan
            if scan and group[0].scan and scan != group[0].scan:
                raise WaywordError(
                    f"Path {path} is in scan {scan} in {self.source}, and in {group[0].scan} in "
                    "the split. Give a subset of the same dataset."
                )
            named = [row for row in group if row.item in self.ids]
            if not of_routes:
                named = group
            elif not (references.instructions and named):
                # Cutting a path's list of instructions numbers them afresh, so texts come first.
                said = set(map(wording, references.texts[path]))
                named = [row for row in group if row.text and wording(row.text) in said] or named
            kept.update(named)
        unmatched = len(self.ids) - len(kept) if of_routes else len(references.texts) - len(groups)
        return Selection([row in kept for row in rows], max(unmatched, 0))

    def _by_ids(self, rows: Sequence[SplitRow], of_routes: bool) -> Selection:
        paths = {row.path: row.path for row in rows}
        items = {f"{row.path}_{row.item}": row for row in rows} | {row.item: row for row in rows}
        as_paths = {name: name for name in self.ids if name in paths}
        as_items = {name: items[name] for name in self.ids if name in items}
        if not of_routes:
            named = {name: numbered_path(name) for name in self.ids - as_items.keys()}
            as_paths |= {name: path for name, path in named.items() if path and path in paths}
        # RxR numbers its paths and its instructions alike, and a list is of the one or the other.
        if any(name in as_paths and as_paths[name] != row.path for name, row in as_items.items()):
            if len(as_paths) == len(as_items):
                raise WaywordError(
                    f"The ids of {self.source} could be paths or instructions. Write them as "
                    "<path_id>_<instruction_id>, or give the subset as a dataset's file."
                )
            as_paths, as_items = (as_paths, {}) if len(as_paths) > len(as_items) else ({}, as_items)
        whole, single = set(as_paths.values()), set(as_items.values())
        if not of_routes:
            whole |= {row.path for row in single}
        kept = [row.path in whole or row in single for row in rows]
        return Selection(kept, len(self.ids - as_paths.keys() - as_items.keys()))


def _from_records(content: Any, path: Path) -> Subset:
    records = [fields(item, path) for item in listed_items(content)]
    first = records[0]
    routed = first.keys() >= {"scan", "path"} and isinstance(first["path"], list)
    if routed or any(kind.kind != "R2R" and kind().matches(first) for kind in DATASETS):
        references = parse_references(records, path)
        return Subset(str(path), frozenset(references.instruction_paths), references)
    if (name := next((name for name in ID_FIELDS if name in first), None)) is None:
        raise WaywordError(
            f"{path} has no id, such as instr_id or path_id, but {listing(first)}. A subset is a "
            "dataset's file, or a list of ids."
        )
    return Subset(str(path), frozenset(as_id(record.get(name), path) for record in records))


def read_subset(given: Place | Iterable[Any]) -> Subset:
    """Read a dataset's file, or ids: in a JSON list, a table or plain text, or in memory."""
    source, content = "the subset", cast(Any, given)
    if is_file(given):
        source = str(path := locate(cast(Place, given)))
        content = read_items(path, ID_FIELDS, None)
        if isinstance(content, str):
            words = filter(None, _SEPARATOR.split(content))
            content = [word for word in words if word.lower() not in ID_FIELDS]
        elif isinstance(content, Mapping) and len(content) == 1:
            (only,) = content.values()
            content = only if isinstance(only, list) else content
        if content and (isinstance(content, Mapping) or isinstance(content[0], Mapping)):
            return _from_records(content, path)
    if not (ids := frozenset(as_id(plain(item), source) for item in content)):
        raise WaywordError(f"{source} lists no id.")
    return Subset(source, ids)


def split_rows(references: References) -> list[SplitRow]:
    """Return a row for each instruction of a split, or for each path if it has none."""
    groups, texts = references.groups, references.instruction_texts
    rows = [
        SplitRow(item, path, groups[path][0].episode.scan, texts[item])
        for item, path in references.instruction_paths.items()
    ]
    return rows or [SplitRow(path, path, group[0].episode.scan) for path, group in groups.items()]


def wanted_ids(subset: Subset, references: References, of_routes: bool) -> tuple[set[str], int]:
    """Return a split's instructions in a subset, or for texts its paths, and how many it lacks."""
    rows = split_rows(references)
    kept, unmatched = subset.choose(rows, of_routes)
    return {row.item if of_routes else row.path for row in compress(rows, kept)}, unmatched


def as_subset(result: Result) -> Result:
    """Sign a result that holds only some of its references' items, and describe those."""
    items = result.items.select(["item", "path_id", "scan", "reference_texts"]).to_pylist()
    by_scan: Counter[str] = Counter()
    # An instruction has one route, and a path may have several texts.
    counted = {row["path_id" if result.of_texts else "item"]: row for row in items}
    for row in counted.values():
        by_scan[row["scan"]] += len(row["reference_texts"] or ()) if result.of_texts else 1
    name = fingerprint(sorted(counted))[:8]
    return replace(
        result,
        signature=merged(f"{result.signature}|subset:{name}"),
        references=result.references and result.references.narrowed(name, by_scan),
    )


def restricted(result: Result, subset: Subset) -> Result:
    """Return what scoring with this subset would have given. CIDEr keeps the split's weights."""
    columns = (
        result.items[name].to_pylist() for name in ("item", "path_id", "scan", "instruction")
    )
    kept, unmatched = subset.choose(list(map(SplitRow, *columns)), not result.of_texts)
    missing = min(result.missing, unmatched)
    if strays := unmatched - missing:
        place = "the scored part of this split" if "|subset:" in result.signature else "this split"
        remark = f"{strays:,} items of {subset.source} are not in {place}."
        result = replace(result, remarks=(*result.remarks, remark))
    if all(kept) and not result.missing:
        return result
    parts = [p for p in result.signature.split("|") if missing or not p.startswith("partial:")]
    items = result.items.filter(kept)
    names = ("item", "path_id", "text", "route", "answer")
    given = {name: items[name].to_pylist() for name in names if items[name].null_count < len(items)}
    # The corpus value of a plug-in's metric needs its code, and so is left out.
    cut = replace(result, items=items, signature="|".join(parts), missing=missing, recorded={})
    return as_subset(replace(cut, predictions=predictions_digest(given)))
