"""Correlations of metrics with ratings, as in KEFA's Table 4, with intervals and paired tests.

Ratings of one path's instructions are not independent, so the path is the unit. An interval is on
Fisher's z, with the wider of two margins: the jackknife's over paths, which suits skewed values,
and that of unrelated ratings, which holds where a metric is nearly constant. In a small study the
percentile bootstrap finds correlations in random ratings.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError

MIN_RATED = 5
MIN_PATHS = 8
"""The fewest paths for an interval or a test. With fewer, chance alone often agrees in full."""
LEVEL = 0.05


@dataclass(frozen=True)
class Correlation:
    """One metric against the ratings. A value is NaN where the metric is the same for all."""

    items: int
    """The rated items for which the metric has a value."""
    values: dict[str, float]
    """Pearson's r, Spearman's rho and Kendall's tau-b, by their authors' names."""
    intervals: dict[str, tuple[float, float]]
    """Their 95% intervals. They are NaN with too few paths, or if one path holds all variation."""
    p: dict[str, float]
    """For each other metric, the two-sided p-value of the difference in Pearson's r."""
    beats: list[str]
    """The metrics whose Pearson's r is worse, after Holm's correction for all the pairs."""


class Estimate(NamedTuple):
    """A coefficient of N items on G paths."""

    value: float
    left_out: Floats
    """(G,): the value without each path in turn."""
    chance: float
    """Its variance for unrelated ratings, as a multiple of Pearson's."""


def _divided(numerator: Floats, first: Floats, second: Floats) -> Floats:
    """Return numerator / sqrt(first x second), or NaN where either side does not vary."""
    varies = (first > 1e-9) & (second > 1e-9)
    return np.where(varies, numerator / np.sqrt(np.where(varies, first * second, 1)), np.nan)


def _standardised(values: Floats) -> Floats:
    """Return values with mean 0 and variance 1. Those that only rounding sets apart give 0."""
    centred = values - values.mean()
    varies = np.ptp(values) > 1e-12 * np.abs(values).max()
    return np.asarray(centred / centred.std()) if varies else np.zeros(len(values))


def _sums(terms: Floats, paths: np.ndarray, times: int = 1) -> Floats:
    """Return (1 + G,): the sum of N terms, and then that sum less ``times`` each path's own."""
    return np.asarray(terms.sum() - times * np.append(0, np.bincount(paths, terms)))


def pearson(x: Floats, y: Floats, paths: np.ndarray) -> Estimate:
    """Return r. ``paths`` numbers each item's path, from 0."""
    x, y = _standardised(x), _standardised(y)
    n, sx, sy, xy, xx, yy = (_sums(t, paths) for t in (np.ones(len(x)), x, y, x * y, x * x, y * y))
    n = np.maximum(n, 1)
    r = _divided(xy - sx * sy / n, xx - sx * sx / n, yy - sy * sy / n)
    return Estimate(float(r[0]), r[1:], 1)


