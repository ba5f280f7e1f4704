"""The two transformers through the command line, on the demo's houses."""

import json
import shutil
from pathlib import Path

import pytest
from toy import POLICY_SETS

from wayword.features.support.weights import encoder_files, hub_model
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps
from wayword.workflows.run.models import run_models

pytestmark = pytest.mark.slow

LOOP = "hidden_size=32 batch_size=24 optimizer=muon learning_rate=1e-2 schedule=cosine dropout=0"
# With so few routes the policy would learn the views by heart, and the turns alone give the route.
MAP = (
    f"{LOOP} layers=2 learned_words=all embedding_size=16 feature_scale=0 mirror=true max_visits=8"
)
SETS = [
    *POLICY_SETS,
    *(f"transformer.{key}" for key in f"{LOOP} iterations=250 alignment_start=100".split()),
    *(f"map.{key}" for key in f"{MAP} iterations=300 augmented_iterations=20".split()),
    *("discriminative.iterations=1", "discriminative.hidden_size=8", "combined.betas=1"),
    *("augmentation.count=100", "augmentation.min_steps=3", "augmentation.max_steps=4"),
    *("decoding.beams=2", "decoding.references=4", "decoding.follow=0.1", "decoding.follower=map"),
    *("speaker=null", "evaluate.metrics=bleu_4", "evaluate.splits=val_unseen"),
]


def options(work, data, *changes):
    return "--work", work, "--data", data, *(f"--set={change}" for change in (*SETS, *changes))


@pytest.fixture(scope="module")
def trained(policy_build, tmp_path_factory):
    work = Path(shutil.copytree(policy_build[2], tmp_path_factory.mktemp("best") / "work"))
    recipe = load_recipe("demo", SETS)
    scored = run_models(recipe, steps.built_snapshot(recipe, work), policy_build[1], work)
    return work, {s.run: s for s in scored}


@pytest.fixture
def work(trained, tmp_path):
    return Path(shutil.copytree(trained[0], tmp_path / "work"))


def test_both_learn_and_a_second_run_does_nothing(cli, trained, policy_build, work):
    metrics = {run: scored.result.metrics for run, scored in trained[1].items()}
    # A random walk ends in the right room about one time in ten.
    assert metrics["map"]["sr"] > 0.45 and metrics["transformer"]["bleu_4"] > 0.2, metrics
    assert metrics["combined"] == metrics["map"] != metrics["discriminative"]
    again = cli("run", "demo", *options(work, policy_build[1]))
    assert (again.status, again.err) == (0, "")


def test_every_step_of_the_map_is_traced(cli, trained, work):
    query = "FROM decisions WHERE run = 'map' AND followed = 'own' ORDER BY item, step"
    stood = {}
    for row in cli("sql", query, "--json").json:
        stood.setdefault(row["item"], []).append(row["viewpoint"])
    walked = json.loads(trained[1]["map"].predictions.read_text())
    assert stood == {item["instr_id"]: [s[0] for s in item["trajectory"]] for item in walked}


def test_the_map_follows_a_speakers_instructions(cli, trained, policy_build):
    runs, data = trained[1], policy_build[1]
    against = "--dataset", data / "Demo_val_unseen.json", "--graphs", data / "connectivity"
    followed = cli(
        "score", runs["transformer"].predictions, "--follower", runs["map"].checkpoint, *against
    )
    assert followed.status == 0 and "sr" in followed.out


def test_the_report_and_an_ablation(cli, policy_build, work):
    gaps = cli("report", "--work", work, "--json").json["gaps"]
    # The run has no SPICE or turns. All else is shown.
    lacking = {gap["part"] for gap in gaps if gap["run"] in ("transformer", "map")}
    assert lacking == {"tuples", "turns"}
    cli("run", "demo", *options(work, policy_build[1], "ablation.seeds=0")).refused("has none")


def test_the_map_trains_on_r4r(cli, policy_build, work, tmp_path):
    data = policy_build[1]
    joined = tmp_path / "R4R_train.json"
    cli("r4r", data / "Demo_train.json", "--graphs", data / "connectivity", "--out", joined)
    paths = [item["path"] for item in json.loads(joined.read_text())]
    assert any(len(set(path)) < len(path) for path in paths)
    changes = f"episodes.joined={joined}", "words.splits=train,joined", "map.train_split=joined"
    changes += "map.iterations=60", "map.log_every=20", "map.augmented_iterations=0"
    assert cli("build", "demo", *options(work, data, *changes)).status == 0
    best = Path(cli("fit", "demo", "map", *options(work, data, *changes)).out.strip())
    lines = map(json.loads, best.with_name("metrics.jsonl").read_text().splitlines())
    losses = [line["cross_entropy"] for line in lines if "cross_entropy" in line]
    assert losses[-1] < losses[0]


def test_a_text_encoder_counts_by_its_content_and_stays_out_of_the_checkpoint(
    cli, policy_build, work, tmp_path
):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    copy = Path(shutil.copytree(hub_model(name, True, encoder_files), tmp_path / "encoder"))

    def fit(model):
        changes = f"map.text_encoder.model={model}", "map.text_encoder.layers=1", "map.iterations=2"
        return Path(
            cli("fit", "demo", "map", *options(work, policy_build[1], *changes)).out.strip()
        )

    best = fit(copy)
    assert fit(name) == best
    (copy / "config.json").write_text((copy / "config.json").read_text() + "\n")
    assert fit(copy) != best
    assert best.stat().st_size < 2 << 20
    assert cli("navigate", best, "--split=val_unseen").status == 0
