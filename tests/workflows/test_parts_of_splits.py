"""Recipes that are scored on a sample, a subset, or houses kept aside."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from five_models import RECIPE, by_run
from hypothesis import given
from hypothesis import strategies as st

from wayword.features.episodes import Episode
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run.parts import check_subset, sample_paths


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 60), st.randoms())
def test_a_sample_is_spread_over_the_houses_and_holds_the_smaller_ones(sizes, count, random):
    episodes = [
        Episode(f"{house}-{n}", str(house), ("A",), 0, ())
        for house, size in enumerate(sizes)
        for n in range(size)
    ]
    drawn = sample_paths(episodes, count, seed=0)
    assert len(set(drawn)) == min(count, len(episodes))
    shares = Counter(int(path.split("-")[0]) for path in drawn)
    for house, size in enumerate(sizes):
        assert shares[house] >= min(size, max(shares.values()) - 1)
    random.shuffle(episodes)
    assert sample_paths(episodes, count + 1, seed=0)[:count] == drawn


@pytest.fixture
def run(cli, five):
    return lambda *sets: cli("run", RECIPE, "--json", *(f"--set={change}" for change in sets))


def mean(cli, metric, run, where):
    query = f"SELECT avg(value) AS mean FROM scores WHERE metric = '{metric}' AND run = '{run}'"
    return cli("sql", f"{query} AND {where}", "--json").json[0]["mean"]


@pytest.mark.slow
def test_whole_runs_are_scored_on_a_sample_and_keep_their_whole_scores(cli, run):
    whole = by_run(run().out)
    done = run("evaluate.sample=2")
    assert {step["stage"] for step in done.json["steps"] if step["built"]} == {"score"}
    (listed,) = Path("work/references").glob("*/val_unseen-sample.json")
    paths, sampled = json.loads(listed.read_text()), by_run(done.out)
    assert (sampled["map"]["items"], sampled["transformer"]["items"]) == (6, 2)
    chosen = f"split_part(item, '_', 1) IN {tuple(paths)}"
    assert sampled["map"]["metrics"]["ndtw"] == pytest.approx(mean(cli, "ndtw", "map", chosen))
    assert mean(cli, "ndtw", "map", "true") == pytest.approx(whole["map"]["metrics"]["ndtw"])
    assert not any(step["built"] for step in run("evaluate.sample=2").json["steps"])
    assert by_run(run("evaluate.sample=2", "evaluate.seed=2").out)["map"] != sampled["map"]

    Path("data/ids.txt").write_text(f"{paths[0]}_1\n{paths[1]}_0\n")
    assert by_run(run("evaluate.subset=ids.txt").out)["map"]["items"] == 2
    Path("data/ids.txt").write_text(f"{paths[0]}_1\n")
    assert by_run(run("evaluate.subset=ids.txt").out)["map"]["items"] == 1


@pytest.mark.slow
def test_a_subset_with_items_of_no_evaluated_split_is_refused_before_the_build(run):
    shutil.rmtree("work")
    seen, unseen = (
        json.loads(next(Path("data").rglob(f"*_val_{part}.json")).read_text())
        for part in ("seen", "unseen")
    )
    Path("data/both.json").write_text(json.dumps([seen[0], unseen[0]]))
    way_on = "--set episodes.subset=both.json --set evaluate.splits=subset"
    run("evaluate.subset=both.json", "evaluate.splits=val_unseen").refused("3 of the 6", way_on)
    assert not Path("work/store").exists()
    sets = ["evaluate.subset=both.json", "evaluate.splits=val_seen,val_unseen"]
    check_subset(load_recipe(RECIPE, sets), Path("data"))


@pytest.mark.slow
def test_houses_kept_aside_are_scored_and_not_trained_on(cli, run):
    others = "speaker transformer subinstructions discriminative generative combined augmentation"
    sets = [f"{section}=null" for section in others.split()]
    sets += ["holdout.aside=1", "evaluate.splits=aside,val_seen", "map.iterations=2"]
    done = run(*sets)
    assert "on 42 instructions" in done.err
    assert [(s["split"], s["items"]) for s in done.json["scores"]] == [
        ("aside", 42),
        ("val_seen", 6),
    ]
    query = "SELECT DISTINCT split, scan FROM scores WHERE split != 'val_unseen'"
    aside, seen = (row["scan"] for row in cli("sql", query, "--json").json)
    assert {aside, seen} == {"house0", "house1"}
    Path("data/ids.txt").write_text("0 1")
    run(*sets, "evaluate.subset=ids.txt", "map.seed=3").refused("leaves out of aside")
