"""What a human evaluation found: each system's mean rating, their differences, and agreement."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from wayword.scoring.ratings.correlation import MIN_PATHS
from wayword.scoring.significance import mean_interval


class MeanRating(NamedTuple):
    """A run's mean rating over paths, or its lead over another run on the paths that both have."""

    run: str
    minus: str | None
    paths: int
    mean: float
    low: float
    """With ``high``, Student's 95% interval. NaN with too few paths, or if all are alike."""
    high: float
    p: float
    """Of a lead: the two-sided paired t-test's."""


def _mean(run: str, minus: str | None, values: Sequence[float]) -> MeanRating:
    mean, margin = mean_interval(np.array(values))
    if len(values) < MIN_PATHS or margin < 1e-9:
        margin = np.nan
    t = abs(mean) / margin * stdtrit(len(values) - 1, 0.975)
    p = float(2 * stdtr(len(values) - 1, -t)) if minus else np.nan
    return MeanRating(run, minus, len(values), mean, mean - margin, mean + margin, p)


def system_means(ratings: Mapping[str, Mapping[str, Sequence[float]]]) -> list[MeanRating]:
    """Compare runs, given the ratings of their items by run and path. Each path counts once."""
    means = {run: {path: fmean(own[path]) for path in own} for run, own in ratings.items()}
    found = [_mean(run, None, list(own.values())) for run, own in means.items()]
    for (first, a), (second, b) in combinations(means.items(), 2):
        if leads := [b[path] - a[path] for path in a if path in b]:
            found.append(_mean(second, first, leads))
    return found


def krippendorff_alpha(ratings: Collection[Sequence[float]]) -> float:
    """Return inter-rater agreement on an interval scale, given each item's ratings.

    It is 1 less the variance within items over that of all ratings, of the items that have several.
    """
    several = [own for own in ratings if len(own) > 1]
    values = np.array([rating for own in several for rating in own])
    if not several or np.ptp(values) == 0:
        return np.nan
    item = np.repeat(np.arange(len(several)), sizes := np.array(list(map(len, several))))
    squares = np.bincount(item, (values - (np.bincount(item, values) / sizes)[item]) ** 2)
    return float(1 - (squares * sizes / (sizes - 1)).sum() / len(values) / values.var(ddof=1))
