"""The evaluation protocol for model selection, and for choosing beta."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest
from wayword.features.support.locations import files_under
from wayword.scoring import Scorer
from wayword.scoring.benchmarks.interface import benchmark_named
from wayword.scoring.metrics.interface import metric_registry

BY_PATH_ALONE = ("R2R", "R4R", "RxR")
"""The benchmarks that score by the reference path, and so need nothing that the store lacks."""
_LOGGED = ("sr", "spl", "cls", "sdtw")


Entries = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Rules:
    """A benchmark, with the options of ``Scorer`` that score one split by it."""

    benchmark: str = "R2R"
    rule: str | None = None
    dataset: Path | None = None
    """The split's file, unless the benchmark scores by the path alone."""
    graphs: Path | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    """What is read beside that file, by its option's name."""

    def _scorer(self, references: Any, graphs: Any, metrics: Sequence[str] | None) -> Scorer:
        options: dict[str, Any] = {"benchmark": self.benchmark, "rule": self.rule, **self.files}
        return Scorer(references, graphs=graphs, metrics=metrics, **options)

    def main_metric(self, names_objects: bool) -> str:
        """Return the benchmark's main metric, among those that a policy can have."""
        if self.dataset is None or names_objects:
            return benchmark_named(self.benchmark).main_metrics[0]
        try:
            return self._scorer(self.dataset, self.graphs, None).main_metric
        except WaywordError as error:
            raise WaywordError(
                f"A checkpoint cannot be chosen. {error} A recipe gives such options in [evaluate]."
            ) from None

    def identity(self, metric: str) -> dict[str, object]:
        """Name all that decides a metric, apart from the store."""
        files = [self.dataset, *self.files.values()] if self.dataset else []
        return {
            "benchmark": [self.benchmark, benchmark_named(self.benchmark).code_version()],
            "rule": self.rule or "official",
            "files": [sorted(files_under(file).items()) or file_digest(file) for file in files],
            "metric": [metric, metric_registry()[metric].code_version()],
        }

    def scorer(
        self, episodes: Sequence[Episode], graphs: Mapping[str, NavGraph], metrics: Sequence[str]
    ) -> Scorer:
        """Return the scorer of some episodes' bare routes, refusing now if it lacks a metric."""
        if self.dataset:
            scorer = self._scorer(self.dataset, self.graphs, metrics)
        else:
            scorer = self._scorer(episodes, graphs, metrics)
        scorer.check("routes")
        return scorer

    def evaluator(
        self,
        episodes: Sequence[Episode],
        graphs: Mapping[str, NavGraph],
        metric: str,
        names_objects: bool,
    ) -> Callable[[Entries], Mapping[str, float]]:
        """Return what maps a submission for some episodes to a metric, and to others to log."""
        if self.dataset and names_objects:
            self.main_metric(names_objects=False)  # which refuses rules that lack a file
            whole = self._scorer(self.dataset, self.graphs, None)
            return lambda entries: whole(entries, partial=True).metrics
        scorer = self.scorer(episodes, graphs, [metric] if self.dataset else [*_LOGGED, metric])
        return lambda entries: scorer.corpus(
            [entry["instr_id"] for entry in entries], [entry["trajectory"] for entry in entries]
        )
