"""An agent as a section of a recipe: what it is asked, what that would cost, and its sweeps."""

import shutil
import sys
from pathlib import Path

import pytest
from five_models import unpack_five

from wayword import WaywordError
from wayword.workflows.recipe_files import load_recipe

RECIPE = """
extends = "r2r-agent"
episodes = { train = "Five_train.json", val_unseen = "Five_val_unseen.json" }
agent = { function = "stopper:reply", concurrency = 1 }
"""
STOPPER = "ASKED = []\ndef reply(messages):\n    ASKED.append(messages)\n    return 'Action: 0'"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    unpack_five(tmp_path)
    shutil.rmtree("work")
    Path("agent.toml").write_text(RECIPE)
    Path("stopper.py").write_text(STOPPER)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda command, *options: cli(command, "agent.toml", "--json", *options)
    sys.modules.pop("stopper", None)


@pytest.mark.slow
def test_an_agent_is_asked_only_about_the_items_that_are_scored(run):
    Path("data/ids.txt").write_text("33_1 35_0")
    subset = "--set=evaluate.subset=ids.txt"
    (estimate,) = run("run", subset, "--dry-run").json["estimates"]
    asked = sys.modules["stopper"].ASKED
    assert estimate["requests"] >= 2 and not asked and not Path("work").exists()
    (score,) = run("run", subset).json["scores"]
    assert (score["items"], score["metrics"]["pl"], len(asked)) == (2, 0, 2)
    assert run("run", subset, "--dry-run").json["estimates"] == []
    (score,) = run("run", "--set=evaluate.sample=2").json["scores"]
    assert score["items"] == 6

    swept = run("sweep", subset, "--over=agent.max_steps=3,4", "--seeds=0,1").json
    groups = {(group["group"], group["seeds"]) for group in swept["groups"]}
    assert groups == {("agent-max_steps=3", 2), ("agent-max_steps=4", 2)}


def test_the_packaged_recipe_names_no_server_and_takes_one():
    assert load_recipe("r2r-agent").agent.base_url is None
    address = "http://127.0.0.1:8000/v1"
    assert load_recipe("r2r-agent", [f"agent.base_url={address}"]).agent.base_url == address


@pytest.mark.parametrize(
    ("change", "message"),
    [("captions=null", "needs .captions. or"), ("evaluate.splits=val_seen", "val_seen, which")],
)
def test_an_agent_without_its_inputs_is_refused(change, message):
    with pytest.raises(WaywordError, match=message):
        load_recipe("r2r-agent", [change])
