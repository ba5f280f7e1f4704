"""Paired differences between two runs or two groups of seeds, with intervals and p-values."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import (
    accumulate,
    combinations,
    combinations_with_replacement,
    pairwise,
    product,
    starmap,
)
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.metrics.interface import Additive, additive
from wayword.scoring.result import Result, id_order
from wayword.scoring.signatures import agree

Unit = Literal["path", "scan"]
Pair = tuple[int, int]
"""The places of two runs, or two groups of runs, in a list."""

SAMPLES = 10_000
ROUGH_SAMPLES = 2_000
"""Enough for the interval of one run."""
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
    """With ``high``, the 95% interval of the difference. For two runs it is the bootstrap's."""
    high: float
    p: float
    """Two-sided: for two runs by swapping their results on random units, for groups by t."""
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


def _shared_items(results: Sequence[Result]) -> list[pa.Table]:
    """Routes pair by instruction, and a run may leave out the optional fourth ones."""
    tables = [result.items for result in results]
    if results[0].of_texts:
        return tables
    ids = [table["item"].to_pylist() for table in tables]
    shared = set(ids[0]).intersection(*ids)
    return [
        table.filter([i in shared for i in own]) for table, own in zip(tables, ids, strict=True)
    ]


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


class _Sums(NamedTuple):
    """One metric in several runs."""

    value: Callable[[Floats], Floats]
    runs: Floats
    """(runs, units, K): each unit's share of the sums that ``value`` takes."""


def _sums(results: Sequence[Result], metrics: Sequence[str] | None, unit: Unit) -> dict[str, _Sums]:
    for other in results[1:]:
        _check_signatures(results[0], other)
    shared = [name for name in results[0].resampled if all(name in r.resampled for r in results)]
    lacking = [name for name in metrics or () if name not in shared]
    if lacking or not shared:
        raise WaywordError(
            f"The two runs do not both have {listing(lacking) or 'a metric in common'}. "
            "Score them with it."
        )
    tables = _shared_items(results)
    keys = [table["scan" if unit == "scan" else "path_id"].to_pylist() for table in tables]
    if None in keys[0]:
        raise WaywordError("These references name no scans. Resample paths.")
    index = {key: i for i, key in enumerate(sorted(set(keys[0]), key=id_order))}
    if len(index) < 2:
        raise WaywordError(f"Resampling needs at least two {unit}s, and these runs have one.")
    units, found = [np.array([index[key] for key in column]) for column in keys], {}
    for name in metrics or shared:
        each = [additive(table, name) for table in tables]
        runs = [_by_unit(m, own, len(index)) for m, own in zip(each, units, strict=True)]
        found[name] = _Sums(each[0].value, np.stack(runs))
    return found


def _of_sides(
    sums: Mapping[str, _Sums],
    sides: Sequence[range],
    pairs: Sequence[Pair],
    samples: int,
    seed: int,
) -> dict[Pair, list[Difference]]:
    """Test pairs of sides, each of which is the places of some runs.

    For two single runs the interval is the bootstrap's, and p is by swapping units.
    """
    units = next(iter(sums.values())).runs.shape[1]
    singles = {(a, b) for a, b in pairs if len(sides[a]) == len(sides[b]) == 1}
    resampled: dict[str, list[Floats]] = {name: [] for name in sums}
    smaller: Counter[tuple[str, Pair]] = Counter()
    for counts, swaps in _draws(units, samples, seed):
        for name, (value, runs) in sums.items():
            resampled[name].append(value(counts @ runs))
            totals, given = runs.sum(axis=1), swaps @ runs
            for pair in singles:
                a, b = (sides[side][0] for side in pair)
                moved = given[b] - given[a]
                swapped = value(totals[b] - moved) - value(totals[a] + moved)
                # The tolerance makes rounding errors count as ties.
                observed = abs(value(totals[b]) - value(totals[a])) - 1e-12
                smaller[name, pair] += int((abs(swapped) < observed).sum())
    found: dict[Pair, list[Difference]] = {pair: [] for pair in pairs}
    for name, (value, runs) in sums.items():
        values, drawn = value(runs.sum(axis=1)), np.concatenate(resampled[name], axis=1)
        means = [drawn[side].mean(axis=0) for side in sides]
        for pair in pairs:
            first, second = (values[sides[side]] for side in pair)
            changes = means[pair[1]] - means[pair[0]]
            if pair in singles:
                low, high = np.nanquantile(changes, [0.025, 0.975]).tolist()
                p = (samples - smaller[name, pair] + 1) / (samples + 1)
                one, two = float(first[0]), float(second[0])
                found[pair].append(Difference(name, one, two, two - one, low, high, p, units))
            else:
                found[pair].append(_of_groups(name, first, second, changes, units))
    return found


