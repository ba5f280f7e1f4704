"""The leaderboard's checks on routes, their metrics, and the submission file."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from wayword.features.errors import WaywordError
from wayword.features.files import fingerprint
from wayword.features.navgraph import GraphFolder
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.references import References
from wayword.scoring.metrics import ROUTE
from wayword.scoring.routes import route_metrics


class RouteScorer:
    def __init__(self, references: References, graphs: GraphFolder) -> None:
        self.references, self.graphs = references, graphs
        self._episodes = references.episodes
        self._nodes = {
            path: graphs[e.scan].walk(
                [name for name, _ in groupby(e.path)], f"{references.file}, path {path}"
            )
            for path, e in self._episodes.items()
        }
        self.has_goals = any(len(nodes) > 1 for nodes in self._nodes.values())
        """False for a test split, whose paths hold only the start."""
        routes = {path: (e.scan, e.path, len(e.instructions)) for path, e in self._episodes.items()}
        scans = sorted({episode.scan for episode in self._episodes.values()})
        layout = [
            (graphs[s].positions.tolist(), np.flatnonzero(graphs[s].adjacent).tolist())
            for s in scans
        ]
        self._signature = (
            f"routes|graphs:{fingerprint(layout)[:12]}|refs:{fingerprint(routes)[:12]}"
        )
        if references.languages not in ([], ["en"]):
            self._signature += f"|languages:{'+'.join(references.languages)}"
        reason = None
        if not self.has_goals:
            reason = f"{references.file} holds no goals. The routes are valid."
        elif references.benchmark != "R2R":
            reason = (
                f"{references.file} is {references.benchmark}'s, which judges a route by the "
                "objects in sight at its end. R2R's rule would give other numbers."
            )
        self.inapplicable = {name: reason for name in ROUTE if name != "pl"} if reason else {}
        """Metrics that these references cannot give, each with the reason."""

    def signature(self, columns: Mapping[str, Any]) -> str:
        return self._signature

    def remarks(self, columns: Mapping[str, Any]) -> list[str]:
        pairs = zip(columns["route"], columns["path"], strict=True)
        exact = self.has_goals and all(tuple(route) == path for route, path in pairs)
        return ["Every route equals its reference path."] * exact

    def check(self, predictions: Predictions, items: Mapping[str, str]) -> list[list[int]]:
        """Return routes as viewpoint positions. Each must begin at its start and follow edges."""
        routes, faults = [], []
        for item, path in items.items():
            episode = self._episodes[path]
            # Turning in place repeats a viewpoint, which would change nDTW.
            names = [name for name, _ in groupby(step[0] for step in predictions.routes[item])]
            try:
                if names[0] != episode.path[0]:
                    raise WaywordError(
                        f"Instruction {item} begins at {names[0]}, and must begin at "
                        f"{episode.path[0]}."
                    )
                routes.append(self.graphs[episode.scan].walk(names, f"Instruction {item}"))
            except WaywordError as error:
                faults.append(str(error))
        if faults:
            raise WaywordError(
                f"{predictions.source}: {len(faults):,} routes are not valid in "
                f"{self.references.file}." + "".join(f"\n  {fault}" for fault in faults[:5])
            )
        return routes

    def score(
        self, predictions: Predictions, items: Mapping[str, str], wanted: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return columns for ``items`` (instruction id to path). No metric needs a tool."""
        routes = self.check(predictions, items)
        paths = list(items.values())
        by_scan: dict[str, list[int]] = defaultdict(list)
        for i, path in enumerate(paths):
            by_scan[self._episodes[path].scan].append(i)
        columns: dict[str, Any] = {name: np.full(len(paths), np.nan) for name in wanted}
        for scan, members in by_scan.items():
            goals = [self._nodes[paths[i]] for i in members]
            found = route_metrics(self.graphs[scan].distances, [routes[i] for i in members], goals)
            for name in wanted:
                columns[name][members] = found[name]
        graphs = {path: self.graphs[self._episodes[path].scan] for path in set(paths)}
        if self.has_goals:
            lengths = {path: graph.length(self._nodes[path]) for path, graph in graphs.items()}
            columns["path_length"] = [lengths[path] for path in paths]
        walked = [
            [graphs[p].viewpoints[n] for n in route] for p, route in zip(paths, routes, strict=True)
        ]
        return columns | {"weight": np.ones(len(paths)), "route": walked}, {}

    def submission(
        self, predictions: Predictions, items: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        """Return the leaderboard's layout. A step without angles faces the way that it moved."""
        self.check(predictions, items)
        entries = []
        for item, path in items.items():
            episode = self._episodes[path]
            graph = self.graphs[episode.scan]
            trajectory: list[list[Any]] = []
            last, facing = episode.path[0], episode.heading
            for name, heading, elevation in predictions.routes[item]:
                if heading is None and name != last:
                    dx, dy, _ = (
                        graph.positions[graph.index[name]] - graph.positions[graph.index[last]]
                    )
                    heading = math.atan2(dx, dy) % math.tau
                last, facing = name, facing if heading is None else heading
                trajectory.append([name, facing, elevation or 0.0])
            entries.append({"instr_id": item, "trajectory": trajectory})
        return entries
