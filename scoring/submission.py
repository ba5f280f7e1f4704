"""The leaderboard's checks on routes, and its layout of a submission."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.scoring.inputs.values import Step
from wayword.scoring.split import Split


def checked_routes(
    split: Split,
    source: str,
    items: Sequence[str],
    paths: Sequence[str],
    routes: Iterable[list[Step]],
) -> list[list[int]]:
    """Return routes as viewpoint positions. Each must begin at its start and follow edges."""
    found, faults = [], []
    for item, path, steps in zip(items, paths, routes, strict=True):
        graph, start = split.graph(path), split.references.episodes[path].path[0]
        # Turning in place repeats a viewpoint, which would change nDTW.
        names = [name for name, _ in groupby(step[0] for step in steps)]
        try:
            if names[0] != start:
                raise WaywordError(
                    f"Instruction {item} begins at {names[0]}, and must begin at {start}."
                )
            found.append(graph.walk(names, f"Instruction {item}"))
        except WaywordError as error:
            faults.append(str(error))
    if faults:
        raise WaywordError(
            f"{source}: {len(faults):,} routes are not valid in {split.references.file}."
            + "".join(f"\n  {fault}" for fault in faults[:5])
        )
    return found


def trajectory(split: Split, path: str, steps: Iterable[Step]) -> list[list[Any]]:
    """Return a route in the leaderboard's layout. A step without angles faces the way it moved."""
    episode, graph = split.references.episodes[path], split.graph(path)
    last, facing, found = episode.path[0], episode.heading, []
    for name, heading, elevation in steps:
        if heading is None and name != last:
            dx, dy, _ = graph.positions[graph.index[name]] - graph.positions[graph.index[last]]
            heading = math.atan2(dx, dy) % math.tau
        last, facing = name, facing if heading is None else heading
        found.append([name, facing, elevation or 0.0])
    return found
