"""Training and using each model, against the release before the training was rebuilt.

Both sides run that release's recipes on R2R at the same time, each on one core. An iteration's time
is that of the last two thirds of a short run from scratch. The others are whole
commands, with the release's checkpoints. ``WAYWORD_PRECISION=fp32`` times a processor's other path.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from measure import SUBSETS, process_cost, ratio, real_data

from wayword.features.support.files import cache_folder

_RELEASE = "a4d0de9"
_MAIN = [sys.executable, "-c", "from wayword.workflows.cli import main; main()"]
_MODELS = {
    "speaker": ("r2r-captions-policies", 90, ">= 0.9"),
    "discriminative": ("r2r-captions-policies", 90, ">= 0.9"),
    "generative": ("r2r-captions-policies", 45, ">= 0.9"),
    "transformer": ("r2r-captions-best", 450, ">= 0.9"),
    "map": ("r2r-captions-best", 150, ">= 1.5"),
}
"""Each model's recipe, its iterations, and its target."""


def _sets(recipe: str) -> list[str]:
    sets = list(SUBSETS) if recipe == "r2r-captions-policies" else [SUBSETS[-1]]
    for model, (own, iterations, _) in _MODELS.items():
        if own == recipe:
            changes = [f"iterations={iterations}", f"log_every={iterations // 3}"]
            changes.append(f"precision={os.environ.get('WAYWORD_PRECISION', 'auto')}")
            if model in ("speaker", "transformer"):
                changes += "alignment_start=0", "reward=null", "max_length=80"
            else:
                changes.append("augmented_iterations=0")
            sets += (f"{model}.{change}" for change in changes)
    sets.append(
        "augmentation.count=20000" if "best" in recipe else "generative.pretrain_iterations=0"
    )
    return [f"--set={each}" for each in sets]


def _seconds_per_iteration(work: Path, model: str) -> float:
    (curves,) = work.glob(f"runs/{model}/*/metrics.jsonl")
    points = map(json.loads, curves.read_text().splitlines())
    return fmean([p["seconds_per_iteration"] for p in points if "seconds_per_iteration" in p][1:])


def figures(scratch: Path):
    root, release = Path(__file__).parents[1], scratch / "release"
    subprocess.run(["git", "clone", "--quiet", root, release], check=True)
    subprocess.run(["git", "checkout", "--quiet", _RELEASE], cwd=release, check=True)
    sides = {release: scratch / "old", root: scratch / "new"}
    sides[release].mkdir()
    # Neither side may find the other's parses.
    for work in sides.values():
        work.with_suffix(".cache").mkdir()
        (work.with_suffix(".cache") / "jars").symlink_to(cache_folder() / "jars")
    if built := os.environ.get("WAYWORD_RELEASE_WORK"):
        shutil.copytree(Path(built, "store"), sides[release] / "store")

    def seconds(code: Path, *arguments: object) -> float:
        own = os.environ | {"PYTHONPATH": str(code / "src"), "OMP_NUM_THREADS": "1"}
        own["WAYWORD_CACHE"] = str(sides[code].with_suffix(".cache"))
        return process_cost([*_MAIN, *arguments, "--work=."], own, folder=sides[code]).seconds

    def of_both(*arguments: object) -> list[float]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda code: seconds(code, *arguments), sides))

    files = {name: release / f"workflows/recipes/{name}.toml" for name, _, _ in _MODELS.values()}
    for name, file in files.items():
        seconds(release, "build", file, f"--data={real_data()}", *_sets(name))
    shutil.copytree(*sides.values())
    for model, (name, _, target) in _MODELS.items():
        of_both("fit", files[name], model, *_sets(name))
        each = (_seconds_per_iteration(work, model) for work in sides.values())
        yield ratio(f"{model}_iteration", target, *each)

    shutil.rmtree(sides[root] / "runs")
    shutil.copytree(*(work / "runs" for work in sides.values()))
    best = "r2r-captions-best"
    yield ratio("labelling", ">= 2", *of_both("augment", files[best], *_sets(best)))
    (checkpoint,) = sides[release].glob("runs/map/*/best.pt")
    yield ratio("navigating", ">= 2", *of_both("navigate", checkpoint, "--out=routes.json"))

    # The release's decoding chooses among 56 candidates, and by true SPICE among the best eight.
    routes = json.loads((real_data() / "r2r/R2R_val_seen.json").read_text())[:150]
    (scratch / "routes.json").write_text(json.dumps(routes))
    (checkpoint,) = sides[release].glob("runs/transformer/*/best.pt")
    options = f"--routes={scratch / 'routes.json'}", f"--recipe={files[best]}", *_sets(best)
    yield ratio("choosing", ">= 3", *of_both("generate", checkpoint, *options, "--out=said.json"))
