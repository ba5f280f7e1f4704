"""What the last release built, trained and scored keeps its worth."""

import json
import zipfile
from pathlib import Path

import pytest
from five_models import RECIPE, unpack_five

pytestmark = pytest.mark.slow


def read(file):
    return json.loads(Path(file).read_text())


@pytest.fixture
def scores(cli, tmp_path):
    return unpack_five(tmp_path)


def test_nothing_is_done_again(cli, scores):
    printed = cli("run", RECIPE, "--json").json
    assert [step for step in printed["steps"] if step["built"] or not step["reused"]] == []
    for key in ("checkpoint", "predictions", "metrics"):
        now = {score["run"]: score[key] for score in printed["scores"]}
        assert now == {run: score[key] for run, score in scores.items()}
    assert cli("verify", "--json").json["faults"] == []
    assert cli("gc", "--json").json["garbage"] == []


def test_checkpoints_give_the_same_instructions_and_routes(cli, scores):
    before = {run: read(score["predictions"]) for run, score in scores.items()}
    for score in scores.values():
        Path(score["predictions"]).unlink()
    next(Path("work/runs/combined").glob("*/beta.json")).unlink()
    printed = cli("run", RECIPE, "--json").json
    assert not any(step["built"] for step in printed["steps"] if step["stage"] == "fit")
    assert [score["run"] for score in printed["scores"]] == list(before)
    for score in printed["scores"]:
        for new, old in zip(read(score["predictions"]), before[score["run"]], strict=True):
            walked = [pytest.approx(step, abs=1e-5) for step in old.pop("trajectory", [])]
            assert new.get("trajectory", []) == walked, score["run"]
            assert new.items() >= old.items(), score["run"]


@pytest.mark.parametrize("run", ["speaker", "transformer", "discriminative", "generative", "map"])
def test_packs_of_format_1_give_their_checkpoints_results(cli, scores, run):
    """Version 0.3 packed these from the five models. Never write the archive again."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "packs-1.zip") as archive:
        archive.extractall()
    speaks = run in ("speaker", "transformer")
    done = cli("generate" if speaks else "navigate", f"packs/{run}", "--out", "new.json")
    assert done.status == 0, done.err

    def outputs(file):
        items = read(file)
        return [i["text"] if speaks else [step[0] for step in i["trajectory"]] for i in items]

    assert outputs("new.json") == outputs(scores[run]["predictions"])


@pytest.mark.parametrize("model", ["speaker", "transformer", "map"])
def test_a_half_trained_run_resumes(cli, scores, model):
    sets = f"--set={model}.seed=1", "--set=transformer.reward=null"
    done = cli("fit", RECIPE, model, *sets, "--json")
    assert "Resuming from iteration 20" in done.err
    curves = Path(done.json["checkpoint"]).with_name("metrics.jsonl").read_text().splitlines()
    losses = {str(p["iteration"]): p["loss"] for p in map(json.loads, curves) if "loss" in p}
    # The map samples its own walks, so its losses move with the last digits of its arithmetic.
    assert losses == pytest.approx(read("resumed.json")[model], rel=0.2 if model == "map" else 0.03)
