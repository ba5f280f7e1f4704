"""Navigation metrics. Distances are shortest paths in the graph, in metres."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from wayword.features.geometry import Floats, Ints

SUCCESS_METRES = 3.0

_CELLS_AT_ONCE = 1 << 22


def efficiency(shortest: Any, walked: Any) -> Any:
    """Return SPL's weight, of metres or arrays of them.

    The evaluators' floor of 1 cm makes it 0 where the goal is the start.
    """
    return shortest / np.maximum(np.maximum(shortest, walked), 0.01)


def cheapest_warp(cost: Floats) -> Floats:
    """Return the cheapest corner-to-corner warp through each of costs (B, R, P)."""
    running = cost.cumsum(axis=2)
    total = running[:, 0]
    for i in range(1, cost.shape[1]):
        entry = total.copy()
        entry[:, 1:] = np.minimum(total[:, 1:], total[:, :-1])
        # Entering row i at column k and running along it to j costs running[j] - running[k - 1].
        total = running[:, i] + np.minimum.accumulate(entry - running[:, i] + cost[:, i], axis=1)
    return total[:, -1]


def _alike(distances: Floats, walked: Ints, wanted: Ints) -> dict[str, Floats]:
    """Score routes (B, P) against references (B, R)."""
    cost = distances[wanted[:, :, None], walked[:, None, :]]
    length = distances[walked[:, :-1], walked[:, 1:]].sum(axis=1)
    error, shortest = cost[:, -1, -1], cost[:, -1, 0]
    success = (error < SUCCESS_METRES).astype(np.float64)
    coverage = np.exp(-cost.min(axis=2) / SUCCESS_METRES).mean(axis=1)
    expected = coverage * distances[wanted[:, :-1], wanted[:, 1:]].sum(axis=1)
    spread = expected + abs(expected - length)
    ndtw = np.exp(-cheapest_warp(cost) / (SUCCESS_METRES * wanted.shape[1]))
    return {
        "pl": length,
        "ne": error,
        "sr": success,
        "osr": (cost[:, -1].min(axis=1) < SUCCESS_METRES).astype(np.float64),
        "spl": success * efficiency(shortest, length),
        "cls": coverage * np.divide(expected, spread, out=np.ones_like(spread), where=spread > 0),
        "ndtw": ndtw,
        "sdtw": success * ndtw,
    }


def route_metrics(
    distances: Floats, routes: Sequence[Sequence[int]], references: Sequence[Sequence[int]]
) -> dict[str, Floats]:
    """Return (N,) values for routes in one scan, given as viewpoint positions without repeats.

    ``distances`` is (V, V). Routes and references of the same two lengths are scored together.
    """
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for i, (route, reference) in enumerate(zip(routes, references, strict=True)):
        groups[len(route), len(reference)].append(i)
    metrics: dict[str, Floats] = defaultdict(lambda: np.full(len(routes), np.nan))
    for (steps, wanted), members in groups.items():
        size = max(1, _CELLS_AT_ONCE // (steps * wanted))
        for part in (members[start : start + size] for start in range(0, len(members), size)):
            arrays = np.array([routes[i] for i in part]), np.array([references[i] for i in part])
            for name, values in _alike(distances, *arrays).items():
                metrics[name][part] = values
    return dict(metrics)
