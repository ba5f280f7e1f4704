"""What an id names in a dataset, and which field of a file holds the ids."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from wayword.features.datasets.interface import DATASETS
from wayword.features.datasets.reading import stored_language
from wayword.features.datasets.rows import numbered_path
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import as_id
from wayword.scoring.inputs.references import References

ID_FIELDS = (
    *("instr_id", "instruction_id", "inst_idx", "episode_id", "image_id", "path_id", "route_id"),
    *("id", "item"),
)
"""The usual names, in order of preference. All but the last two say what they name."""

_SPECIFIC = [name.replace("_", "") for name in ID_FIELDS[:-2]]
_LIKE_AN_ID = re.compile(r".*(id|idx|key)|item")
_READINGS = {
    "pathid": ("path",),
    "trajectoryid": ("path",),
    "instructionid": ("instruction", "position"),
    "episodeid": ("alias", "instruction"),
}
"""How a field of each name may be read. Any other may be read in every way."""
_EVERY_READING = ("instruction", "alias", "position", "path")
_PREFIX = re.compile(r"(?:[A-Za-z][A-Za-z0-9]*[-_:/])+")


class Target(NamedTuple):
    """What a prediction is for."""

    path: str
    instruction: str | None = None

    def agrees(self, other: "Target") -> bool:
        return self == other if self.instruction and other.instruction else self.path == other.path


Reading = dict[str, Target]
"""The ids that one way of reading finds in the dataset."""


def _by_prefix(item: str, known: Mapping[str, Target]) -> Target | None:
    """Look an id up, without the number of a candidate if need be. REVERIE's have three parts."""
    while item not in known and "_" in item:
        item = item.rpartition("_")[0]
    return known.get(item)


class Ids:
    """The ways in which the field's code, and Wayword's own, name a dataset's items."""

    def __init__(self, references: References) -> None:
        self.references = references

    @cached_property
    def _paths(self) -> Reading:
        return {path: Target(path) for path in self.references.texts}

    @cached_property
    def numbered(self) -> bool:
        """Whether each instruction's id is ``<path_id>_<k>``."""
        return all(numbered_path(n) == path for n, path in self.references.instructions.items())

    @cached_property
    def _instructions(self) -> Reading:
        """By the dataset's own ids, and by HAMT's for RxR, ``<path_id>_<instruction_id>``."""
        own = {name: Target(path, name) for name, path in self.references.instruction_paths.items()}
        if self.numbered:
            return own
        return {f"{t.path}_{name}": t for name, t in own.items() if name != t.path} | own

    @cached_property
    def _aliases(self) -> Reading:
        entries = self.references.entries
        return {e.alias: Target(e.episode.path_id, e.instruction_id) for e in entries if e.alias}

    @cached_property
    def _positions(self) -> Reading:
        """By ``<path_id>_<k>``, as a store numbers the instructions that it keeps."""
        language = stored_language(self.references.languages)
        found: Reading = {}
        for path, entries in self.references.groups.items() if self.references.instructions else ():
            kept = (entry for entry in entries if entry.language == language)
            found |= {f"{path}_{k}": Target(path, e.instruction_id) for k, e in enumerate(kept)}
        return found

    def _look_up(self, way: str, of_routes: bool) -> Callable[[str], Target | None]:
        if way == "path":
            return lambda item: _by_prefix(item, self._paths)
        if way == "instruction" and not (of_routes or self.numbered):
            return lambda item: _by_prefix(item, self._instructions)
        if way == "instruction":
            return self._instructions.get
        return (self._aliases if way == "alias" else self._positions).get

    def readings(self, items: Collection[str], field: str | None, of_routes: bool) -> list[Reading]:
        """Return those ways to read a field's ids that find the most. None finds a route a path."""
        ways = _READINGS.get((field or "").replace("_", ""), _EVERY_READING)
        if not self.references.instructions and "path" not in ways:
            ways = (*ways, "path")
        found = {}
        for way in ways:
            if way != "path" or not of_routes:
                look_up = self._look_up(way, of_routes)
                found[way] = {item: target for item in items if (target := look_up(item))}
        if ways != _EVERY_READING and len(found.get(ways[0], ())) == len(set(items)):
            return [found[ways[0]]]  # as the field's name says
        # Among rows that are numbered already, 7_0 is seldom meant for 7_2: only in a whole run on
        # the same rows, which a store numbers afresh.
        if "position" in found and self.numbered and set(items) != self._positions.keys():
            del found["position"]

        def fit(reading: Reading) -> tuple[int, bool]:
            return len(reading), len({t.path for t in reading.values()}) == len(self._paths)

        best = max(map(fit, found.values()), default=None)
        return [reading for reading in found.values() if fit(reading) == best] or [{}]

    def of_route(self, item: str) -> Target:
        """Return the instruction that one route is for. A path stands for its first."""
        own, alias = self._instructions.get(item), self._aliases.get(item)
        if own and alias and own != alias:
            raise WaywordError(
                f"In {self.references.file}, {item} is an episode and another's instruction. "
                "Give the ids as <trajectory_id>_<instruction_id>."
            )
        if target := own or alias or self._positions.get(item):
            return target
        path = self._path_of(item)
        if path is None:
            raise WaywordError(f"{self.references.file} has no path or instruction {item}.")
        return Target(path, self.references.groups[path][0].instruction_id)

    def of_text(self, item: str) -> Target:
        """Return the path that one text is for."""
        path, own = self._path_of(item), self._instructions.get(item)
        if path and own and own.path != path:
            raise WaywordError(
                f"In {self.references.file}, {item} is a path and another path's instruction. "
                "Give the ids as <path_id>_0."
            )
        if path:
            return Target(path)
        if own is None:
            raise WaywordError(f"{self.references.file} has no path or instruction {item}.")
        return own

    def _path_of(self, item: str) -> str | None:
        return next((p for p in (item, item.rpartition("_")[0]) if p in self._paths), None)

    def without_prefix(self, items: list[str], any_prefix: bool) -> list[str]:
        """Remove a task's name from the front of all the ids, as in ``r2r_4332_0``.

        The prefix must name this dataset, or with ``any_prefix`` just no other.
        """
        found = _PREFIX.match(items[0])
        if not found or not all(item.startswith(found[0]) for item in items):
            return items
        if self.readings(items, None, False)[0]:
            return items
        references, words = self.references, set(re.findall(r"[a-z0-9]+", found[0].lower()))
        names = f"{references.layout.kind} {references.dataset} {references.split}".lower()
        foreign = words - set(re.findall(r"[a-z0-9]+", names))
        if foreign and (not any_prefix or foreign & {name.lower() for name in DATASETS.names}):
            return items
        return [item.removeprefix(found[0]) for item in items]


