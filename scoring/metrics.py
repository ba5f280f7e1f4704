"""The metrics by name, and how items' values combine into a corpus value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from wayword.features.errors import WaywordError, listing
from wayword.features.geometry import Floats
from wayword.scoring.meteor import meteor
from wayword.scoring.ngrams import bleu

SPICE = (
    "spice",
    "spice_d",
    "spice_d_released",
    "spice_object",
    "spice_attribute",
    "spice_relation",
)
BLEU = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")
TEXT = (*SPICE, *BLEU, "cider", "meteor", "rouge_l", "turn_accuracy")
ROUTE = ("pl", "ne", "sr", "osr", "spl", "cls", "ndtw", "sdtw")


def metric_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Check names, given as a list or joined by commas. ``BLEU-4`` reads as ``bleu_4``."""
    given = names.split(",") if isinstance(names, str) else names
    spelled = {name.strip().lower().replace("-", "_") for name in given} - {""}
    if not spelled or (spelled - {*TEXT, *ROUTE}):
        raise WaywordError(
            f"Unknown metric {listing(sorted(spelled - {*TEXT, *ROUTE}))!r}. "
            f"The metrics are {', '.join(TEXT + ROUTE)}."
        )
    return tuple(name for name in TEXT + ROUTE if name in spelled)


@dataclass(frozen=True)
class Additive:
    """A metric as a function of a sum over items, which makes resampling a matrix product."""

    statistics: Floats
    """(N, K)"""
    value: Callable[[Floats], Floats]
    """Maps sums (..., K) to corpus values (...)."""

    def corpus(self) -> float:
        # Sorted, so that the last digits do not depend on the order of the items.
        return float(self.value(np.sort(self.statistics, axis=0).sum(axis=0)))


def _mean(sums: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[..., 0] / sums[..., 1])


def additive(items: pa.Table, metric: str) -> Additive:
    """Describe a metric over a table of scored items, each counted by its ``weight``."""
    weight = items["weight"].to_numpy()[:, None]
    if metric == "meteor" or metric in BLEU:
        column = items[f"{metric.partition('_')[0]}_statistics"].combine_chunks()
        # flatten() would do, but imports pyarrow.compute: a tenth of a cached scoring's time.
        first, end = column.offsets.to_numpy()[[0, -1]]
        counts = column.values.to_numpy()[first:end].reshape(len(items), -1)
        return Additive(
            weight * counts, meteor if metric == "meteor" else partial(bleu, order=int(metric[-1]))
        )
    values = items[metric].to_numpy()
    return Additive(weight * np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), _mean)
