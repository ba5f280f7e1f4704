"""Paired differences between two runs, with intervals and p-values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from wayword.features.errors import WaywordError, listing
from wayword.features.geometry import Floats
from wayword.scoring.metrics import Additive, additive
from wayword.scoring.result import Result, id_order
from wayword.scoring.signatures import agree

Unit = Literal["path", "scan"]

MAX_SAMPLES = 1_000_000
_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Difference:
    metric: str
    a: float
    b: float
    difference: float
    """b - a"""
    low: float
    """With ``high``, the 95% percentile interval of the difference, by the paired bootstrap."""
    high: float
    p: float
    """Two-sided, by swapping the two runs' results on random units."""
    units: int


def _check_signatures(a: Result, b: Result) -> None:
    if agree(a.signature, b.signature):
        return
    ours, theirs = a.signature.split("|"), b.signature.split("|")
    only_a, only_b = [p for p in ours if p not in theirs], [p for p in theirs if p not in ours]
    raise WaywordError(
        "The runs cannot be compared: the first was scored with "
        f"{listing(only_a) or 'the whole split'} "
        f"and the second with {listing(only_b) or 'the whole split'}. Score both the same way."
    )


def _shared_items(a: Result, b: Result) -> tuple[pa.Table, pa.Table]:
    """Routes pair by instruction, and one run may leave out the optional fourth ones."""
    if not a.items["text"].null_count:
        return a.items, b.items
    ours, theirs = a.items["item"].to_pylist(), b.items["item"].to_pylist()
    both = set(ours) & set(theirs)
    return a.items.filter([i in both for i in ours]), b.items.filter([i in both for i in theirs])


def _by_unit(metric: Additive, units: np.ndarray, count: int) -> Floats:
    sums = np.zeros((count, metric.statistics.shape[1]))
    np.add.at(sums, units, metric.statistics)
    return sums


def _draws(units: int, samples: int, seed: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield blocks (samples, units): how often each unit is drawn, and whether it is swapped."""
    random = np.random.default_rng(seed)
    block = max(1, _CELLS_AT_ONCE // units)
    for start in range(0, samples, block):
        size = min(block, samples - start)
        drawn = random.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=size * units).reshape(size, units)
        yield counts.astype(np.float64), random.integers(2, size=(size, units)).astype(np.float64)


def compare(
    a: Result,
    b: Result,
    metrics: Sequence[str] | None = None,
    unit: Unit = "path",
    samples: int = 10_000,
    seed: int = 0,
) -> list[Difference]:
    """Compare two results on each metric that both have.

    Whole paths or scans are resampled, and corpus BLEU and METEOR are computed again from their
    counts in each sample.
    """
    _check_signatures(a, b)
    shared = [name for name in a.metrics if name in b.metrics]
    if lacking := [name for name in metrics or () if name not in shared] or (
        None if shared else ["a metric in common"]
    ):
        raise WaywordError(f"The two runs do not both have {listing(lacking)}. Score them with it.")
    if not 100 <= samples <= MAX_SAMPLES:
        raise WaywordError(f"The number of samples must be 100 to {MAX_SAMPLES:,}.")
    tables = _shared_items(a, b)
    keys = [table["scan" if unit == "scan" else "path_id"].to_pylist() for table in tables]
    if None in keys[0]:
        raise WaywordError("These references name no scans. Resample paths.")
    index = {key: i for i, key in enumerate(sorted(set(keys[0]), key=id_order))}
    if len(index) < 2:
        raise WaywordError(f"Resampling needs at least two {unit}s, and these runs have one.")
    units = [np.array([index[key] for key in column]) for column in keys]
    sums = {}
    for name in metrics or shared:
        first, second = (additive(table, name) for table in tables)
        sums[name] = (
            first.value,
            _by_unit(first, units[0], len(index)),
            _by_unit(second, units[1], len(index)),
        )

    resampled: dict[str, list[Floats]] = {name: [] for name in sums}
    swapped: dict[str, list[Floats]] = {name: [] for name in sums}
    for counts, swaps in _draws(len(index), samples, seed):
        for name, (value, x, y) in sums.items():
            resampled[name].append(value(counts @ y) - value(counts @ x))
            moved = swaps @ (y - x)
            swapped[name].append(value(y.sum(axis=0) - moved) - value(x.sum(axis=0) + moved))
    differences = []
    for name, (value, x, y) in sums.items():
        before, after = float(value(x.sum(axis=0))), float(value(y.sum(axis=0)))
        low, high = np.nanquantile(np.concatenate(resampled[name]), [0.025, 0.975]).tolist()
        # The tolerance makes rounding errors count as ties.
        smaller = int((abs(np.concatenate(swapped[name])) < abs(after - before) - 1e-12).sum())
        p = (samples - smaller + 1) / (samples + 1)
        differences.append(
            Difference(name, before, after, after - before, low, high, p, len(index))
        )
    return differences


def mean_interval(values: Floats) -> tuple[float, float]:
    """Return the mean of a few runs' values, and half the width of its 95% interval by Student's t.

    One value has no interval, which is NaN.
    """
    freedom = len(values) - 1
    if not freedom:
        return float(values[0]), np.nan
    # With t = sqrt(freedom) tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    quantile = np.sqrt(freedom) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
    return float(values.mean()), float(quantile * values.std(ddof=1) / np.sqrt(len(values)))


def intervals(result: Result, samples: int) -> dict[str, list[float]]:
    """Return each metric's 95% percentile interval, by resampling paths. One path gives none."""
    names, paths = np.unique(result.items["path_id"].to_pylist(), return_inverse=True)
    if len(names) < 2:
        return {}
    metrics = {name: additive(result.items, name) for name in result.metrics}
    sums = {name: _by_unit(metric, paths, len(names)) for name, metric in metrics.items()}
    blocks = [
        [metrics[name].value(counts @ sums[name]) for name in metrics]
        for counts, _ in _draws(len(names), samples, seed=0)
    ]
    bounds = np.nanquantile(np.concatenate(blocks, axis=1), [0.025, 0.975], axis=1)
    return dict(zip(metrics, bounds.T.tolist(), strict=True))