@dataclass(frozen=True)
class IdColumn:
    """A field that could hold the ids. Its name is None for an object's keys."""

    name: str | None
    items: list[str]
    readings: list[Reading]

    @property
    def tier(self) -> int:
        return _tier(self.name)

    @property
    def whole(self) -> bool:
        return self.readings[0].keys() >= set(self.items)

    @property
    def counts_rows(self) -> bool:
        first = int(self.items[0] == "1")
        return all(item == str(number) for number, item in enumerate(self.items, first))

    def merit(self) -> tuple[int, bool, int, int]:
        """Rank it by the ids that it finds, then by whether they are instructions, then by name."""
        found = self.readings[0]
        name = (self.name or "").replace("_", "")
        usual = _SPECIFIC.index(name) if name in _SPECIFIC else int(self.name is None)
        return len(found), any(t.instruction for t in found.values()), -self.tier, -usual

    def agrees(self, other: "IdColumn") -> bool:
        def same(ours: Reading, theirs: Reading) -> bool:
            pairs = zip(map(ours.get, self.items), map(theirs.get, other.items), strict=True)
            return all(a.agrees(b) for a, b in pairs if a and b)

        return any(same(ours, theirs) for ours in self.readings for theirs in other.readings)


def _tier(name: str | None) -> int:
    """Return 0 for a name that says what it names, 1 for any other id's, and 2 for the rest."""
    if name and name.replace("_", "") in _SPECIFIC:
        return 0
    return 1 if name is None or _LIKE_AN_ID.fullmatch(name) else 2


def _given_ids(
    keys: list[str] | None, records: Sequence[Mapping[str, Any]], source: str
) -> dict[str | None, list[str]]:
    """Return the keys, and each field that has something like an id in every record."""
    found: dict[str | None, list[str]] = {None: keys} if keys else {}
    for name, value in records[0].items():
        spaced = isinstance(value, str) and " " in value.strip()
        if value in (None, "") or (spaced and _tier(name) == 2):
            continue
        try:
            found[name] = [as_id(record.get(name), source) for record in records]
        except WaywordError:
            if name in ID_FIELDS and not found:
                for number, record in enumerate(records, 1):
                    as_id(record.get(name), f"{source}, item {number}")
    return found


def id_columns(
    keys: list[str] | None, records: Sequence[Mapping[str, Any]], source: str, ids: Ids
) -> list[IdColumn]:
    """Return the fields that are named as ids, or that hold nothing but the dataset's."""
    columns = []
    for name, items in _given_ids(keys, records, source).items():
        if _tier(name) == 2 and len(set(items)) < len(items):
            continue
        bare = ids.without_prefix(items, any_prefix=True)
        if _tier(name) == 2 and not ids.readings(bare[:1], name, False)[0]:
            continue
        column = IdColumn(name, bare, ids.readings(bare, name, False))
        if column.whole or column.tier == 0 or name in (None, *ID_FIELDS):
            columns.append(column)
    if not columns:
        raise WaywordError(
            f"{source}, item 1 has no id, such as path_id or instr_id. It has "
            f"{listing(records[0])}. Choose one with --id-column."
        )
    return columns


def choose_ids(columns: Sequence[IdColumn], source: str, ids: Ids, of_routes: bool) -> IdColumn:
    """Return the field whose values are the dataset's ids, unless another's are too and differ.

    A row number may be an id by chance. A route then begins in the wrong place and is refused, but
    nothing would show it of a text.
    """
    if of_routes:
        columns = [replace(c, readings=ids.readings(c.items, c.name, True)) for c in columns]
    best_tier = min(column.tier for column in columns)
    settled = any(column.whole and column.tier == best_tier for column in columns)

    def stands(column: IdColumn) -> bool:
        if column.tier == best_tier:
            return True
        if column.counts_rows and (settled or not of_routes):
            return False
        # COCO's `id` numbers the caption, and its `image_id` says what that is of.
        if column.name == "id" and any(c.name == "image_id" and c.whole for c in columns):
            return False
        return not settled or column.tier < 2

    left = [column for column in columns if stands(column)]
    chosen = max(left, key=IdColumn.merit)
    for other in left:
        rival = other.whole and (other.tier == 0 or other.merit()[0] == chosen.merit()[0])
        if rival and other is not chosen and not chosen.agrees(other):
            raise WaywordError(
                f"In {source}, {chosen.name or 'the keys'} and {other.name or 'the keys'} could "
                "each be the id, and they name different items. Choose with --id-column, or "
                "remove one."
            )
    return chosen
