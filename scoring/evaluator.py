"""Computing the metrics of a batch, against the references in one set of languages."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from wayword.features.support.errors import UnavailableError, WaywordError, listing
from wayword.scoring.benchmarks.interface import Benchmark
from wayword.scoring.benchmarks.navigation import Navigation
from wayword.scoring.benchmarks.recognition import refuse_unread_goals
from wayword.scoring.columns import RESERVED
from wayword.scoring.inputs.markup import Markup
from wayword.scoring.metrics.interface import Columns, Kind, Metric, metric_registry
from wayword.scoring.provenance import Provenance
from wayword.scoring.split import Batch


class Computed(NamedTuple):
    columns: Columns
    metrics: dict[str, Metric]
    """What gave each metric that has a column."""
    inapplicable: dict[str, str]
    """The reason for each metric that these files cannot give."""
    unavailable: dict[str, str]
    """The reason for each metric whose tool is missing."""


def _own_columns(metric: Metric, names: Sequence[str], batch: Batch) -> Columns:
    """Return a metric's values under ``names``, and whatever else it keeps of each item."""
    found, owner = metric.compute(batch), type(metric)
    if wrong := [name for name in names if len(found.get(name, ())) != len(batch.items)]:
        raise WaywordError(f"{owner.__name__} must give each item a {listing(wrong)}.")
    others = found.keys() - set(metric.given())
    if others and not owner.__module__.startswith("wayword."):
        taken = {*RESERVED, *map(str.lower, metric_registry())}
        taken |= {f"{f.kind}_statistics" for f in metric_registry().values() if f is not owner}
        if hidden := sorted(name for name in others if name.lower() in taken):
            raise WaywordError(
                f"{owner.__name__} also returns {listing(hidden)}, which the scores have already. "
                "Use another name."
            )
    return {name: values for name, values in found.items() if name in names or name in others}


class Evaluator:
    """Holds a benchmark's rules and the metrics of one split, which keep what they have read."""

    def __init__(self, benchmark: Benchmark, names: Sequence[str] | None, chosen: bool) -> None:
        """``names`` are the metrics asked for. ``chosen`` is whether the user named the rules."""
        self.benchmark, self.split = benchmark, benchmark.split
        self._names, self._chosen = names, chosen
        self._settled = chosen
        self._metrics: dict[type[Metric], Metric] = {}

    @cached_property
    def provenance(self) -> Provenance:
        references, benchmark = self.split.references, self.benchmark
        # R2R's rules stand in for those of a layout that has none, and do not rename it.
        stands_in = benchmark.kind == "R2R" and not self._chosen
        name = references.layout.kind if stands_in else benchmark.kind
        return replace(benchmark.provenance, benchmark=name)

    @cached_property
    def markup(self) -> Markup:
        return Markup(text for texts in self.split.references.texts.values() for text in texts)

    def route_batch(
        self,
        source: str,
        items: list[str],
        paths: list[str],
        steps: list[Any],
        records: list[Mapping[str, Any]],
    ) -> Batch:
        """Return a batch of routes, refusing those that the benchmark's evaluator would."""
        self.settle_task()
        batch = Batch(self.split, items, paths, steps=steps, records=records)
        return replace(batch, routes=self.benchmark.checked(batch, source))

    def settle_task(self) -> None:
        """Refuse a dataset whose task may not be the benchmark's, unless the user said so."""
        if not self._settled:
            refuse_unread_goals(self.benchmark)
            self._settled = True

    def route_signature(self, provenance: Provenance) -> list[str]:
        code_version = self.benchmark.code_version()
        changed = [] if code_version == "1" else [f"edition:{code_version}"]
        return [*self.benchmark.signature(), *changed, *provenance.signature()]

    def _metric(self, metric_class: type[Metric]) -> Metric:
        if metric_class not in self._metrics:
            made = (
                Navigation(self.benchmark)
                if metric_class is Navigation
                else metric_class(self.split)
            )
            self._metrics[metric_class] = made
        return self._metrics[metric_class]

    def wanted(self, kind: Kind, source: str) -> dict[str, Metric]:
        """Return what computes each metric that was asked for, or by default each that can be."""
        known, found, lacks = metric_registry(kind), {}, dict[str, str]()
        if wrong := [name for name in self._names or () if name not in known]:
            raise WaywordError(f"{source} holds {kind}, which have no {listing(wrong)}.")
        for name in self._names or known:
            metric = self._metric(known[name])
            if name not in (offered := metric.offered()):
                if self._names:
                    raise WaywordError(
                        f"{self.benchmark.kind} has no {name}, but {listing(offered)}."
                    )
            elif lack := metric.needs():
                lacks.setdefault(lack, f"{name} needs {lack}.")
            else:
                found[name] = metric
        if lacks and (self._names or not found):
            raise WaywordError(" ".join(lacks.values()))
        return found

    def inapplicable(self, wanted: Mapping[str, Metric], batch: Batch) -> dict[str, str]:
        reasons = (metric.inapplicable(batch) for metric in dict.fromkeys(wanted.values()))
        return {name: why for found in reasons for name, why in found.items() if name in wanted}

    def compute(self, wanted: Mapping[str, Metric], batch: Batch) -> Computed:
        inapplicable = self.inapplicable(wanted, batch)
        left = {name: metric for name, metric in wanted.items() if name not in inapplicable}
        found: dict[Metric, Columns] = {}
        unavailable: dict[str, str] = {}

        def attempt(metric: Metric) -> None:
            names = [name for name in left if left[name] is metric]
            try:
                found[metric] = _own_columns(metric, names, batch)
            except UnavailableError as error:
                unavailable.update(dict.fromkeys(names, str(error)))

        metrics = dict.fromkeys(left.values())
        with ThreadPoolExecutor() as pool:
            waiting = [pool.submit(attempt, metric) for metric in metrics if metric.waits]
            for metric in (metric for metric in metrics if not metric.waits):
                attempt(metric)
            for future in waiting:
                future.result()
        columns = {n: v for metric in metrics for n, v in found.get(metric, {}).items()}
        used = {name: metric for name, metric in left.items() if name not in unavailable}
        return Computed(columns, used, inapplicable, unavailable)

    def close(self) -> None:
        for metric in self._metrics.values():
            metric.close()
