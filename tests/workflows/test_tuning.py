"""From exported chats to a score, by both examples on TRL and with a real language model."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
# One process runs all the programs, since importing TRL takes longer than their steps do.
PROGRAMS = """
import gc, json, runpy, sys
for sys.argv in json.loads(sys.argv[1]):
    runpy.run_path(sys.argv[0], run_name="__main__")
    gc.collect()
"""


def log_of(checkpoint):
    return json.loads(Path(checkpoint, "trainer_state.json").read_text())["log_history"]


@pytest.mark.slow
def test_a_language_model_is_tuned_rewarded_and_scored(cli, demo_build):
    _, data, work, _ = demo_build
    export = "export-chats", "demo", "--work", work, "--set=agent.template=short"
    assert cli(*export, "--astray=1", "--out=chats.jsonl").status == 0
    lines = Path("chats.jsonl").read_text().splitlines()
    Path("chats.jsonl").write_text("\n".join(lines[:2]))
    assert "weight" not in lines[0] and "weight" in lines[1]

    quick = ["--logging_steps=1", "--per_device_train_batch_size=2", "--save_only_model"]
    tune = ["--chats=chats.jsonl", "--output_dir=tuned", "--frozen_layers=24", "--max_steps=3"]
    tune += "--gradient_accumulation_steps=1", "--warmup_steps=0"
    reward = ["--model=tuned", f"--work={work}", "--recipe=demo", "--output_dir=rewarded"]
    reward += "--num_generations=2", "--max_steps=2", "--optim=sgd"
    programs = [
        [str(EXAMPLES / "tune_agent.py"), *tune, *quick],
        [str(EXAMPLES / "reward_agent.py"), *reward, *quick],
    ]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAMS, json.dumps(programs)],
        capture_output=True,
        text=True,
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
    )
    assert done.returncode == 0, done.stderr
    losses = [row["loss"] for row in log_of("tuned/checkpoint-3")]
    assert losses[-1] < 0.8 * losses[0]
    for row in log_of("rewarded/checkpoint-2"):
        assert 0 < row["rewards/fidelity/mean"] <= 1 and math.isfinite(row["grad_norm"])
        # Only the replies count as the model's own, and they are a few tokens each.
        assert row["completions/max_length"] <= 15 * 6

    on = "--data", data, "--on", data / "Demo_val_unseen.json", "--sample=1", "--json"
    (score,) = cli("evaluate", "rewarded", *on, "--set=agent.max_steps=3").json
    assert (score["run"], score["items"]) == ("rewarded", 3) and "sr" in score["metrics"]
    rows = cli("sql", "SELECT prompt, readable FROM transcripts", "--json").json
    assert all(row["readable"] and "Step " in row["prompt"] for row in rows) and len(rows) >= 3

    held_out = "--data", data, "--on", data / "Demo_val_unseen.json", "--sample=2"
    record = json.loads((file := Path("rewarded/wayword_agent.json")).read_text())
    file.write_text(json.dumps(record | {"scans": ["house4"]}))
    cli("evaluate", "rewarded", *held_out).refused("tuned in its scans house4")
    file.unlink()
    cli("evaluate", "rewarded", *held_out).refused("agent.template")
