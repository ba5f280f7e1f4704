"""Correlations of metrics with ratings, as in KEFA's Table 4, with intervals and paired tests.

Paths are resampled, since the ratings of one path's instructions are not independent. A resample is
a weight for each item: how often its path was drawn. Row 0 of the weights is the data itself.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError

SAMPLES = 2_000
MIN_RATED = 5
MAX_RATED = 20_000
"""Kendall's tau compares every two items."""
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Correlation:
    """One metric against the ratings. A value is NaN where the metric is the same for all."""

    items: int
    """The rated items for which the metric has a value."""
    values: dict[str, float]
    """Pearson's r, Spearman's rho and Kendall's tau-b, by their authors' names."""
    intervals: dict[str, tuple[float, float]]
    """Their 95% intervals."""
    p: dict[str, float]
    """For each other metric, the two-sided p-value of the difference in Pearson's r."""
    beats: list[str]
    """The metrics whose Pearson's r is worse, at p < 0.05, on the items that both have."""


def _divided(numerator: Floats, first: Floats, second: Floats) -> Floats:
    """Return numerator / sqrt(first x second), or NaN where either side does not vary."""
    varies = (first > 1e-9) & (second > 1e-9)
    return np.where(varies, numerator / np.sqrt(np.where(varies, first * second, 1)), np.nan)


def _standardised(values: Floats) -> Floats:
    """Bring values near 0 and 1, where sums of their squares lose no digits."""
    return np.asarray((values - values.mean()) / (np.ptp(values) or 1))


def _from_sums(n: Floats, x: Floats, y: Floats, xy: Floats, xx: Floats, yy: Floats) -> Floats:
    """Return Pearson's r from the weighted sums of 1, x, y, xy, x squared and y squared."""
    n = np.maximum(n, 1)
    return _divided(xy - x * y / n, xx - x * x / n, yy - y * y / n)


