"""Dynamic time warping between two lines of points, whole or by FastDTW."""

import math
from collections.abc import Sequence

Points = Sequence[Sequence[float]]
Bands = list[tuple[int, int]]
"""For each point of the first line, the first and the last point of the second that it may meet."""


def _warp(a: Points, b: Points, bands: Bands) -> tuple[float, Bands]:
    """Return the least summed distance within the bands, and the band that its path takes."""
    rows, above = [], {-1: 0.0}
    for point, (first, last) in zip(a, bands, strict=True):
        row, before, up = {}, math.inf, above.get(first - 1, math.inf)
        for j in range(first, last + 1):
            corner, up = up, above.get(j, math.inf)
            row[j] = before = min(up, before, corner) + math.dist(point, b[j])
        rows.append(above := row)
    taken, j = [], len(b) - 1
    for i in range(len(a) - 1, 0, -1):
        row, above, last = rows[i], rows[i - 1], j
        while True:
            costs = above.get(j, math.inf), row.get(j - 1, math.inf), above.get(j - 1, math.inf)
            if (move := costs.index(min(costs))) != 1:
                break
            j -= 1
        taken.append((j, last))
        if move == 2:
            j -= 1
    return rows[-1][len(b) - 1], [(0, j), *reversed(taken)]


def _halved(points: Points) -> Points:
    pairs = zip(points[::2], points[1::2], strict=False)
    return [((p[0] + q[0]) / 2, (p[1] + q[1]) / 2, (p[2] + q[2]) / 2) for p, q in pairs]


def _fast(a: Points, b: Points) -> tuple[float, Bands]:
    if min(len(a), len(b)) < 3:
        return _warp(a, b, [(0, len(b) - 1)] * len(a))
    coarse, bands = _fast(_halved(a), _halved(b))[1], []
    for i in range(len(a)):
        first, last = coarse[max(i // 2 - 1, 0)][0], coarse[min(i // 2 + 1, len(coarse) - 1)][1]
        bands.append((max(2 * first - 2, 0), min(2 * last + 3, len(b) - 1)))
    return _warp(a, b, bands)


def fast_dtw(a: Points, b: Points) -> float:
    """Warp within one step of the path found at half the resolution (Salvador and Chan 2007)."""
    return _fast(a, b)[0]


def exact_dtw(a: Points, b: Points) -> float:
    return _warp(a, b, [(0, len(b) - 1)] * len(a))[0]
