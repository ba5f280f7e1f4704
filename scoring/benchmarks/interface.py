"""What a benchmark must say about routes. The defaults suit one whose routes lie in the graphs."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from wayword.features.navgraph import NavGraph
from wayword.features.streets.graph import StreetGraph
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.registry import Registry
from wayword.scoring.inputs.values import (
    PredictedRoute,
    PredictedStep,
    is_route,
    parse_route,
    route_or_none,
)
from wayword.scoring.metrics.interface import METRICS, Columns, check_names, code_version_of
from wayword.scoring.metrics.turns import Turn, path_turns
from wayword.scoring.provenance import Provenance, provenance_of
from wayword.scoring.split import Batch, Split


class RouteOptions(NamedTuple):
    """What some benchmarks need besides the split's file. Each is the option of that name."""

    rule: str | None = None
    objects: Path | None = None
    object_positions: Path | None = None
    ground_truth: Path | None = None


class Benchmark:
    """How one benchmark judges routes. A subclass gives ``names`` and :meth:`judge`.

    It judges the datasets whose layout has the same ``kind``, those that have all its ``fields``,
    and any for which the user names it.
    """

    kind: ClassVar[str]
    names: ClassVar[tuple[str, ...]]
    """Its metrics, each a mean over routes."""
    main_metrics: ClassVar[tuple[str, ...]] = ()
    """What it ranks by, and then what stands in where that cannot be had. By default, the first."""
    metres: ClassVar[tuple[str, ...]] = ("gp", "pl", "ne")
    """The metrics that are distances."""
    lower_is_better: ClassVar[tuple[str, ...]] = ("pl", "ne")
    version: ClassVar[int] = 1
    """Raise it when values change. Runs are then scored again, and earlier scores kept apart."""
    layout: ClassVar[str | None] = None
    """The layout that its datasets must be read in, if it needs one."""
    fields: ClassVar[tuple[str, ...]] = ()
    """The fields that its datasets add to their layout's, in lower case. ``extras`` has them."""
    answers: ClassVar[tuple[str, ...]] = ()
    """The fields that its predictions have beside the route. ``batch.records`` has them."""
    rules: ClassVar[tuple[str, ...]] = ("official",)
    """The definitions that it knows, of which the first is the default."""
    takes: ClassVar[tuple[str, ...]] = ()
    """The files of :class:`RouteOptions` that it reads."""
    jumps: ClassVar[bool] = False
    """Whether its evaluator lets a route leave the edges, at the cost of the shortest path."""
    detours: ClassVar[bool] = True
    """Whether a task stays the same when an edge is blocked, and the route must go round."""
    outdoors: ClassVar[bool] = False
    """Whether its routes lie in streets, whose distances are links and not metres."""

    def __init__(self, split: Split, options: RouteOptions) -> None:
        self.split, self.options, self.file = split, options, split.references.file
        self.rule = (self.options.rule or self.rules[0]).lower().removesuffix("_path")
        if self.rule not in self.rules:
            raise WaywordError(
                f"{self.file} is {self.kind}'s, which has no rule {self.rule}. Give --rule one of: "
                f"{listing(self.rules)}."
            )
        for name, value in self.options._asdict().items():
            if value and name not in ("rule", *self.takes):
                option = "--" + name.replace("_", "-")
                raise WaywordError(f"{self.file} is {self.kind}'s, which takes no {option}.")

    @classmethod
    def code_version(cls) -> str:
        """Name the code of its rules: by its version, and a user's by its source too."""
        return code_version_of(cls, cls.version)

    @cached_property
    def extras(self) -> dict[str, Mapping[str, Any]]:
        """What the layout read besides the episode, and the benchmark's ``fields``, by path."""
        references = self.split.references
        found = {entry.episode.path_id: entry.extra for entry in references.entries}
        for path in found if self.fields else ():
            given = references.other_fields.get(path, {})
            found[path] = {**found[path], **{name: given.get(name) for name in self.fields}}
        return found

    @cached_property
    def provenance(self) -> Provenance:
        return provenance_of(self.split.references, self.kind, self.fields)

    @cached_property
    def _turns(self) -> dict[str, list[Turn]]:
        return path_turns(self.split)

    def is_route(self, value: Any) -> bool:
        """Say whether a value in a file of predictions is a route."""
        return is_route(value, self.split.references)

    def is_reference(self, value: Any) -> bool:
        """Say whether a route is known to be one of the dataset's own paths."""
        flat = isinstance(value, list) and all(isinstance(step, str) for step in value)
        known = self.split.references.routes
        return (flat and tuple(value) in known) or route_or_none(value) in known

    def walks(self, given: Iterable[PredictedRoute], source: str) -> list[PredictedRoute]:
        """Return a file's routes with their steps parsed. Here each value is one route."""
        return [
            PredictedRoute(item, self.parse(value, f"{source}, id {item}"), record)
            for item, value, record in given
        ]

    def parse(self, value: Any, where: str) -> Any:
        """Return one route's steps, from the value that a caller gave."""
        return parse_route(value, where)

    def lacking(self, batch: Batch) -> dict[str, str]:
        """Return the metrics that cannot be had from these files, each with the reason."""
        return {} if self.split.metres else self.only_length(f"{self.file} holds no goals.")

    def only_length(self, reason: str) -> dict[str, str]:
        return {name: f"{reason} The routes are valid." for name in self.names if name != "pl"}

    def signature(self) -> list[str]:
        """Name the rule, the graphs, the references and whatever else the metrics read."""
        parts = [self.split.route_signature, f"benchmark:{self.kind}", f"rule:{self.rule}"]
        if self.fields:
            given = {path: [own[n] for n in self.fields] for path, own in self.extras.items()}
            parts.append(f"fields:{fingerprint(given)[:12]}")
        return parts

    def compute(self, batch: Batch) -> Columns:
        """Return each route's value of each metric that is not lacking."""
        rows = [self.judge(batch, number) for number in range(len(batch.items))]
        return {name: [float(row[name]) for row in rows] for name in rows[0]}

    def judge(self, batch: Batch, number: int) -> Mapping[str, Any]:
        """Return one route's values."""
        raise NotImplementedError

    def nodes(self, path: str, names: Iterable[str]) -> list[int]:
        """Return the positions of some viewpoints in a path's graph."""
        graph = self.split.graph(path)
        return [graph.walk([name], f"{self.file}, path {path}")[0] for name in names]

    def _route(self, item: str, path: str, steps: Sequence[PredictedStep]) -> list[int]:
        graph, start = self.split.graph(path), self.split.references.episodes[path].path[0]
        # Turning in place repeats a viewpoint, which would change nDTW.
        names = [name for name, _ in groupby(step[0] for step in steps)]
        where = f"Instruction {item}"
        if names[0] != start:
            raise WaywordError(f"{where} begins at {names[0]}, and must begin at {start}.")
        if not self.jumps:
            return graph.walk(names, where)
        route = [graph.walk([name], where)[0] for name in names]
        if length(graph, route) == math.inf:
            raise WaywordError(f"{where} jumps to a viewpoint that no path leads to.")
        return route

    def checked(self, batch: Batch, source: str) -> list[Any]:
        """Return the routes as viewpoint positions, refusing those that its evaluator would."""
        found, faults = [], []
        for item, path, steps in zip(batch.items, batch.paths, batch.steps, strict=True):
            self.prepare(path)
            try:
                found.append(self._route(item, path, steps))
            except WaywordError as error:
                faults.append(str(error))
        if faults:
            raise WaywordError(
                f"{source}: {len(faults):,} routes are not valid in {self.file}."
                + "".join(f"\n  {fault}" for fault in faults[:5])
            )
        return found

    def prepare(self, path: str) -> None:
        """Raise the errors that are no route's fault, such as that a graph is missing."""
        if path not in self.split.references.episodes:
            raise WaywordError(
                f"{self.file} has no routes in the graphs, which {self.kind} judges."
            )
        if isinstance(self.split.graph(path), StreetGraph) != self.outdoors:
            here, fix = ("indoors", "R2R") if self.outdoors else ("outdoors", "Map2seq")
            raise WaywordError(
                f"{self.kind}'s rules do not hold {here}, where {self.file} lies. Choose others, "
                f"such as --benchmark {fix}."
            )

    def columns(self, batch: Batch) -> Columns:
        """Return what a score file keeps of the routes: ``route``, and any ``answer``."""
        names = (self.split.graph(path).viewpoints for path in batch.paths)
        found: Columns = {
            "route": [[n[i] for i in r] for n, r in zip(names, batch.routes, strict=True)],
            "turns": [self._turns.get(path) for path in batch.paths],
        }
        if self.answers:
            given = ([record.get(name) for name in self.answers] for record in batch.records)
            found["answer"] = [json.dumps(values, default=str) for values in given]
        return found

    def trajectory(self, path: str, steps: Iterable[PredictedStep]) -> list[list[Any]]:
        """Return a route as [viewpoint, heading, elevation]. A bare step faces the way it moved."""
        episode, graph = self.split.references.episodes[path], self.split.graph(path)
        # Leaderboards need a number here, and none of them reads it.
        facing = 0.0 if math.isnan(episode.heading) else episode.heading
        last, found = episode.path[0], []
        for name, heading, elevation in steps:
            if heading is None and name != last:
                dx, dy, _ = graph.positions[graph.index[name]] - graph.positions[graph.index[last]]
                heading = math.atan2(dx, dy) % math.tau
            last, facing = name, facing if heading is None else heading
            found.append([name, facing, elevation or 0.0])
        return found

    def submission(self, batch: Batch) -> Any:
        """Return the routes in the leaderboard's layout."""
        return [
            {"instr_id": item, "trajectory": self.trajectory(path, steps)}
            for item, path, steps in zip(batch.items, batch.paths, batch.steps, strict=True)
        ]

    @property
    def in_lines(self) -> bool:
        """Whether the leaderboard takes JSON Lines."""
        return False


