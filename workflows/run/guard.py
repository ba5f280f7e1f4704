"""Holding a run's results against the floors and greatest falls of [guard]."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring import Result
from wayword.scoring.metrics.interface import families
from wayword.scoring.signatures import agree
from wayword.scoring.storage.tables import Scoring, results_of
from wayword.workflows.run.job import Predictor
from wayword.workflows.run.settings import GuardSettings

log = logging.getLogger(__name__)


class GuardError(WaywordError):
    """Everything was done and recorded, and a result is worse than the recipe allows."""

    exit_code = 6


def check_guard(guard: GuardSettings, predictors: Sequence[Predictor]) -> None:
    """Refuse a guard that no result could ever break."""
    gives = {predictor.section: predictor.gives for predictor in predictors}
    if lost := sorted(set(guard.models or ()) - gives.keys()):
        raise WaywordError(
            f"guard.models names {listing(lost)}, which is none of {listing(gives)}."
        )
    guarded = {gives[section] for section in guard.models or gives}
    for metric in (*guard.floor, *guard.fall):
        if families()[metric].scores not in guarded:
            raise WaywordError(f"[guard] names {metric}, which none of its runs can have.")


def _worse_by(metric: str, value: float, other: float) -> float:
    loss = value - other if metric in families()[metric].lower_is_better else other - value
    return round(loss, 12)  # so that a value exactly at its limit passes


def _this_and_last(run: str, result: Result, scores: Path) -> tuple[Scoring, Scoring | None]:
    """Return a result's scoring, and the run's last other one that was measured in the same way."""
    kept = results_of(scores, (run, result.dataset, result.split))
    alike = sorted((s for s in kept if agree(s.signature, result.signature)), key=lambda s: s.time)
    this = next(s for s in alike if s.predictions == result.predictions)
    last = next((s for s in reversed(alike) if s is not this), None)
    if last is None and len(kept) > 1:
        log.warning("%s was scored otherwise on %s before, so no fall shows.", run, result.split)
    return this, last


def _falls(guard: GuardSettings, run: str, result: Result, scores: Path) -> Iterator[str]:
    this, last = _this_and_last(run, result, scores)
    label = f"{run}@{this.tag}"
    if last is None or label in guard.accept:
        return
    for metric, fall in guard.fall.items():
        if metric in result.metrics and metric in last.metrics:
            before, now = last.metrics[metric], result.metrics[metric]
            if _worse_by(metric, now, before) > fall:
                yield (
                    f"{metric} went from {before:.4g} to {now:.4g}, and the greatest fall is "
                    f"{fall:g}. To accept that, add {label} to guard.accept."
                )


def breaches(
    guard: GuardSettings, predictor: Predictor, split: str, result: Result, scores: Path
) -> list[str]:
    """Return a sentence for each way in which a result is worse than the guard allows."""
    if guard.models is not None and predictor.section not in guard.models:
        return []
    if guard.splits is not None and split not in guard.splits:
        return []
    values = result.metrics
    named = [metric for metric in guard.floor | guard.fall if metric in families(predictor.gives)]
    found = [f"there is no {metric}." for metric in named if metric not in values]
    for metric, floor in guard.floor.items():
        if metric in values and _worse_by(metric, values[metric], floor) > 0:
            found.append(f"{metric} is {values[metric]:.4g}, and the floor is {floor:g}.")
    if guard.fall.keys() & values.keys():
        found += _falls(guard, predictor.name, result, scores)
    return [f"{predictor.name} on {result.split}: {sentence}" for sentence in found]
