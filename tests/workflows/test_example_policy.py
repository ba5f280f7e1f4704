from pathlib import Path

import pytest
from toy import POLICY_SETS


@pytest.mark.slow
def test_the_example_policy_learns(cli, policy_build, demo_work, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2] / "examples")
    sets = *POLICY_SETS, "speaker=null", "models.attentive.class=attention_policy:AttentionPolicy"
    where = "--work", demo_work, "--data", policy_build[1], "--json"
    scores = cli("run", "demo", *where, *(f"--set={s}" for s in sets)).json["scores"]
    # A random walk ends in the right room about one time in ten.
    assert len(scores) == 2 and min(score["metrics"]["sr"] for score in scores) > 0.5, scores
    query = "SELECT AttentionPolicy AS own FROM action_precision WHERE step = 0"
    rows = cli("sql", query, "--scores", demo_work / "scores", "--json").json
    assert len(rows) == 4 and min(row["own"] for row in rows) > 0.5
