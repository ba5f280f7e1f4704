"""Holding a run's results against the floors and greatest falls of [guard]."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.metrics.interface import metric_registry
from wayword.scoring.signatures import agree
from wayword.scoring.storage.tables import Scoring, active, list_scorings, publish
from wayword.workflows.run.evaluation import Scored
from wayword.workflows.run.job import Predictor
from wayword.workflows.run.settings import GuardSettings

log = logging.getLogger(__name__)


class GuardError(WaywordError):
    """Everything was done and recorded, and a result is worse than the recipe allows."""

    exit_code = 6


def check_guard(
    guard: GuardSettings, predictors: Sequence[Predictor], splits: Sequence[str]
) -> None:
    """Refuse a guard that no result could ever break."""
    gives = {predictor.section: predictor.gives for predictor in predictors}
    if lost := sorted(set(guard.models or ()) - gives.keys()):
        raise WaywordError(
            f"guard.models names {listing(lost)}, which is none of {listing(gives)}."
        )
    if not splits:
        raise WaywordError("[guard] has no result to hold. Name a split in evaluate.splits.")
    guarded = {gives[section] for section in guard.models or gives}
    for metric in (*guard.floor, *guard.fall):
        if metric_registry()[metric].scores not in guarded:
            raise WaywordError(f"[guard] names {metric}, which none of its runs can have.")


def _worse_by(metric: str, value: float, other: float) -> float:
    loss = value - other if metric in metric_registry()[metric].lower_is_better else other - value
    return round(loss, 12)  # so that a value exactly at its limit passes


def _model(scoring: Scoring) -> tuple[object, object]:
    return scoring.origin.get("folder"), scoring.origin.get("system")


def _scoring_of(one: Scored, scorings: Sequence[Scoring]) -> Scoring:
    result = one.result
    own = (s for s in scorings if (s.name, s.split) == (one.run, result.split))
    return next(s for s in own if s.covers(result.predictions, result.signature, ()))


def _breaches(
    guard: GuardSettings, this: Scoring, now: Mapping[str, float], last: Scoring | None
) -> Iterator[str]:
    """Yield a sentence for each way in which a result is worse than the guard allows."""
    for metric in guard.floor | guard.fall:
        if metric in metric_registry(this.kind) and metric not in now:
            yield f"there is no {metric}."
    for metric, floor in guard.floor.items():
        if metric in now and _worse_by(metric, now[metric], floor) > 0:
            yield f"{metric} is {now[metric]:.4g}, and the floor is {floor:g}."
    before = last.metrics if last else {}
    for metric in sorted(guard.fall.keys() & now.keys() & before.keys()):
        if _worse_by(metric, now[metric], before[metric]) > guard.fall[metric]:
            yield (
                f"{metric} went from {before[metric]:.4g} to {now[metric]:.4g}, and the greatest "
                f"fall is {guard.fall[metric]:g}. To accept that, add {this.name}@{this.tag} to "
                "guard.accept."
            )


def hold_to_guard(
    guard: GuardSettings, section: str, scored: Sequence[Scored], scores: Path
) -> tuple[list[Scored], bool]:
    """Return a section's results with their breaches, and whether its model has passed.

    A fall is measured from the last result that passed and was scored in the same way. Where a
    name has such a history, and nothing in it can be compared, its new model does not pass.
    """
    scorings, held, passed = active(list_scorings(scores)), [], True
    for one in scored:
        if section in (guard.models or [section]) and one.split in (guard.splits or [one.split]):
            this, metrics = _scoring_of(one, scorings), one.result.metrics
            label, falls = f"{one.run}@{this.tag}", guard.fall.keys() & metrics.keys()
            good = [s for s in scorings if s.name == one.run and s.origin.get("passed", True)]
            alike = [
                s
                for s in good
                if s is not this and s.split == this.split and s.dataset == this.dataset
                if agree(s.signature, this.signature) and falls <= s.metrics.keys()
            ]
            last = None if label in guard.accept else max(alike, key=lambda s: s.time, default=None)
            found = _breaches(guard, this, metrics, last)
            one = replace(one, breaches=tuple(f"{one.run} on {this.split}: {s}" for s in found))
            known = any(_model(s) == _model(this) for s in good)
            if falls and good and not (alike or known or label in guard.accept):
                log.warning(
                    "%s was scored otherwise before, so no fall can show on %s, and its newest.pt "
                    "stays. To accept it, add %s to guard.accept.", one.run, this.split, label,
                )  # fmt: skip
                passed = False
            passed &= not one.breaches
        held.append(one)
    for one in scored:
        publish(one.result, one.run, scores, {"passed": passed})
    return held, passed
