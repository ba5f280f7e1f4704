"""The runs that a name stands for: its own, its seeds, a list, or a pattern."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.storage.tables import Scoring

SEED = re.compile(r"-seed=?\d+(?=(?:-greedy|-backtracking)?$)")
"""What a sweep or an ablation adds to a run's name."""


def stem(run: str) -> str:
    """Return a run's name without its seed."""
    return SEED.sub("", run)


def matches(run: str, pattern: str) -> bool:
    """Say whether a name fits a pattern, in which ``*`` alone is special."""
    return fnmatchcase(run, re.sub(r"([\[?])", r"[\1]", pattern))


def matching(runs: Collection[str], names: Sequence[str]) -> set[str]:
    """Return the runs that some names or patterns stand for. A stem stands for its seeds."""
    found = {n: {run for run in runs if stem(run) == n or matches(run, n)} for n in names}
    if unmatched := [name for name, own in found.items() if not own]:
        raise WaywordError(
            f"{listing(unmatched)} matches none of the runs: {listing(sorted(runs), 30)}."
        )
    return set().union(*found.values())


def called(name: str, scorings: Sequence[Scoring]) -> list[Scoring]:
    """Return the scorings of the one run that has this very name, with or without its tag."""
    return [s for s in scorings if name in (s.run, f"{s.name}@{s.tag}")]


def is_list(name: str, scorings: Sequence[Scoring]) -> bool:
    """Say whether a name's commas join several names, and are no part of a run's own."""
    return "," in name and not any(name in (s.run, stem(s.run)) for s in scorings)


def named(name: str, scorings: Sequence[Scoring]) -> list[Scoring]:
    """Return the scorings that a name stands for, leaving out those that lost their run's name.

    Those are had only by their own label, ``NAME@TAG``.
    """
    if own := called(name, scorings):
        return own
    current = [s for s in scorings if s.run == s.name]
    if found := [s for s in current if stem(s.run) == name or matches(s.run, name)]:
        return sorted(found, key=lambda scoring: scoring.run)
    if is_list(name, scorings):
        parts = [s for part in name.split(",") for s in named(part.strip(), scorings)]
        return list({scoring.file: scoring for scoring in parts}.values())
    known = listing(sorted({s.run for s in scorings}), 30) or "none"
    raise WaywordError(f"There is no run named {name}. The runs are: {known}.")
