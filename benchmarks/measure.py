"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

WAYWORD = Path(sys.executable).with_name("wayword")
RELEASE = "2dc3809"

SUBSETS = [
    "knowledge.conceptnet=knowledge/conceptnet-vg-assertions.csv.gz",
    "knowledge.glove=knowledge/glove.840B.300d.subset.txt.gz",
    "words.glove=knowledge/glove.840B.300d.subset.txt.gz",
]
"""The real data of the tests holds these, in place of the whole of ConceptNet and GloVe."""


class Figure(NamedTuple):
    name: str
    value: float
    target: str
    detail: str = ""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The largest resident memory of any one process."""


# A child's peak memory starts from its parent's, so a small process does the launching.
_LAUNCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def real_data() -> Path:
    return Path(os.environ["WAYWORD_DATA"]).absolute()


def captions_snapshot(scratch: Path):
    """Build r2r-captions-policies, unless ``WAYWORD_WORK`` names a folder that holds it."""
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run import steps

    recipe = load_recipe("r2r-captions-policies", SUBSETS)
    if work := os.environ.get("WAYWORD_WORK"):
        return steps.built_snapshot(recipe, Path(work))
    # Beside the benchmark's own folder, so that one run builds it once.
    return steps.build(recipe, real_data(), scratch.parent / "captions").snapshot


def checked_out(commit: str, folder: Path) -> dict[str, str]:
    """Put a commit's code in a folder, and return the environment in which Python finds it."""
    subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return os.environ | {"PYTHONPATH": str(folder.absolute() / "src")}


def process_cost(
    command: list, environment: dict | None = None, repeats: int = 1, folder: Path | None = None
) -> Cost:
    """Run a whole process, and return the median of its times and its peak memory."""
    environment = dict(environment or os.environ)
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    costs = []
    for _ in range(repeats):
        launch = [sys.executable, "-c", _LAUNCH, *map(str, command)]
        done = subprocess.run(
            launch, env=environment, cwd=folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        costs.append([float(number) for number in done.stdout.split()])
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(median(c[0] for c in costs), max(c[1] for c in costs) * unit / 1e9)


def seconds_per_call(work: Callable[[], object], warm_up: int, calls: int) -> float:
    """Return the mean time of a call, after some that are not counted."""
    for _ in range(warm_up):
        work()
    began = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - began) / calls


def ratio(name: str, target: str, plain: float, ours: float) -> Figure:
    return Figure(name, plain / ours, target, f"{plain:,.4g} s against {ours:,.4g} s")
