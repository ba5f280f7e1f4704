"""Floors and greatest falls, and the newest model of each name."""

import re
from pathlib import Path

import pytest
from five_models import RECIPE, by_run

WORSE = "transformer.iterations=1", "transformer.reward=null"


@pytest.fixture
def run(cli, five):
    return lambda *sets: cli("run", RECIPE, "--json", *(f"--set={change}" for change in sets))


def scores(outcome):
    return by_run(outcome.out)


def test_a_floor_holds_on_the_side_that_is_better(run):
    metrics = scores(run())["generative"]["metrics"]
    only = "guard.models=generative"
    assert run(only, *(f"guard.floor.{m}={metrics[m]}" for m in ("ndtw", "ne"))).status == 0
    for metric, beyond in (("ndtw", 0.01), ("ne", -0.01)):
        broken = run(only, f"guard.floor.{metric}={metrics[metric] + beyond}")
        assert broken.refused(f"generative on val_unseen: {metric} is").status == 6
        assert [name for name, score in scores(broken).items() if score["breaches"]] == [
            "generative"
        ]
    run("guard.floor.bleu_1=0").refused("speaker on val_unseen: there is no bleu_1")


@pytest.mark.slow
def test_a_fall_fails_until_it_is_accepted_and_the_last_good_model_stays_newest(cli, run):
    newest, guard = Path("work/runs/transformer/newest.pt"), "guard.fall.bleu_4=0.1"
    good = Path(scores(run(guard))["transformer"]["checkpoint"]).read_bytes()
    for _ in range(2):
        fallen = run(guard, *WORSE).refused("bleu_4 went from")
        assert fallen.status == 6 and newest.read_bytes() == good
    labels = ",".join(re.findall(r"add (\S+) to guard", fallen.err))
    accepted = run(guard, *WORSE, f"guard.accept={labels}")
    worse = Path(scores(accepted)["transformer"]["checkpoint"]).read_bytes()
    assert accepted.status == 0 and newest.read_bytes() == worse != good
    assert run(guard).status == 0 and newest.read_bytes() == good
    assert cli("generate", newest, "--split=val_seen", "--out=said.json").status == 0


@pytest.mark.slow
def test_a_rejected_result_is_no_baseline_and_never_becomes_the_newest(run):
    newest, guard = Path("work/runs/transformer/newest.pt"), "guard.fall.bleu_4=0.1"
    good = newest.read_bytes()
    for seed in (0, 1):
        assert run(guard, *WORSE, f"transformer.seed={seed}").status == 6
    for _ in range(2):
        sampled = run(guard, *WORSE, "evaluate.sample=3")
        assert sampled.status == 0 and "newest.pt stays" in sampled.err
    assert run(guard, *WORSE, "evaluate.splits=val_seen").status == 0
    assert newest.read_bytes() == good
    # The model that passed needs no acceptance to be scored in another way.
    assert "stays" not in run(guard, "evaluate.sample=3").err


def test_fit_gives_a_new_name_its_newest(cli, run):
    best = Path(cli("fit", RECIPE, "speaker", "--set=speaker.name=mine").out.strip())
    assert Path("work/runs/mine/newest.pt").read_bytes() == best.read_bytes()


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["guard.floor.slp=1"], "slp is none of the metrics"),
        (["guard.fall.ndtw=2"], "between 0 and 1"),
        (["guard.floor.cider=50"], "between 0 and 10"),
        (["guard.models=speaker"], "give a floor or a fall"),
        (["guard.floor.sr=1", "guard.models=speaker"], "none of its runs can have"),
        (["guard.floor.sr=1", "guard.models=mpa"], "guard.models names mpa"),
        (["guard.floor.sr=1", "guard.splits=train"], "evaluate.splits lacks"),
    ],
)
def test_a_guard_that_could_never_hold_anything_is_refused(run, sets, message):
    assert run(*sets).refused(message).status == 1
