"""What a metric must provide, and the metrics by name."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.registry import Registry, source_digest
from wayword.scoring.signatures import OWN_PART

if TYPE_CHECKING:
    from wayword.scoring.split import Batch, Split

Kind = Literal["instructions", "routes"]
Columns = dict[str, Any]
"""A list or an array for each name, with an entry for each item. NaN means no value."""


class Metric:
    """One or several metrics that are computed together, on one split.

    A metric says how its items combine, by deriving from :class:`MeanMetric` or from
    :class:`CorpusMetric`.
    """

    kind: ClassVar[str]
    """Names the family. For a single metric it is that metric's name."""
    names: ClassVar[tuple[str, ...]] = ()
    """The metrics that the family gives, if there are several."""
    scores: ClassVar[Kind] = "instructions"
    version: ClassVar[int] = 1
    """Raise it when values change. Runs are then scored again, and earlier scores stand apart."""
    rank: ClassVar[int] = 100
    """Tables show metrics from the lowest rank up."""
    english: ClassVar[bool] = False
    """Whether it holds for English alone."""
    metres: ClassVar[tuple[str, ...]] = ()
    """Those of its names that are distances, and so are shown unscaled."""
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    waits: ClassVar[bool] = False
    """Whether it mostly waits for another process, and so should run beside the others."""

    def __init__(self, split: "Split") -> None:
        self.split = split

    @classmethod
    def given(cls) -> tuple[str, ...]:
        return cls.names or (cls.kind,)

    @classmethod
    def edition(cls) -> str:
        """Name the code that computes it: by its version, and a user's by its source too."""
        return ".".join(filter(None, (str(cls.version), (source_digest(cls) or "")[:8])))

    def needs(self) -> str | None:
        """Say what the user must supply first. By default the metric is then left out."""
        return None

    def offered(self) -> tuple[str, ...]:
        """Return the names that the split's benchmark has."""
        return self.given()

    def inapplicable(self, batch: "Batch") -> dict[str, str]:
        """Return the names that these files cannot give, each with the reason."""
        if not self.english or self.split.references.in_english:
            return {}
        reason = f"They are for English, and {self.split.references.file} is not."
        return dict.fromkeys(self.given(), reason)

    def signature(self) -> list[str]:
        """Return the parts that name what it reads, beyond the split's own signature."""
        return [f"{OWN_PART}{self.kind}:{self.edition()}"] * (self.edition() != "1")

    def compute(self, batch: "Batch") -> Columns:
        """Return each item's values. Raise ``UnavailableError`` if a tool is missing."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop whatever it keeps running between calls."""

    @classmethod
    def statistics(cls, items: pa.Table, name: str) -> Floats:
        """Return (N, K): what each item adds to the sums from which a corpus value is found."""
        raise NotImplementedError

    @classmethod
    def corpus(cls, name: str, sums: Floats) -> Floats:
        """Map sums of statistics (..., K) to corpus values (...)."""
        raise NotImplementedError


class MeanMetric(Metric):
    """A metric whose corpus value is the mean over the items that have a value."""

    @classmethod
    def statistics(cls, items: pa.Table, name: str) -> Floats:
        values = items[name].to_numpy()
        return np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)

    @classmethod
    def corpus(cls, name: str, sums: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(sums[..., 0] / sums[..., 1])


class CorpusMetric(Metric):
    """A metric of summed counts, such as BLEU. It also computes ``<kind>_statistics`` (N, K)."""

    @classmethod
    def statistics(cls, items: pa.Table, name: str) -> Floats:
        column = items[f"{cls.kind}_statistics"].combine_chunks()
        # flatten() would do, but imports pyarrow.compute: a tenth of a cached scoring's time.
        first, end = column.offsets.to_numpy()[[0, -1]]
        return np.asarray(column.values.to_numpy()[first:end].reshape(len(items), -1))


METRICS = Registry("metrics", Metric, ["wayword.scoring.metrics"])


def families(kind: Kind | None = None) -> dict[str, type[Metric]]:
    """Return the family of each metric, or of each that scores one kind of prediction."""
    found: dict[str, type[Metric]] = {}
    for family in METRICS:
        if not issubclass(family, MeanMetric | CorpusMetric):
            raise WaywordError(f"{family.__name__} must derive from MeanMetric or CorpusMetric.")
        for name in family.given() if kind in (None, family.scores) else ():
            if found.setdefault(name, family) is not family or not name.isidentifier():
                raise WaywordError(
                    f"{family.__name__} gives {name!r}. Use a name of letters, digits and "
                    "underscores that no other metric has."
                )
    return found


def metric_names(
    names: str | Iterable[str], folders: Sequence[Path] = (Path(),)
) -> tuple[str, ...]:
    """Check names, given as a list or joined by commas, and put them in the tables' order.

    ``BLEU-4`` reads as ``bleu_4``, and ``module:Class`` as all the metrics of that class.
    """
    spelled: set[str] = set()
    for name in map(str.strip, names.split(",") if isinstance(names, str) else names):
        given = METRICS.get(name, folders).given() if ":" in name else [name.replace("-", "_")]
        spelled.update(name.lower() for name in given if name)
    known = {name.lower(): name for name in families()}
    if not spelled or spelled - known.keys():
        raise WaywordError(
            f"Unknown metric {listing(sorted(spelled - known.keys()))!r}. "
            f"The metrics are {', '.join(known.values())}."
        )
    return tuple(name for lower, name in known.items() if lower in spelled)


class Additive(NamedTuple):
    """A metric as a function of a sum over items, which makes resampling a matrix product."""

    statistics: Floats
    """(N, K): each item's share of the sums."""
    value: Callable[[Floats], Floats]
    """Maps sums (..., K) to corpus values (...)."""

    def corpus(self) -> float:
        # Sorted, so that the last digits do not depend on the order of the items.
        return float(self.value(np.sort(self.statistics, axis=0).sum(axis=0)))


def additive(items: pa.Table, name: str) -> Additive:
    """Describe a metric over a table of scored items, each counted by its ``weight``."""
    family, weight = families()[name], items["weight"].to_numpy()[:, None]
    return Additive(weight * family.statistics(items, name), partial(family.corpus, name))