def pearson(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Return r for each row of weights (S, N), over the items whose x is not NaN."""
    has, terms = np.isfinite(x), np.zeros((len(x), 6))
    x, y = _standardised(x[has]), _standardised(y[has])
    terms[has] = np.column_stack([np.ones(len(x)), x, y, x * y, x * x, y * y])
    return _from_sums(*(weights @ terms).T)


def _ties(values: Floats, weights: Floats) -> tuple[Floats, np.ndarray]:
    """Return the weight (S, K) of each different value, from the least, and each item's place."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    starts = np.cumsum(counts) - counts
    return np.add.reduceat(weights.take(np.argsort(values), axis=1), starts, axis=1), place


def _ranks(values: Floats, weights: Floats) -> Floats:
    """Return (S, N): each item's rank in each resample, as a share of that resample's items."""
    tied, place = _ties(values, weights)
    ranks = (tied.cumsum(axis=1) - tied / 2) / np.maximum(tied.sum(axis=1, keepdims=True), 1)
    return np.asarray(ranks.take(place, axis=1))


def spearman(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Return rho, with ties at their mean rank, for each row of weights (S, N)."""
    x, y = _ranks(x, weights), _ranks(y, weights)
    firsts = (np.einsum("sn,sn->s", weights, ranks) for ranks in (x, y))
    seconds = (np.einsum("sn,sn,sn->s", weights, a, b) for a, b in ((x, y), (x, x), (y, y)))
    return _from_sums(weights.sum(axis=1), *firsts, *seconds)


def kendall(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Return tau-b for each row of weights (S, N)."""
    # Sums of so few whole numbers are exact in float32.
    counts, concordance = weights.astype(np.float32), np.zeros(len(weights))
    x_place, y_place = (np.unique(v, return_inverse=True)[1].astype(np.float32) for v in (x, y))
    for start in range(0, len(x), _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        signs = np.sign(x_place[:end, None] - x_place[start:end])
        signs *= np.sign(y_place[:end, None] - y_place[start:end])
        # A pair with an earlier item is met only here, and counts in both of its orders.
        signs[:start] *= 2
        concordance += ((counts[:, :end] @ signs) * weights[:, start:end]).sum(axis=1)
    pairs = weights.sum(axis=1) ** 2
    x_untied, y_untied = (pairs - (_ties(v, weights)[0] ** 2).sum(axis=1) for v in (x, y))
    return _divided(concordance, x_untied, y_untied)


COEFFICIENTS = {"pearson": pearson, "spearman": spearman, "kendall": kendall}


def _weights(paths: Sequence[str], samples: int, seed: int) -> Floats:
    names, path_of = np.unique(paths, return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    drawn = np.random.default_rng(seed).multinomial(len(names), chances, samples)
    return np.vstack([np.ones(len(names)), drawn]).take(path_of, axis=1)


def _interval(resampled: Floats) -> tuple[float, float]:
    finite = resampled[np.isfinite(resampled)]
    low, high = np.quantile(finite, [0.025, 0.975]) if len(finite) else (np.nan, np.nan)
    return float(low), float(high)


def _lead(first: Floats, second: Floats, ratings: Floats, weights: Floats) -> tuple[float, float]:
    """Return by how much the first metric's r is the greater, and that difference's p-value."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < MIN_RATED:
        return np.nan, np.nan
    ours, theirs = (pearson(np.where(both, m, np.nan), ratings, weights) for m in (first, second))
    lead = (ours - theirs).round(9)
    resampled = lead[1:][np.isfinite(lead[1:])]
    if not len(resampled):
        return np.nan, np.nan
    tail = min((resampled <= 0).sum(), (resampled >= 0).sum())
    return float(lead[0]), min(1, 2 * (int(tail) + 1) / (len(resampled) + 1))


def correlate(
    metrics: Mapping[str, Floats],
    ratings: Floats,
    paths: Sequence[str],
    lower_is_better: Collection[str] = (),
    samples: int = SAMPLES,
    seed: int = 0,
) -> dict[str, Correlation]:
    """Correlate N items' ratings with each metric's N values, in which NaN stands for none.

    A higher rating is a better one. A metric that has values for under five items is left out.
    """
    if len(set(paths)) < MIN_RATED or len(ratings) > MAX_RATED:
        raise WaywordError(
            f"There are ratings of {len(ratings):,} items on {len(set(paths)):,} paths. A "
            f"correlation needs {MIN_RATED} paths or more, and takes {MAX_RATED:,} items at most."
        )
    if np.ptp(ratings) == 0:
        raise WaywordError(f"Every rating is {ratings[0]:g}, so no metric can agree with them.")
    weights = _weights(paths, samples, seed)
    metrics = {name: v for name, v in metrics.items() if np.isfinite(v).sum() >= MIN_RATED}
    merits = {name: -v if name in lower_is_better else v for name, v in metrics.items()}
    leads: dict[tuple[str, str], tuple[float, float]] = {}
    for first, second in permutations(metrics, 2):
        if (second, first) in leads:
            leads[first, second] = -leads[second, first][0], leads[second, first][1]
        else:
            leads[first, second] = _lead(merits[first], merits[second], ratings, weights)

    found = {}
    for name, values in metrics.items():
        has = np.isfinite(values)
        own = weights if has.all() else weights.compress(has, axis=1)
        drawn = {
            author: coefficient(values[has], ratings[has], own)
            for author, coefficient in COEFFICIENTS.items()
        }
        against = {other: leads[name, other] for other in metrics if other != name}
        found[name] = Correlation(
            items=int(has.sum()),
            values={author: float(each[0]) for author, each in drawn.items()},
            intervals={author: _interval(each[1:]) for author, each in drawn.items()},
            p={other: p for other, (_, p) in against.items()},
            beats=[other for other, (lead, p) in against.items() if lead > 0 and p < 0.05],
        )
    return found
