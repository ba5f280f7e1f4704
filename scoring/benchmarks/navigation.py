"""The class of route metrics, which are whatever the benchmarks give."""

from itertools import chain

from wayword.scoring.benchmarks.interface import BENCHMARKS, Benchmark
from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.split import Batch

_ORDER = (
    *("tc", "spd", "sed", "gp", "pl", "ne", "sr", "osr", "spl", "cls", "ndtw", "sdtw"),
    *("opsr", "rgs", "rgspl"),
)


class _OfEveryBenchmark:
    """A class attribute that joins the benchmarks' of its name, a user's included once loaded."""

    def __init__(self, first: tuple[str, ...] = ()) -> None:
        self._first = first

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> tuple[str, ...]:
        own = (getattr(benchmark, self._name) for benchmark in BENCHMARKS)
        return tuple(dict.fromkeys(chain(self._first, *own)))


class Navigation(MeanMetric):
    """Each benchmark gives some of these metrics, by its own definitions."""

    kind = "navigation"
    scores = "routes"
    rank = 70
    names = _OfEveryBenchmark(_ORDER)
    metres = _OfEveryBenchmark()
    lower_is_better = _OfEveryBenchmark()

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark.split)
        self._benchmark = benchmark

    def offered(self) -> tuple[str, ...]:
        return self._benchmark.names

    def inapplicable(self, batch: Batch) -> dict[str, str]:
        return self._benchmark.lacking(batch)

    def compute(self, batch: Batch) -> Columns:
        return self._benchmark.compute(batch)
