"""Intervals and tests for a study in which participants are crossed with routes.

One person's walks are alike, and so are the walks of one route. The variance of a statistic is the
two-way jackknife's: that of leaving out each participant, plus that of leaving out each route,
less that of leaving out each walk, which both hold. It is never less than any of the three.
Student's t has one degree of freedom less than the fewer of participants and routes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from wayword.features.geometry import Floats

MIN_GROUPS = 5
"""The fewest participants, and the fewest routes, for an interval or a test."""

Statistic = Callable[..., Floats]
"""Of the sums of some terms over walks. Each is an array, with a sum for each choice of walks."""


class Finding(NamedTuple):
    """A value with its 95% interval. What there are too few walks for is NaN."""

    walks: int
    value: float
    low: float
    high: float
    p: float = np.nan
    """Of a difference or a correlation: two-sided, against 0."""


class _Jackknifed(NamedTuple):
    walks: int
    value: float
    error: float
    groups: float
    """The fewer of participants and routes, or NaN if that is too few."""

    @property
    def quantile(self) -> float:
        return float(stdtrit(self.groups - 1, 0.975))

    def finding(self, tested: bool = False) -> Finding:
        error = self.error if self.error > 1e-9 else np.nan
        p = float(2 * stdtr(self.groups - 1, -abs(self.value) / error)) if tested else np.nan
        margin = self.quantile * error
        return Finding(self.walks, self.value, self.value - margin, self.value + margin, p)


def _fisher_z(n: Floats, x: Floats, y: Floats, xx: Floats, yy: Floats, xy: Floats) -> Floats:
    spreads = np.array([xx - x * x / n, yy - y * y / n])
    r = (xy - x * y / n) / np.sqrt(np.where(spreads > 1e-12, spreads, np.nan).prod(axis=0))
    return np.asarray(np.arctanh(r.clip(-1 + 1e-12, 1 - 1e-12)))


class Design:
    """Who made each of N walks, and on which route. Values (N,) are NaN at walks that have none."""

    def __init__(self, participants: Sequence[object], routes: Sequence[object]) -> None:
        self._labels = np.array(participants), np.array(routes), np.arange(len(routes))

    @np.errstate(all="ignore")
    def _jackknife(self, statistic: Statistic, *terms: Floats) -> _Jackknifed:
        """Use the walks that have every term."""
        kept = np.isfinite(terms).all(axis=0)
        own = np.array(terms, float)[:, kept]
        if not kept.any():
            return _Jackknifed(0, np.nan, np.nan, np.nan)
        whole, variances, counts = own.sum(axis=1, keepdims=True), [], []
        for labels in self._labels:
            group = np.unique(labels[kept], return_inverse=True)[1]
            left_out = statistic(*(whole - [np.bincount(group, term) for term in own]))
            variances.append((len(left_out) - 1) * left_out.var())
            counts.append(len(left_out))
        variance = np.max([variances[0] + variances[1] - variances[2], *variances])
        groups = min(counts) if min(counts) >= MIN_GROUPS else np.nan
        return _Jackknifed(counts[2], float(statistic(*whole)[0]), float(variance**0.5), groups)

    def mean(self, values: Floats) -> Finding:
        return self._jackknife(np.divide, values, np.ones(len(values))).finding()

    def duration(self, values: Floats) -> Finding:
        """Return a mean whose interval is on a log scale, since times are skewed."""
        found = self._jackknife(lambda s, n: np.log(s / n), values, np.ones(len(values))).finding()
        return Finding(found.walks, *np.exp(found[1:4]).tolist())

    def share(self, values: Floats) -> Finding:
        """Return the share of 1s with Wilson's interval, for as many walks as the variance implies.

        If all walks end alike, each participant or route counts as one.
        """
        found = self._jackknife(np.divide, values, np.ones(len(values)))
        share, spread = found.value, found.value * (1 - found.value)
        count = min(found.walks, spread / found.error**2) if found.error > 1e-9 else found.groups
        k = found.quantile**2 / count
        margin = np.sqrt(k * spread + k * k / 4)
        low, high = ((share + k / 2 + sign * margin) / (1 + k) for sign in (-1, 1))
        return Finding(found.walks, share, float(low), float(high))

    def difference(self, first: Floats, second: Floats) -> Finding:
        """Return the second's mean less the first's. No walk has a value of both."""
        either = np.where(np.isfinite(first) | np.isfinite(second), 0, np.nan)
        terms = (either + f(side) for side in (first, second) for f in (np.nan_to_num, np.isfinite))
        return self._jackknife(lambda a, m, b, n: b / n - a / m, *terms).finding(tested=True)

    def correlation(self, x: Floats, y: Floats) -> Finding:
        """Return Pearson's r. Its error on Fisher's z is at least that of independent walks."""
        z = self._jackknife(_fisher_z, np.ones(len(x)), x, y, x * x, y * y, x * y)
        error = float(np.maximum(z.error, max(z.walks - 3, 1) ** -0.5))
        found = z._replace(error=error).finding(tested=True)
        value, low, high = np.tanh(found[1:4]).tolist()
        return Finding(z.walks, value, low, high, found.p)
