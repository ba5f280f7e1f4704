"""What earlier releases built, trained, scored and packed opens whole."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from five_models import RECIPE, by_run, unpack_five

import wayword

pytestmark = pytest.mark.slow

FIVE = ["speaker", "transformer", "discriminative", "generative", "map"]


def unzip(name):
    """Never write these archives again."""
    with zipfile.ZipFile(Path(__file__).parents[1] / name) as archive:
        archive.extractall()


def outputs(file):
    items = json.loads(Path(file).read_text())
    return [item.get("text") or [step[0] for step in item["trajectory"]] for item in items]


def predicted(cli, run, model, *options):
    verb = "generate" if run in ("speaker", "transformer") else "navigate"
    return outputs(cli(verb, model, "--out=new.json", "--json", *options).json["predictions"])


@pytest.fixture
def scores(cli, tmp_path):
    return unpack_five(tmp_path)


@pytest.fixture
def scores_of_0_3(cli):
    """A checker, a speaker that asks it, a map, and packs of the last two."""
    unzip("release-0.3.zip")
    return by_run(Path("printed.json").read_text())


def test_running_again_trains_again_and_keeps_what_was_there(cli, scores):
    before = {file: file.read_bytes() for file in Path("work/runs").glob("*/*/best.pt")}
    again = by_run(cli("run", RECIPE, "--json").out)
    assert again.keys() == scores.keys()
    assert again["map"]["checkpoint"] != scores["map"]["checkpoint"]
    assert cli("gc", "--delete").status == 0
    assert cli("verify", "--json").json["faults"] == []
    assert before == {file: file.read_bytes() for file in before}
    assert predicted(cli, "map", scores["map"]["checkpoint"]) == outputs(
        scores["map"]["predictions"]
    )


@pytest.mark.parametrize("run", FIVE)
def test_checkpoints_and_packs_of_0_2_give_the_same_instructions_and_routes(cli, scores, run):
    unzip("packs-1.zip")
    expected = outputs(scores[run]["predictions"])
    assert predicted(cli, run, scores[run]["checkpoint"], f"--recipe={RECIPE}") == expected
    assert predicted(cli, run, f"packs/{run}") == expected


def test_a_pack_of_0_3_that_holds_berts_layers_reads_as_it_did(cli, scores_of_0_3):
    unzip("text-encoder-0.3.zip")
    assert predicted(cli, "map", "pack") == outputs("routes.json")
    text, _ = wayword.load("pack").model.begin(torch.tensor([[31, 5, 9, 4, 2, 0]]), 0)
    expected = torch.tensor(json.loads(Path("read.json").read_text()))
    torch.testing.assert_close(text.keys_values[0][0, :5], expected, atol=1e-4, rtol=1e-4)


def test_a_checkpoint_of_0_2_is_packed_once_its_sources_are_known(cli, scores):
    pack = "pack", scores["map"]["checkpoint"], "--out=packed"
    cli(*pack).refused("wayword build")
    assert cli("build", RECIPE).status == cli(*pack).status == 0
    route = wayword.open_store("work").episodes("val_seen")[0]
    one = f"--scan={route.scan}", f"--start={route.path[0]}", "--instruction", route.instructions[0]
    assert cli("navigate", "packed", "--data=data", *one).out.startswith(route.path[0])


@pytest.mark.parametrize("run", ["transformer", "map"])
def test_models_of_0_3_predict_what_they_did(cli, scores_of_0_3, run):
    expected, newest = outputs(scores_of_0_3[run]["predictions"]), f"work/runs/{run}/newest.pt"
    assert predicted(cli, run, f"packs/{run}") == expected
    chosen = ["--recipe=data/three.toml", "--checker=work/runs/checker/newest.pt"]
    assert predicted(cli, run, newest, *(chosen if run == "transformer" else ())) == expected
    assert cli("pack", newest, "--out=again").status == 0
    assert f"| {run} | " in Path("again/README.md").read_text()


def test_scores_of_0_3_open_and_its_checker_signs_as_it_did(cli, scores_of_0_3):
    rows = cli("sql", "FROM leaderboard", "--json").json
    assert {(row["run"], row["metric"]): row["value"] for row in rows} == {
        (run, metric): value
        for run, score in scores_of_0_3.items()
        for metric, value in score["metrics"].items()
    }
    old = scores_of_0_3["transformer"]
    options = "--dataset=data/Five_val_unseen.json", "--metrics=cider,faithfulness", "--verbatim"
    checker = "--checker=work/runs/checker/newest.pt"
    new = cli("score", old["predictions"], *options, checker, "--json").json
    assert new["metrics"] == pytest.approx(old["metrics"], abs=1e-4)
    assert new["signature"] == old["signature"]


def test_a_pack_that_does_not_say_its_scans_is_started_from_only_on_trust(cli, scores_of_0_3):
    run = "run", "data/three.toml", "--work=new", "--set=map.init=packs/map", "--dry-run"
    assert cli("build", *run[1:3]).status == 0
    cli(*run).refused("does not say which scans", "map.trust_init")
    assert cli(*run, "--set=map.trust_init=true").status == 0
