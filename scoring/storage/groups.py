"""Systems: groups of runs that differ only in their seed.

Runs of a recipe are grouped by what was recorded with their scores. A run from outside has no
such record, and goes by its name.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.signatures import agree
from wayword.scoring.storage.evaluation_protocol import protocol_of
from wayword.scoring.storage.names import SEED, matches, stem
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.storage.training_views import flat_settings

log = logging.getLogger(__name__)

_OF_NO_EFFECT = ("name", "preset", "device", "cuda_graphs", "log_every")


def _is_recorded(scoring: Scoring) -> bool:
    return "settings" in scoring.origin


def _model(scoring: Scoring) -> str:
    """Return the identity of the trained model, which its folder has under any name."""
    return str(scoring.origin["folder"]).rpartition("/")[2]


def _seed_keys(settings: Mapping[str, object]) -> set[str]:
    # Only models have names. Other seeds, such as that of sampled routes, choose the data.
    return {key.removesuffix("name") + "seed" for key in settings if key.endswith(".name")}


def other_settings(a: Scoring, b: Scoring) -> list[str]:
    """List the settings that set two runs apart. A key that only one release has is not one."""
    ours, theirs = flat_settings(a), flat_settings(b)
    seeds = _seed_keys(ours)
    return [
        key
        for key, value in ours.items()
        if theirs.get(key, value) != value
        and key not in seeds
        and key.rpartition(".")[2] not in _OF_NO_EFFECT
        and not key.startswith(("evaluate.", "ablation."))
    ]


def difference(a: Scoring, b: Scoring) -> str | None:
    """Say what, besides a seed, sets the runs of two scorings apart, if the records show any."""
    if not (_is_recorded(a) and _is_recorded(b)):
        # `wayword evaluate` records the weights, and one name may have been given to others since.
        weights = {s.origin.get("model") for s in (a, b)}
        return "their weights" if a.name == b.name and len(weights - {None}) > 1 else None
    if "system" in a.origin and "system" in b.origin:
        if a.origin["system"] == b.origin["system"]:
            return None
        return listing(other_settings(a, b), 3) or "their code or data"
    # Version 0.2 recorded no system, so its parts are compared.
    if keys := other_settings(a, b):
        return listing(keys, 3)
    if _model(a) == _model(b):
        return None
    ours, theirs = flat_settings(a), flat_settings(b)
    if ours.keys().isdisjoint(_seed_keys(theirs)):
        return "their kind of model"
    same_seed = all(ours.get(key) == theirs.get(key) for key in _seed_keys(ours))
    snapshots = {s.origin["snapshot"] for s in (a, b) if "snapshot" in s.origin}
    return "their code or data" if same_seed or len(snapshots) > 1 else None


def comparable(a: Scoring, b: Scoring) -> bool:
    """Say whether two scorings may stand in one table."""
    if a.dataset != b.dataset:
        return False
    if a.split == b.split:
        return agree(a.signature, b.signature)
    return agree(protocol_of(a.signature), protocol_of(b.signature))


def _may_join(first: Iterable[Scoring], second: Sequence[Scoring]) -> bool:
    return all(comparable(a, b) and not difference(a, b) for a in first for b in second)


def _counted_once(scorings: Sequence[Scoring]) -> list[Scoring]:
    """Keep one scoring of a model that was scored on a split under several names: the last."""
    kept: dict[object, Scoring] = {}
    for scoring in sorted(scorings, key=lambda s: -s.time):
        key = (_model(scoring), scoring.split) if _is_recorded(scoring) else scoring.file
        if (twin := kept.setdefault(key, scoring)) is not scoring:
            log.info(
                "%s is the same run as %s, and counts once on %s.",
                *(scoring.run, twin.run, scoring.split),
            )
    return sorted(kept.values(), key=lambda scoring: scoring.run)


def _by_name(scorings: Sequence[Scoring]) -> list[list[Scoring]]:
    """Group the runs whose names share a stem, as far as their records allow. Newest first."""
    found: dict[tuple[str, bool, bool], list[list[Scoring]]] = {}
    for scoring in sorted(scorings, key=lambda s: (not _is_recorded(s), -s.time)):
        # Nothing says that a run from outside, with no seed in its name, is a seed.
        alone = not _is_recorded(scoring) and not SEED.search(scoring.name)
        groups = found.setdefault((stem(scoring.name), alone, scoring.run == scoring.name), [])
        if (group := next((g for g in groups if _may_join(g, [scoring])), None)) is None:
            groups.append(group := [])
        group.append(scoring)
    return [group for groups in found.values() for group in groups]


def _are_further_seeds(first: Sequence[Scoring], second: Sequence[Scoring]) -> bool:
    """Say whether two groups of unlike names are, by their records, other seeds of one system."""
    systems = {scoring.origin.get("system") for scoring in (*first, *second)}
    if len(systems) > 1 or None in systems:
        return False
    return set(map(_model, first)).isdisjoint(map(_model, second)) and _may_join(first, second)


def _grouped(scorings: Sequence[Scoring]) -> list[list[Scoring]]:
    groups: list[list[Scoring]] = []
    for group in _by_name(scorings):
        if known := next((g for g in groups if _are_further_seeds(g, group)), None):
            known += group
        else:
            groups.append(group)
    return groups


def _labels(group: Sequence[Scoring], scorings: Sequence[Scoring]) -> Iterator[str]:
    """Yield the names that a group could go by, the shortest first."""
    runs = sorted({scoring.run for scoring in group})
    if len(set(map(stem, runs))) == 1 and all(s.run == s.name for s in group):
        yield stem(runs[0])
        pattern = SEED.sub("-seed*", runs[0])
        if len(runs) > 1 and {s.run for s in scorings if matches(s.run, pattern)} == set(runs):
            yield pattern
    yield ",".join(runs)
    # One name may have had other models on other splits.
    yield ",".join(f"{scoring.name}@{scoring.tag}" for scoring in group)


def _claim(group: Sequence[Scoring]) -> tuple[bool, int]:
    """Order groups by their right to a stem: that of the run so named, and then the newest."""
    return any(s.run == stem(s.run) for s in group), max(scoring.time for scoring in group)


def systems(scorings: Sequence[Scoring]) -> dict[str, list[Scoring]]:
    """Return each system's scorings by its label, of one dataset and evaluation protocol."""
    found: dict[str, list[Scoring]] = {}
    for group in sorted(_grouped(scorings), key=_claim, reverse=True):
        label = next(label for label in _labels(group, scorings) if label not in found)
        found[label] = _counted_once(group)
    for (first, (a, *_)), (second, (b, *_)) in combinations(found.items(), 2):
        if stem(a.name) == stem(b.name) and comparable(a, b) and (cause := difference(a, b)):
            log.warning("%s and %s are not averaged: they differ in %s.", first, second, cause)
    return dict(sorted(found.items()))


def as_seeds(name: str, scorings: Sequence[Scoring]) -> list[Scoring]:
    """Take the runs that a user put together as one system, unless their records say otherwise."""
    for a, b in combinations(scorings, 2):
        if a.run != b.run and (cause := difference(a, b)):
            raise WaywordError(
                f"{name} is not one system's seeds: {a.run} and {b.run} differ in {cause}. "
                "Name the runs of one system, as `wayword table` labels them."
            )
        if (a.dataset, a.split) == (b.dataset, b.split) and not comparable(a, b):
            raise WaywordError(
                f"The seeds of {name} have different signatures, and cannot be averaged. "
                "Score them in the same way."
            )
    return _counted_once(scorings)


def one_system(name: str, scorings: Sequence[Scoring]) -> list[Scoring]:
    """Return the seeds among the scorings of one split that a name stands for.

    A stem that several systems have had goes to the newest, as a run's name does.
    """
    if all(stem(scoring.run) == name for scoring in scorings):
        return systems(scorings).get(name) or as_seeds(name, scorings)
    return as_seeds(name, scorings)
