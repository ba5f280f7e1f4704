"""A job whose models predict on another benchmark, or under a perturbation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from wayword.training.engine.runs import Fitted
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.run.job import Job
from wayword.workflows.run.parts import chosen_items


@dataclass(kw_only=True)
class ConditionJob(Job):
    """Its snapshot holds other episodes than the store's, so nothing may train on it."""

    home: Job
    """The recipe's own job, which has the models."""
    whole: Job | None = None
    """The same job before its split was perturbed and cut, if it was."""
    label: str = ""
    """What the journal calls its split."""

    @classmethod
    def of(cls, job: Job, **changes: Any) -> "ConditionJob":
        kept: dict[str, Any] = {"home": job} | {f.name: getattr(job, f.name) for f in fields(job)}
        # The job may be given its checks only later.
        kept["before_training"] = lambda: job.before_training()
        return cls(**kept | changes)

    def fit(self, settings: ModelSettings) -> Fitted:
        return self.home.fit(settings)

    def items(self, split: str) -> dict[str, list[int]]:
        # A subset's instructions are found by their texts, which a perturbation changes.
        return chosen_items(self.recipe, (self.whole or self).snapshot, split, self.data)

    def predict(
        self, name: str, split: str, files: Sequence[Path], write: Callable[[], object]
    ) -> None:
        super().predict(name, self.label or split, files, write)