def length(graph: NavGraph, route: Sequence[int]) -> float:
    """Return the metres of a route whose every step takes the shortest path."""
    return float(graph.distances[route[:-1], route[1:]].sum())


def _checked(given: Any, name: str | None) -> Any:
    """Check a user's class before it joins the benchmarks, which may share their metrics' names."""
    if isinstance(given, type) and issubclass(given, Benchmark):
        if not getattr(given, "names", ()):
            raise WaywordError(f"{given.__name__} must list its metrics in `names`.")
        shared = {name for kind in BENCHMARKS.ours for name in BENCHMARKS.get(kind).names}
        ours = (METRICS.get(kind) for kind in METRICS.ours if kind != "navigation")
        taken = {*shared, *(name for metric_class in ours for name in metric_class.given())}
        check_names(given, (name for name in given.names if name not in shared), taken)
    return given


BENCHMARKS: Registry[Benchmark] = Registry(
    "benchmarks", Benchmark, ["wayword.scoring.benchmarks"], adapt=_checked
)


def benchmark_named(name: str, folders: Sequence[Path] = (Path(),)) -> type[Benchmark]:
    """Return a benchmark by its name in any letter case, or import ``module:Class``."""
    spelled = {re.sub(r"[\W_]", "", known.lower()): known for known in BENCHMARKS.names}
    spelled |= dict.fromkeys(("r2rce", "rxrce"), "VLN-CE")
    known = name if ":" in name else spelled.get(re.sub(r"[\W_]", "", name.lower()), name)
    return BENCHMARKS.get(known, folders)
