"""`wayword run r2r-captions-best`, whole and by stage, against the last release.

Each side runs its own recipe from an empty work folder and cache, first on one core and then on
two. Today's side is the last commit. Downloads are not timed. Pinned to one core, as by `taskset`,
it leaves out the runs on two. ``WAYWORD_RECIPE_SEED`` is the map's seed.

That takes hours, so each finished run is kept in the folder ``WAYWORD_RECIPE_WORK``, and is not
repeated until its .json file there is deleted. ``python benchmarks/bench_recipe.py release 1``
makes just one. ``WAYWORD_RECIPE_SCALE=0.01`` shrinks the recipe to try the benchmark itself.
"""

import argparse
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
from measure import RELEASE, SUBSETS, Figure, checked_out, ratio, real_data

from wayword.features.support.files import cache_folder

_RECIPE = "r2r-captions-best"
_COMMITS = {"release": RELEASE, "today": "HEAD"}
_TARGETS = {"predict transformer": ">= 3", "label routes": ">= 3"}
_SCORES = {"map": ("sr", "spl"), "transformer": ("spice", "cider", "faithfulness")}
_FLOORS = {"sr": ">= 0.71", "spl": ">= 0.61"}
_COUNTS = "iterations", "validate_every", "warmup", "alignment_start", "count", "samples"


def _scale() -> float:
    return float(os.environ.get("WAYWORD_RECIPE_SCALE", 1))


def _shrunk_counts(table: dict, prefix: str):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _shrunk_counts(value, f"{prefix}.{key}")
        elif key.endswith(_COUNTS) and value:
            yield f"{prefix}.{key}={max(2, math.ceil(value * _scale()))}"


def _shrinking():
    """Yield the assignments that leave the recipe a share of its scans, iterations and routes."""
    from wayword.workflows.recipe_files import load_recipe

    recipe = load_recipe(_RECIPE)
    for section in (*recipe.models, "augmentation", "decoding"):
        yield from _shrunk_counts(recipe.section(section).model_dump(), recipe.key_of(section))
    yield "augmentation.min_faithfulness=1e-9"  # which an untrained speaker can reach
    splits = {
        split: json.loads((real_data() / file).read_text())
        for split, file in recipe.episodes.items()
    }
    scans = []
    for split in ("val_seen", "val_unseen", "test"):
        found = sorted({item["scan"] for item in splits[split]})
        scans += found[: math.ceil(len(found) * _scale())]
    for split, items in splits.items():
        part = Path(recipe.episodes[split].rpartition("/")[2]).absolute()
        part.write_text(json.dumps([item for item in items if item["scan"] in scans]))
        yield f"episodes.{split}={part}"
    yield f"graphs.scans={json.dumps(scans)}"


def _processor_seconds() -> float:
    """Return the time of this process and of all that it started, such as a JVM."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def _stage(stage: str, name: str) -> str:
    """Name a step without its split, or for the build without its table."""
    if stage in ("predict", "score"):
        return f"{stage} {name.split()[0]}"
    return stage if stage == "build" else f"{stage} {name}"


def _run_timing_steps() -> None:
    """Run the command with a side's own code, and save the processor time of each stage."""
    from wayword.workflows.cli import main
    from wayword.workflows.run.journal import Journal

    seconds, do = Counter(), Journal.do

    def timed(journal, stage, name, *arguments, **options):
        began = _processor_seconds()
        do(journal, stage, name, *arguments, **options)
        seconds[_stage(stage, name)] += _processor_seconds() - began

    Journal.do = timed
    changes = [SUBSETS[-1], f"map.seed={os.environ.get('WAYWORD_RECIPE_SEED', 0)}"]
    sets = [f"--set={each}" for each in (*changes, *(_shrinking() if _scale() < 1 else ()))]
    try:
        main(["run", _RECIPE, f"--data={real_data()}", "--json", *sets])
    finally:
        Path("stages.json").write_text(json.dumps(seconds))


