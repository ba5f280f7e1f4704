"""`score --follower`: texts are scored by the routes that a policy walks when it follows them."""

import json
from pathlib import Path

import pytest
from five_models import RECIPE
from toy import write_json

from wayword import WaywordError
from wayword.workflows.recipe_files import load_recipe


@pytest.mark.slow
def test_a_follower_takes_the_options_of_any_score(cli, five):
    [policy] = Path("work").glob("runs/generative/*/best.pt")
    dataset = Path("data", load_recipe(RECIPE).episodes["val_seen"])
    first = json.loads(dataset.read_text())[0]
    text = first["instructions"][0]
    said = write_json(
        Path("said.json"), [{"n": first["path_id"], "a": f"<s>{text}</s>", "b": text}]
    )
    command = "score", said, "--dataset", dataset, "--follower", policy, "--id-column=n", "--json"
    cli(*command).refused("--graphs")
    stored = *command, "--graphs", Path("data/connectivity")
    cli(*stored).refused("--field")
    cli(*stored, "--field=a").refused("--partial")
    partial = cli(*stored, "--field=a", "--partial").json
    assert (partial["partial"], partial["cleaned"], partial["fields"]["prediction"]) == (
        True,
        1,
        "a",
    )
    subset = write_json(Path("subset.json"), [first["path_id"]])
    alone = cli(*command, "--field=b", "--subset", subset, "--data", Path("data")).json
    assert alone["metrics"] == partial["metrics"] and "subset:" in alone["signature"]
    cli(*stored, "--protocol=coco").refused("--protocol has no effect")


@pytest.mark.parametrize("option", ["--data=data", "--set=map.travel_cost=1", "--device=cpu"])
def test_a_models_options_are_refused_without_one(cli, line, option):
    cli("score", line.dataset, "--dataset", line.dataset, option).refused("--checker or --follower")


def test_a_recipes_follower_is_not_scored_on_a_systems_texts():
    load_recipe("r2r-captions-best", ["texts.train.field=generated_instr"])
    with pytest.raises(WaywordError, match="score --follower"):
        load_recipe("r2r-captions-best", ["texts.val_unseen.field=generated_instr"])
