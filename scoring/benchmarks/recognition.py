"""Which benchmark a dataset is of, by the fields that it has."""

import math
import re
from collections.abc import Mapping
from typing import Any

from wayword.features.splits import plain_name
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import leaves
from wayword.scoring.benchmarks.interface import BENCHMARKS, Benchmark
from wayword.scoring.inputs.references import References
from wayword.scoring.provenance import Provenance

_OF_A_GOAL = re.compile(
    r"^target$|(target|goal)_?obj|obj(ect)?_?id|mid_?stop|waypoint|sub_?goal|"
    r"radius|success_(dist|thresh)|error_margin"
)
"""Names of what says where or when a route succeeds, if its values are numbers or ids."""
_OF_A_PLACE = re.compile(r"goal|target|obj|landmark|pos|cent(er|re)|coord|loc|point|xyz")
_SAME_PLACE_METRES = 0.1


def benchmark_of(references: References) -> type[Benchmark]:
    """Return the benchmark whose fields a dataset has, or else its layout's.

    A layout with no rules of its own, such as a user's, takes R2R's.
    """
    layout = references.layout.kind
    given = {name for fields in references.other_fields.values() for name in fields}
    fitting = (benchmark for benchmark in BENCHMARKS if (benchmark.layout or "R2R") == layout)
    claims = [b for b in fitting if b.fields and given.issuperset(b.fields)]
    if len(claims) > 1:
        raise WaywordError(
            f"{references.file} has the fields of {' and of '.join(b.kind for b in claims)}. "
            "Choose with --benchmark."
        )
    return claims[0] if claims else BENCHMARKS.get(layout if layout in BENCHMARKS.names else "R2R")


def _adds_a_place(value: Any, benchmark: Benchmark, path: str) -> bool:
    """Say whether a value names viewpoints, other than its path, or that path's start or end."""
    if isinstance(value, int | float):
        return False
    if not (names := [leaf for leaf in leaves(value) if isinstance(leaf, str)]):
        return False
    own, known = benchmark.split.references.episodes[path].path, benchmark.split.graph(path).index
    places = tuple(name for name in names if name in known)
    # A list of goals may stand for another rule of success, even if it holds only the path's end.
    ends = () if isinstance(value, list) else (own[:1], own[-1:])
    return places not in ((), own, *ends)


def _points(value: Any) -> list[list[float]]:
    """Return the points that a value is or holds: [x, y, z], or an object with x and y."""
    found, waiting = [], [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and part.keys() >= {"x", "y"}:
            part = [part["x"], part["y"], 0.0]
        if isinstance(part, list) and len(part) == 3 and {*map(type, part)} <= {int, float}:
            found.append(part)
        elif isinstance(part, list | dict):
            waiting += part.values() if isinstance(part, dict) else part
    return found


def _adds_a_position(name: str, values: Mapping[str, Any], benchmark: Benchmark) -> bool:
    """Say whether a field holds a point for each path, and some lie off their path."""
    named, off = bool(_OF_A_PLACE.search(name)), False
    for path, value in values.items():
        episode, points = benchmark.split.references.episodes[path], _points(value)
        if not points and not named:
            return False
        # Three numbers may also be one for each instruction, viewpoint or move.
        counted = 3 in (len(episode.instructions), len(episode.path), len(episode.path) - 1)
        if points and (named or (not counted and float in map(type, points[0]))):
            own = benchmark.split.graph(path).positions[benchmark.split.nodes[path], :2].tolist()
            nearest = (min(math.dist(point[:2], at) for at in own) for point in points)
            off = off or max(nearest) > _SAME_PLACE_METRES
    return off and "start" not in name


def _is_words(value: Any) -> bool:
    """Say whether a value holds only text, with no number and no id such as ``chair_3``."""
    return all(
        leaf is None or (isinstance(leaf, str) and not re.fullmatch(r"\S*\d\S*", leaf[:100]))
        for leaf in leaves(value)
    )


def _changes_the_task(name: str, values: Mapping[str, Any], benchmark: Benchmark) -> bool:
    """Judge a field by its value for each path."""
    return (
        (bool(_OF_A_GOAL.search(name)) and not all(map(_is_words, values.values())))
        or any(_adds_a_place(value, benchmark, path) for path, value in values.items())
        or _adds_a_position(name, values, benchmark)
    )


def refuse_unread_goals(benchmark: Benchmark) -> None:
    """Refuse to judge routes if a field that the benchmark does not read could change the task."""
    references = benchmark.split.references
    if not (references.episodes and references.layout.fields):
        return
    for name, path in references.instructions.items() if references.layout.kind == "R2R" else ():
        if name.startswith(f"{path}_") and re.fullmatch(r"\d+_\d+", name[len(path) + 1 :]):
            raise WaywordError(
                f"{references.file} has ids such as {name}, as REVERIE does, and no objId. Add "
                f"that, or judge by distance all the same with --benchmark {benchmark.kind}."
            )
    unread: dict[str, dict[str, Any]] = {}
    for path, fields in references.other_fields.items():
        for name in (name for name in fields if name not in benchmark.fields):
            unread.setdefault(name, {})[path] = fields[name]
    if names := [name for name in unread if _changes_the_task(name, unread[name], benchmark)]:
        raise WaywordError(
            f"{references.file} has the field {' and the field '.join(names[:5])}, which could "
            f"change the task, and which {benchmark.kind}'s rules do not read. To judge by them "
            f"all the same, give --benchmark {benchmark.kind}. That option also takes "
            f"{listing(sorted({*BENCHMARKS.names} - {benchmark.kind}))}, or module:Class."
        )


def result_names(references: References, provenance: Provenance) -> tuple[str, str]:
    """Return the dataset's name and the split's. They are the file's, unless that would mislead.

    Scores with other names do not displace each other.
    """
    dataset, split, benchmark = references.dataset, references.split, provenance.benchmark
    official_splits = provenance.official.split()
    if dataset == plain_name(references.file) and split != "all":
        # ORAR has a dev.json in each of map2seq_seen/data and map2seq_unseen/data.
        folders = (folder.name for folder in references.file.absolute().parents[:2])
        variants = (f"{benchmark.lower()}_{area}" for area in ("seen", "unseen"))
        dataset = next(iter(set(folders).intersection(variants)), benchmark)
    elif split == "all" and provenance.status == "official":
        return benchmark, official_splits[-1]
    # R2R's rules judge many datasets, and so say little about which one this is.
    own_rules = benchmark != "R2R" and benchmark in BENCHMARKS.names
    if own_rules and benchmark.lower() not in dataset.lower():
        return f"{dataset} ({benchmark})", split
    passes_for_official = dataset.lower() == benchmark.lower() and split in official_splits
    if passes_for_official and provenance.status != "official":
        return f"{dataset} ({provenance.status})", split
    return dataset, split
