"""Groups of runs that differ only in their seed."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from wayword.scoring.storage.tables import Scoring

_SEED = re.compile(r"-seed\d+(?=(?:-greedy|-backtracking)?$)")


def group_of(run: str) -> str:
    """Return a run's name without the ``-seed<k>`` that a sweep or an ablation gave it."""
    return _SEED.sub("", run)


def members(name: str, scorings: Sequence[Scoring]) -> list[list[Scoring]]:
    """Return the scorings of each run that a name stands for.

    That is the run of that name, or else all seeds of that name, or else the runs that it lists
    with commas or matches with ``*``. A part that stands for nothing gives no runs at all.
    """
    if own := [s for s in scorings if name in (s.run, f"{s.run}@{s.tag}")]:
        return [own]
    runs: dict[str, list[Scoring]] = {}
    if "," in name:
        parts = [members(part.strip(), scorings) for part in name.split(",")]
        return [*{run[0].run: run for part in parts for run in part}.values()] * all(parts)
    for scoring in scorings:
        earlier = scoring.run.endswith(f"@{scoring.tag}")
        if not earlier and (group_of(scoring.run) == name or fnmatchcase(scoring.run, name)):
            runs.setdefault(scoring.run, []).append(scoring)
    return list(runs.values())
