"""What a metric must provide, and the metrics by name."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.geometry import Floats
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.registry import Registry, source_digest
from wayword.scoring.columns import RESERVED
from wayword.scoring.inputs.values import Kind as Kind
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.split import Batch, Split

Columns = dict[str, Any]
"""A list or an array for each name, with an entry for each item. NaN means no value."""


def code_version_of(code: type, version: int) -> str:
    digest = source_digest(code)
    return f"{version}.{digest[:8]}" if digest else str(version)


class Metric:
    """One or several metrics that are computed together, on one split.

    A metric says how its items combine, by deriving from :class:`MeanMetric` or from
    :class:`CorpusMetric`.
    """

    kind: ClassVar[str]
    """Names the class. For a single metric it is that metric's name."""
    names: ClassVar[tuple[str, ...]] = ()
    """The metrics that the class gives, if there are several."""
    scores: ClassVar[Kind] = "instructions"
    version: ClassVar[int] = 1
    """Raise it when values change. Runs are then scored again, and earlier scores kept apart."""
    rank: ClassVar[int] = 100
    """Tables show metrics from the lowest rank up."""
    english: ClassVar[bool] = False
    """Whether it holds for English alone."""
    metres: ClassVar[tuple[str, ...]] = ()
    """Those of its names that are distances, and so are shown unscaled."""
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    waits: ClassVar[bool] = False
    """Whether it mostly waits for another process, and so should run beside the others."""
    reads_references: ClassVar[bool] = True
    """Whether, as a metric of instructions, it needs the dataset's own."""
    why_no_value: ClassVar[str] = "No item has a value."
    """What a user is told if every item's value is NaN."""

    def __init__(self, split: Split) -> None:
        self.split = split

    @classmethod
    def given(cls) -> tuple[str, ...]:
        return cls.names or (cls.kind,)

    @classmethod
    def code_version(cls) -> str:
        """Name the code that computes it: by its version, and a user's by its source too."""
        return code_version_of(cls, cls.version)

    def needs(self) -> str | None:
        """Say what the user must supply first. By default the metric is then left out."""
        lacks = self.scores == "instructions" and self.reads_references and not self.split.described
        return "a dataset with reference instructions" if lacks else None

    def check_tools(self) -> None:
        """Raise ``UnavailableError`` if a tool is missing that a text not seen before needs."""

    def offered(self) -> tuple[str, ...]:
        """Return the names that the split's benchmark has."""
        return self.given()

    def inapplicable(self, batch: Batch) -> dict[str, str]:
        """Return the names that these files cannot give, each with the reason."""
        if not self.english or self.split.references.in_english:
            return {}
        reason = f"They are for English, and {self.split.references.file} is not."
        return dict.fromkeys(self.given(), reason)

    def signature(self) -> list[str]:
        """Return the parts that name what it reads, beyond the split's own signature."""
        code_version = self.code_version()
        return [] if code_version == "1" else [f"{OWN_PART}{self.kind}:{code_version}"]

    def compute(self, batch: Batch) -> Columns:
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


def check_names(owner: type, names: Iterable[str], taken: Collection[str]) -> None:
    """Refuse a name that would hide another column. SQL does not tell upper case from lower."""
    for name in names:
        spelled = name.lower()
        used = spelled in RESERVED or spelled in taken or spelled.endswith("_statistics")
        if used or not name.isidentifier():
            raise WaywordError(
                f"{owner.__name__} gives {name!r}. Use a name of letters, digits and underscores "
                "that no other metric or column of the scores has, in upper or lower case."
            )


def _checked(given: Any, name: str | None) -> Any:
    """Check a user's class before it joins the metrics, so that a refusal leaves them usable."""
    if isinstance(given, type) and issubclass(given, Metric):
        if not issubclass(given, MeanMetric | CorpusMetric):
            raise WaywordError(f"{given.__name__} must derive from MeanMetric or CorpusMetric.")
        ours = {own.lower() for kind in METRICS.ours for own in METRICS.get(kind).given()}
        kind = vars(given).get("kind") or name or given.__name__
        check_names(given, given.names or (kind,), ours)
    return given


METRICS: Registry[Metric] = Registry(
    "metrics", Metric, ["wayword.scoring.metrics", "wayword.scoring.benchmarks"], adapt=_checked
)


def metric_registry(kind: Kind | None = None) -> dict[str, type[Metric]]:
    """Return the class of each metric, or of each that scores one kind of prediction."""
    found: dict[str, type[Metric]] = {}
    for metric_class in METRICS:
        names = metric_class.given()
        check_names(metric_class, names, {name.lower() for name in found})
        found |= dict.fromkeys(names, metric_class)
    return {
        name: metric_class
        for name, metric_class in found.items()
        if kind in (None, metric_class.scores)
    }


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
    known = {name.lower(): name for name in metric_registry()}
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
    metric_class, weight = metric_registry()[name], items["weight"].to_numpy()[:, None]
    return Additive(
        weight * metric_class.statistics(items, name), partial(metric_class.corpus, name)
    )
