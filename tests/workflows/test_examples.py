import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def success(name, *arguments, path=""):
    paths = os.pathsep.join(filter(None, (path, os.environ.get("PYTHONPATH"))))
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths}
    )
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


@pytest.mark.slow
def test_agents_reach_their_goals(demo_build):
    _, data, work, _ = demo_build
    assert success("follower.py", work, data) >= 0.5
    assert success("text_agent.py", work) == 1


def test_the_simulator_loop_arrives(cli, demo_build):
    assert success("simulator_loop.py", demo_build[1], path=cli("simulator").out.strip()) == 1


@pytest.mark.slow
def test_the_speaker_learns(cli, demo_build, demo_work, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    sets = "speaker=null", "models.gru.class=gru_speaker:GruSpeaker", "evaluate.metrics=bleu_4"
    where = "--work", demo_work, "--data", demo_build[1], "--json"
    scores = cli("run", "demo", *where, *(f"--set={s}" for s in sets)).json["scores"]
    assert [score["run"] for score in scores] == ["gru", "gru"]
    assert min(score["metrics"]["bleu_4"] for score in scores) > 0.15, json.dumps(scores)
