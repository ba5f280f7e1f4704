"""`wayword run` with nothing to do, on real R2R with the speaker and both policies."""

import os
import subprocess
from pathlib import Path

from measure import SUBSETS, WAYWORD, Figure, process_cost, real_data

# How long the models trained makes no difference to a run that finds them finished.
_BRIEF = [f"{model}.iterations=2" for model in ("speaker", "discriminative", "generative")]
_BRIEF += [
    "generative.pretrain_iterations=2",
    "discriminative.max_steps=2",
    "generative.max_steps=2",
]
_BRIEF += ["speaker.max_generated=3", "augmentation.count=1000", "evaluate.metrics=['cider']"]


def figures(scratch: Path):
    finished = os.environ.get("WAYWORD_WORK")
    work, sets = (finished, []) if finished else (scratch.parent / "captions", _BRIEF)
    command = [WAYWORD, "run", "r2r-captions-policies", "--data", real_data(), "--work", work]
    command += [f"--set={assignment}" for assignment in (*SUBSETS, *sets)]
    subprocess.run(command, check=True, capture_output=True)
    yield Figure("idle_run_seconds", process_cost(command, repeats=3).seconds, "< 5")
