"""Scoring 45,000 routes of R4R's length: random walks on the real val-unseen graphs."""

import json
import random
from pathlib import Path

import numpy as np
from measure import WAYWORD, Figure, process_cost, real_data

from wayword.features.datasets.reading import read_episodes
from wayword.features.navgraph import GraphFolder


def _write(scratch: Path, paths: int) -> list:
    rng = random.Random(0)
    starts = read_episodes(real_data() / "r2r/R2R_val_unseen.json")
    graphs = GraphFolder(real_data() / "connectivity")

    def wander(start, steps):
        graph, path = graphs[start.scan], [start.path[0]]
        for _ in range(steps):
            path.append(
                graph.viewpoints[rng.choice(np.flatnonzero(graph.adjacent[graph.index[path[-1]]]))]
            )
        return path

    episodes, routes = [], []
    for path_id in range(paths):
        start = rng.choice(starts)
        route = {"scan": start.scan, "path": wander(start, rng.randint(7, 16)), "heading": 0}
        episodes.append(
            {"path_id": path_id, "instructions": [" ".join(start.instructions[:2])] * 9, **route}
        )
        for k in range(9):
            steps = [[name, rng.random(), 0.0] for name in wander(start, rng.randint(7, 20))]
            routes.append({"instr_id": f"{path_id}_{k}", "trajectory": steps})
    (scratch / "dataset.json").write_text(json.dumps(episodes))
    (scratch / f"{paths}.json").write_text(json.dumps(routes))
    options = [
        "--dataset",
        scratch / "dataset.json",
        "--graphs",
        graphs.folder,
        "--scores",
        scratch,
    ]
    return [WAYWORD, "score", scratch / f"{paths}.json", *options]


def figures(scratch: Path):
    small, large = (process_cost(_write(scratch, paths)) for paths in (500, 5000))
    yield Figure("routes_45k_seconds", large.seconds, "< 15")
    yield Figure("routes_45k_gb", large.gigabytes, "< 2")
    yield Figure("routes_10x_cost", large.seconds / small.seconds, "<= 12")