def _ties(values: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """Return each item's dense rank, twice its centred rank, and how many differ from it."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    balance = 2.0 * np.cumsum(counts) - counts - len(values)
    return place, balance[place], (len(values) - counts.astype(float))[place]


def spearman(x: Floats, y: Floats, paths: np.ndarray) -> Estimate:
    """Return rho, with ties at their mean rank. Ranks stay as they are when a path is left out."""
    return pearson(_ties(x)[1], _ties(y)[1], paths)


def _concordance(x: np.ndarray, y: np.ndarray) -> Floats:
    """Return each item's sum over j of sign(x - x_j) sign(y - y_j), for dense ranks.

    As in a merge sort, each pair is met once: at the highest bit in which its y's differ.
    """
    count, total = len(x), np.zeros(len(x))
    for bit in range(int(y.max()).bit_length()):
        block, upper = (y >> (bit + 1)) * count, (y >> bit) % 2 == 1
        for own, sign in ((upper, 1), (~upper, -1)):
            others, start, key = np.sort((block + x)[~own]), block[own], (block + x)[own]
            below = others.searchsorted(key) - others.searchsorted(start)
            above = others.searchsorted(start + count) - others.searchsorted(key, "right")
            total[own] += sign * (below - above)
    return total


def kendall(x: Floats, y: Floats, paths: np.ndarray) -> Estimate:
    """Return tau-b. Its variance for unrelated ratings is that over all their permutations."""
    (x_place, x_balance, x_untied), (y_place, y_balance, y_untied) = _ties(x), _ties(y)
    terms = _concordance(x_place, y_place), x_untied, y_untied
    # A pair is among the terms of both its items.
    tau = _divided(*(_sums(each, paths, times=2) for each in terms))
    n, a, b = len(x), max(x_untied.sum(), 1), max(y_untied.sum(), 1)
    triples = (x_balance @ x_balance / a - 1) * (y_balance @ y_balance / b - 1)
    return Estimate(float(tau[0]), tau[1:], (4 * triples / (n - 2) + 2) / n)


COEFFICIENTS = {"pearson": pearson, "spearman": spearman, "kendall": kendall}


def _chance_error(x: Floats, y: Floats, paths: np.ndarray) -> float:
    """Return Fisher's 1 / sqrt(n - 3), where items of one path that are alike count as fewer.

    n is N / (1 + (m - 1) a b), for m items a path, and a and b the correlations within paths.
    """
    sizes = np.bincount(paths)
    pairs = int(sizes @ (sizes - 1))
    within = 1.0
    for values in map(_standardised, (x, y)):
        products = np.sum(np.bincount(paths, values) ** 2) - values @ values
        within *= float(np.clip(products / max(pairs, 1), 0, 1))
    effective = len(x) / (1 + pairs / len(x) * within)
    return float((effective - 3) ** -0.5) if effective > 3 else np.nan


def _jackknife_error(left_out: Floats) -> float:
    """Return a standard error from the values without each path. It is NaN if any of those is."""
    return float(np.sqrt(len(left_out) - 1) * left_out.std())


def _can_test(*estimates: Estimate) -> bool:
    """Say whether there are enough paths, and no path is all that a coefficient rests on."""
    return all(len(e.left_out) >= MIN_PATHS and np.isfinite(e.left_out).all() for e in estimates)


def _interval(estimate: Estimate, chance_error: float) -> tuple[float, float]:
    value, left_out, chance = estimate
    if not _can_test(estimate) or abs(value) > 1 - 1e-9:
        return np.nan, np.nan
    # dz/dr is 1 / (1 - r^2).
    jackknife = _jackknife_error(left_out) / (1 - value**2)
    margin = np.maximum(
        stdtrit(len(left_out) - 1, 1 - LEVEL / 2) * jackknife,
        ndtri(1 - LEVEL / 2) * chance_error * chance**0.5,
    )
    low, high = np.tanh(np.arctanh(value) + np.array([-margin, margin]))
    return float(low), float(high)


def _numbered(paths: np.ndarray) -> np.ndarray:
    return np.unique(paths, return_inverse=True)[1]


def _lead(first: Floats, second: Floats, ratings: Floats, paths: np.ndarray) -> tuple[float, float]:
    """Return by how much the first metric's r is the greater, on the items that both have, and p.

    As with intervals, p is the greater of the jackknife's and that of unrelated ratings.
    """
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < MIN_PATHS:
        return np.nan, np.nan
    first, second, ratings, paths = first[both], second[both], ratings[both], _numbered(paths[both])
    ours, theirs = pearson(first, ratings, paths), pearson(second, ratings, paths)
    if not _can_test(ours, theirs):
        return np.nan, np.nan
    if abs(lead := ours.value - theirs.value) < 1e-9:
        return 0, 1
    # The lead is a positive multiple of the ratings' correlation with this difference.
    apart = _standardised(first) - _standardised(second)
    r = min(abs(pearson(apart, ratings, paths).value), 1 - 1e-12)
    error = max(_jackknife_error(ours.left_out - theirs.left_out), 1e-12)
    tail = np.maximum(
        stdtr(len(ours.left_out) - 1, -abs(lead) / error),
        ndtr(-np.arctanh(r) / _chance_error(apart, ratings, paths)),
    )
    return lead, float(2 * tail)


def _holm(p: Mapping[tuple[str, str], float]) -> list[tuple[str, str]]:
    """Return the pairs that pass, so that any passes by chance in at most one study in twenty."""
    tested = sorted((pair for pair in p if np.isfinite(p[pair])), key=p.__getitem__)
    for passed, pair in enumerate(tested):
        if p[pair] * (len(tested) - passed) >= LEVEL:
            return tested[:passed]
    return tested


def correlate(
    metrics: Mapping[str, Floats],
    ratings: Floats,
    paths: Sequence[str],
    lower_is_better: Collection[str] = (),
) -> dict[str, Correlation]:
    """Correlate N items' ratings with each metric's N values, in which NaN stands for none.

    A higher rating is a better one. A metric that has values for under five items is left out.
    """
    if len(set(paths)) < MIN_RATED:
        raise WaywordError(
            f"There are ratings of {len(ratings):,} items on {len(set(paths)):,} paths. A "
            f"correlation needs {MIN_RATED} paths or more."
        )
    if np.ptp(ratings) == 0:
        raise WaywordError(f"Every rating is {ratings[0]:g}, so no metric can agree with them.")
    numbers = _numbered(np.array(paths))
    metrics = {name: v for name, v in metrics.items() if np.isfinite(v).sum() >= MIN_RATED}
    merits = {name: -v if name in lower_is_better else v for name, v in metrics.items()}
    p: dict[tuple[str, str], float] = {}
    for first, second in combinations(metrics, 2):
        lead, chance = _lead(merits[first], merits[second], ratings, numbers)
        p[(first, second) if lead > 0 else (second, first)] = chance
    wins = _holm(p)

    found = {}
    for name, values in metrics.items():
        has = np.isfinite(values)
        own = values[has], ratings[has], _numbered(numbers[has])
        estimates = {author: coefficient(*own) for author, coefficient in COEFFICIENTS.items()}
        error, others = _chance_error(*own), [other for other in metrics if other != name]
        found[name] = Correlation(
            items=int(has.sum()),
            values={author: each.value for author, each in estimates.items()},
            intervals={author: _interval(each, error) for author, each in estimates.items()},
            p={
                other: p[(name, other) if (name, other) in p else (other, name)] for other in others
            },
            beats=[other for other in others if (name, other) in wins],
        )
    return found
