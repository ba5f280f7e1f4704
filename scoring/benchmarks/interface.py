"""What a benchmark must say about routes. The defaults suit one whose routes lie in the graphs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.registry import Registry
from wayword.scoring.inputs.values import Step, parse_route
from wayword.scoring.metrics.interface import Columns

if TYPE_CHECKING:
    from wayword.scoring.inputs.predictions import Predictions
    from wayword.scoring.split import Batch, Split

SUCCESS_METRES = 3.0


class RouteOptions(NamedTuple):
    """What some benchmarks need besides the split's file. Each is the option of that name."""

    rule: str | None = None
    objects: Path | None = None
    object_positions: Path | None = None
    ground_truth: Path | None = None


class Benchmark:
    """The rules of the data set whose layout has the same ``kind``."""

    kind: ClassVar[str]
    names: ClassVar[tuple[str, ...]]
    """Its metrics."""
    rules: ClassVar[tuple[str, ...]] = ("official",)
    """The definitions that it knows, of which the first is the default."""
    takes: ClassVar[tuple[str, ...]] = ()
    """The files of :class:`RouteOptions` that it reads."""
    jumps: ClassVar[bool] = False
    """Whether its evaluator lets a route leave the edges, at the cost of the shortest path."""

    def __init__(self, split: "Split") -> None:
        self.split, self.options, self.file = split, split.options, split.references.file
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

    @cached_property
    def extras(self) -> dict[str, Mapping[str, Any]]:
        """What the layout read besides the episode, by path."""
        return {entry.episode.path_id: entry.extra for entry in self.split.references.entries}

    def own_layout(self, content: Any, source: str) -> "Predictions | None":
        """Read a submission that has a layout of its own. None leaves it to the usual reader."""
        return None

    def parse(self, value: Any, where: str) -> Any:
        """Return one route's steps, from the value that a caller gave."""
        return parse_route(value, where)

    def lacking(self, batch: "Batch") -> dict[str, str]:
        """Return the metrics that cannot be had from these files, each with the reason."""
        return {} if self.split.metres else self.only_length(f"{self.file} holds no goals.")

    def only_length(self, reason: str) -> dict[str, str]:
        return {name: f"{reason} The routes are valid." for name in self.names if name != "pl"}

    def signature(self) -> list[str]:
        """Name the rule, the graphs, the references and whatever else the metrics read."""
        return [self.split.route_signature, f"benchmark:{self.kind}", f"rule:{self.rule}"]

    def compute(self, batch: "Batch") -> Columns:
        """Return each route's value of each metric that is not lacking."""
        rows = [self.judge(batch, number) for number in range(len(batch.items))]
        return {name: [float(row[name]) for row in rows] for name in rows[0]}

    def judge(self, batch: "Batch", number: int) -> Mapping[str, Any]:
        """Return one route's values."""
        raise NotImplementedError

    def nodes(self, path: str, names: Iterable[str]) -> list[int]:
        """Return the positions of some viewpoints in a path's graph."""
        graph = self.split.graph(path)
        return [graph.walk([name], f"{self.file}, path {path}")[0] for name in names]

    def _route(self, item: str, path: str, steps: Sequence[Step]) -> list[int]:
        graph, start = self.split.graph(path), self.split.references.episodes[path].path[0]
        # Turning in place repeats a viewpoint, which would change nDTW.
        names, where = (
            [name for name, _ in groupby(step[0] for step in steps)],
            f"Instruction {item}",
        )
        if names[0] != start:
            raise WaywordError(f"{where} begins at {names[0]}, and must begin at {start}.")
        if not self.jumps:
            return graph.walk(names, where)
        route = [graph.walk([name], where)[0] for name in names]
        if length(graph, route) == math.inf:
            raise WaywordError(f"{where} jumps to a viewpoint that no path leads to.")
        return route

    def checked(self, batch: "Batch", source: str) -> list[Any]:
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
        self.split.graph(path)

    def columns(self, batch: "Batch") -> Columns:
        """Return what a score file keeps of the routes: ``route``, and any ``answer``."""
        names = (self.split.graph(path).viewpoints for path in batch.paths)
        return {"route": [[n[i] for i in r] for n, r in zip(names, batch.routes, strict=True)]}

    def trajectory(self, path: str, steps: Iterable[Step]) -> list[list[Any]]:
        """Return a route as [viewpoint, heading, elevation]. A bare step faces the way it moved."""
        episode, graph = self.split.references.episodes[path], self.split.graph(path)
        last, facing, found = episode.path[0], episode.heading, []
        for name, heading, elevation in steps:
            if heading is None and name != last:
                dx, dy, _ = graph.positions[graph.index[name]] - graph.positions[graph.index[last]]
                heading = math.atan2(dx, dy) % math.tau
            last, facing = name, facing if heading is None else heading
            found.append([name, facing, elevation or 0.0])
        return found

    def submission(self, batch: "Batch") -> Any:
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


def efficiency(shortest: float, walked: float) -> float:
    """Return SPL's weight. The evaluators' floor of 1 cm makes it 0 where the goal is the start."""
    return shortest / max(shortest, walked, 0.01)


BENCHMARKS = Registry("benchmarks", Benchmark, ["wayword.scoring.benchmarks"])