def _measure(side: str, cores: int, folder: Path) -> dict:
    shutil.rmtree(folder, ignore_errors=True)
    (cache := folder / "cache").mkdir(parents=True)
    (cache_folder() / "jars").mkdir(parents=True, exist_ok=True)
    (cache / "jars").symlink_to(cache_folder() / "jars")
    environment = checked_out(_COMMITS[side], folder / "code")
    environment["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).absolute().parent}"
    environment["WAYWORD_DATA"] = str(real_data())
    for name in ("WAYWORD_CACHE", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        environment[name] = str(cache)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        environment.pop(name, None)
    granted = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    program = "import bench_recipe; bench_recipe._run_timing_steps()"
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    printed = subprocess.check_output(
        ["taskset", "-c", granted, sys.executable, "-c", program], env=environment, cwd=folder
    )
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    outcome, walls = json.loads(printed), Counter()
    for step in outcome["steps"]:
        walls[_stage(step["stage"], step["name"])] += step["seconds"]
    processor = json.loads((folder / "stages.json").read_text())
    whole = sum(after[:2]) - sum(before[:2])
    processor["build and the rest"] = whole - sum(processor.values())
    commit = subprocess.check_output(["git", "describe", "--always"], cwd=folder / "code")
    unseen = (score for score in outcome["scores"] if score["split"] == "val_unseen")
    return {
        "commit": commit.decode().strip(),
        "processor": {"whole": whole, **processor},
        "wall": {"whole": wall, **walls},
        "scores": {score["run"]: score["metrics"] for score in unseen},
    }


def _kept_run(side: str, cores: int) -> dict:
    kept = Path(os.environ["WAYWORD_RECIPE_WORK"]).absolute()
    name = f"{side}-on-{cores}-at-{_scale():g}"
    if not (record := kept / f"{name}.json").exists():
        record.write_text(json.dumps(_measure(side, cores, kept / name), indent=1))
    return json.loads(record.read_text())


def _ratios(prefix: str, old: dict, new: dict, targets: dict):
    for stage in old | new:
        name = f"{prefix}_{stage}".replace(" ", "_")
        if old.get(stage) and new.get(stage):
            yield ratio(name, targets.get(stage, ""), old[stage], new[stage])
        else:
            detail = f"{old.get(stage, 0):,.4g} s against {new.get(stage, 0):,.4g} s"
            yield Figure(name, math.nan, targets.get(stage, ""), detail)


def _scores(prefix: str, old: dict, new: dict):
    for run, metrics in _SCORES.items():
        for metric in metrics:
            before, now = (side["scores"][run][metric] for side in (old, new))
            detail = f"at {new['commit']}, against {before:.4g} at {old['commit']}"
            yield Figure(f"{prefix}_{run}_{metric}", now, _FLOORS.get(metric, "kept"), detail)


def figures(scratch: Path):
    old, new = (_kept_run(side, 1) for side in _COMMITS)
    targets = _TARGETS | {"whole": ">= 2"}
    yield from _ratios("one_core_processor", old["processor"], new["processor"], targets)
    yield from _ratios("one_core_wall", old["wall"], new["wall"], {})
    yield from _scores("one_core", old, new)
    if len(os.sched_getaffinity(0)) > 1:
        old, new = (_kept_run(side, 2) for side in _COMMITS)
        # Stages overlap here, so their times add up to more than the whole.
        yield from _ratios("two_cores_wall", old["wall"], new["wall"], {"whole": ">= 3"})
        yield ratio("two_cores_processor_whole", "", *(s["processor"]["whole"] for s in (old, new)))
        yield from _scores("two_cores", old, new)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make one of the benchmark's four runs.")
    parser.add_argument("side", choices=_COMMITS)
    parser.add_argument("cores", type=int, choices=(1, 2))
    options = parser.parse_args()
    if options.cores > len(os.sched_getaffinity(0)):
        parser.error("this process may use only one core")
    print(json.dumps(_kept_run(options.side, options.cores), indent=1))
