"""Each command's whole time, on 6 scans of R2R's training split and on 60.

The figure is how many times as long the larger takes. The commands that need a trained model are
timed if ``WAYWORD_MODELS`` names a folder with a packed ``speaker``, ``follower`` and ``checker``.
An agent's dry run and ``navigate`` are also set against the last release, on the 60 scans' 14,000
instructions. So that release must be able to read the follower.
"""

import json
import os
import random
import shlex
from pathlib import Path

from measure import RELEASE, WAYWORD, Figure, checked_out, process_cost, ratio, real_data

_AGAINST_RELEASE = "agent_estimate", "navigate"
_RECIPE = """
[graphs]
folder = "{data}/connectivity"
scans = {scans}
[episodes]
train = "{folder}/R2R_part.json"
[captions]
folder = "{data}/captions"
[views]
captions = true
[agent]
[evaluate]
splits = ["train"]
"""


def _write_inputs(folder: Path, scan_count: int) -> None:
    """Write a part of the split, a recipe for it, two systems' routes, texts, and ratings."""
    draws = random.Random(0)
    items = json.loads((real_data() / "r2r/R2R_train.json").read_text())
    scans = sorted({item["scan"] for item in items})[:scan_count]
    items = [item for item in items if item["scan"] in scans]
    files = {"R2R_part": items}
    for name in ("a", "b"):
        files[name] = [
            {
                "instr_id": f"{item['path_id']}_{k}",
                "trajectory": [[step, 0, 0] for step in item["path"][: draws.randint(2, 7)]],
            }
            for item in items
            for k in range(len(item["instructions"]))
        ]
    files["texts"] = {item["path_id"]: draws.choice(items)["instructions"][0] for item in items}
    files["ratings"] = {item["path_id"]: draws.randint(1, 7) for item in items}
    folder.mkdir()
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    recipe = _RECIPE.format(data=real_data(), scans=json.dumps(scans), folder=folder)
    (folder / "part.toml").write_text(recipe)
    (folder / "item").write_text(files["a"][0]["instr_id"])


def _commands(folder: Path) -> dict[str, str]:
    graphs = f"--graphs={real_data()}/connectivity"
    sources = f"--dataset=R2R_part.json {graphs}"
    commands = {
        "build": "build part.toml",
        "build_again": "build part.toml",
        "score_routes": f"score a.json {sources}",
        "score_more_routes": f"score b.json {sources}",
        "score_texts": f"score texts.json {sources} --metrics=bleu_4,cider,rouge_l,turn_accuracy",
        "compare": "compare a b",
        "table": "table a b",
        "sql": "sql 'SELECT step, count(*) FROM steps GROUP BY ALL'",
        "correlate": "correlate texts ratings.json",
        "report": f"report {graphs}",
        "plot": f"plot a {(folder / 'item').read_text()} {graphs} --out=route.pdf",
        "export": f"export a.json {sources} --out=submission.json",
        "export_features": "export-features part.toml --out=views.hdf5",
        "status": "status",
        "verify": "verify",
        "gc": "gc",
        "agent_estimate": "run part.toml --dry-run",
    }
    if models := os.environ.get("WAYWORD_MODELS"):
        commands |= {
            "generate": f"generate {models}/speaker --split=train --out=said.json",
            "navigate": f"navigate {models}/follower --split=train --out=walked.json",
            "check": f"check R2R_part.json --checker={models}/checker",
        }
    return commands


def _seconds_of_release(scratch: Path, scan_count: int) -> dict[str, float]:
    environment = checked_out(RELEASE, scratch / "release")
    _write_inputs(folder := scratch / "of-release", scan_count)
    return {
        name: process_cost([WAYWORD, *shlex.split(command)], environment, folder=folder).seconds
        for name, command in _commands(folder).items()
        if name in ("build", *_AGAINST_RELEASE)
    }


def figures(scratch: Path):
    costs = {}
    for scan_count in (6, 60):
        _write_inputs(folder := scratch / str(scan_count), scan_count)
        for name, command in _commands(folder).items():
            cost = process_cost([WAYWORD, *shlex.split(command)], folder=folder)
            costs.setdefault(name, []).append(cost)
    for name, (small, large) in costs.items():
        detail = f"{small.seconds:.2g} s and {large.seconds:.3g} s, in {large.gigabytes:.2f} GB"
        yield Figure(f"{name}_growth", large.seconds / small.seconds, "<= 12", detail)
    for name, seconds in _seconds_of_release(scratch, 60).items():
        if name in _AGAINST_RELEASE:
            yield ratio(f"{name}_against_release", ">= 3", seconds, costs[name][-1].seconds)