def _places(sides: Sequence[Sequence[Result]]) -> list[range]:
    """Return where each side's runs stand in a list of them all."""
    return list(starmap(range, pairwise(accumulate(map(len, sides), initial=0))))


def _of_groups(name: str, a: Floats, b: Floats, resampled: Floats, units: int) -> Difference:
    """Add the variance over items to that over seeds, with Welch's degrees of freedom."""
    from scipy.special import stdtr, stdtrit

    parts = [(np.nanvar(resampled), units - 1)]
    parts += [(runs.var(ddof=1) / len(runs), len(runs) - 1) for runs in (a, b) if len(runs) > 1]
    variance, change = float(sum(part for part, _ in parts)), float(b.mean() - a.mean())
    margin, p = 0.0, float(change == 0)
    if variance > 1e-24:
        freedom = variance**2 / sum(part**2 / count for part, count in parts)
        margin = float(stdtrit(freedom, 0.975)) * variance**0.5
        p = float(2 * stdtr(freedom, -abs(change) / variance**0.5))
    means = float(a.mean()), float(b.mean())
    return Difference(name, *means, change, change - margin, change + margin, p, units)


def compare(
    a: Result | Sequence[Result],
    b: Result | Sequence[Result],
    metrics: Sequence[str] | None = None,
    unit: Unit = "path",
    samples: int = SAMPLES,
    seed: int = 0,
) -> list[Difference]:
    """Compare two results, or two groups of seeds, on each metric that all of them have.

    Whole paths or scans are resampled, and corpus BLEU and METEOR are computed again from their
    counts in each sample. With groups, the interval also covers the spread between their runs.
    """
    first, second = ([side] if isinstance(side, Result) else list(side) for side in (a, b))
    if not (first and second):
        raise WaywordError("Each side of a comparison needs at least one result.")
    if not 100 <= samples <= MAX_SAMPLES:
        raise WaywordError(f"The number of samples must be 100 to {MAX_SAMPLES:,}.")
    sums = _sums([*first, *second], metrics, unit)
    return _of_sides(sums, _places([first, second]), [(0, 1)], samples, seed)[0, 1]


def compare_all(given: Sequence[Result | Sequence[Result]]) -> dict[Pair, list[Difference]]:
    """Give what :func:`compare` gives by default for each two results or groups that it can.

    A pair has one entry, in either order. The draws are shared, which makes this much faster.
    """
    sides = [[side] if isinstance(side, Result) else side for side in given]
    alike: dict[object, list[int]] = {}
    for number, side in enumerate(sides):
        items = (None if r.of_texts else frozenset(r.items["item"].to_pylist()) for r in side)
        metrics = frozenset(tuple(result.resampled) for result in side)
        alike.setdefault((frozenset(items), metrics), []).append(number)
    found: dict[Pair, list[Difference]] = {}
    for first, second in combinations_with_replacement(alike.values(), 2):
        if first is second:
            members, pairs = first, list(combinations(range(len(first)), 2))
        else:
            members = first + second
            pairs = list(product(range(len(first)), range(len(first), len(members))))
        if not pairs:
            continue
        chosen = [sides[number] for number in members]
        try:
            sums = _sums([result for side in chosen for result in side], None, "path")
        except WaywordError:
            continue  # they share no metric, or have one path
        tested = _of_sides(sums, _places(chosen), pairs, SAMPLES, seed=0)
        found |= {(members[a], members[b]): tests for (a, b), tests in tested.items()}
    return found


def mean_interval(values: Floats) -> tuple[float, float]:
    """Return the mean of a few runs' values, and half the width of its 95% interval by Student's t.

    One value has no interval, which is NaN.
    """
    from scipy.special import stdtrit

    if len(values) == 1:
        return float(values[0]), np.nan
    error = values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error)


def resample(result: Result, samples: int = ROUGH_SAMPLES) -> dict[str, Floats]:
    """Return each metric's value in each resample of the paths. One path gives none."""
    names, paths = np.unique(result.items["path_id"].to_pylist(), return_inverse=True)
    if len(names) < 2 or not result.resampled:
        return {}
    metrics = {name: additive(result.items, name) for name in result.resampled}
    sums = {name: _by_unit(metric, paths, len(names)) for name, metric in metrics.items()}
    blocks = [
        [metrics[name].value(counts @ sums[name]) for name in metrics]
        for counts, _ in _draws(len(names), samples, seed=0)
    ]
    return dict(zip(metrics, np.concatenate(blocks, axis=1), strict=True))


def intervals(resamples: Mapping[str, Floats]) -> dict[str, list[float]]:
    """Return each metric's 95% percentile interval."""
    return {name: np.nanquantile(v, [0.025, 0.975]).tolist() for name, v in resamples.items()}
