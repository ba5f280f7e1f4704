"""Which runs `table` and `compare` take as the seeds of one system."""

from dataclasses import replace

import pytest
from toy import episode, write_json

from wayword.scoring import Scorer, publish
from wayword.scoring.storage.cache_entries import CacheEntry
from wayword.scoring.storage.names import matches
from wayword.scoring.storage.tables import list_scorings

WORDS = [f"w{number}" for number in range(10)]


@pytest.fixture
def said(tmp_path):
    """Score a speaker that gets so many words right."""
    paths = [episode(number, "AB", " ".join(WORDS)) for number in range(3)]
    scorer = Scorer(write_json(tmp_path / "Toy_val_seen.json", paths), metrics="rouge_l")
    return lambda count: scorer(dict.fromkeys(range(3), " ".join(WORDS[:count])))


def origin(name, seed, steps=80, data="d", old=False):
    """Return what `wayword run` records, or with ``old`` what version 0.2 did."""
    speaker = {"name": name, "seed": seed, "iterations": steps, "device": f"cuda:{seed}"}
    made = {"folder": f"{name}/{steps}{data}{seed}", "settings": {"speaker": speaker}}
    return made if old else made | {"snapshot": data, "system": f"{steps}{data}"}


@pytest.fixture
def run(cli, said):
    def record(name, seed, words, **how):
        publish(said(words), name, "work/scores", origin(name, seed, **how))

    return record


def seeds(cli, *names):
    rows = cli("table", *names, "--format=json").json[0]
    return {row["system"]: row["val_seen seeds"] for row in rows}


@pytest.mark.parametrize("old", [False, True])
def test_a_model_of_other_settings_is_no_seed(cli, run, old):
    for seed in range(3):
        run(f"speaker-seed{seed}", seed, 1 + seed, steps=2, old=old)
    for seed in range(2):
        run(f"speaker-seed{seed}", seed, 7 + seed, old=old)
    assert seeds(cli) == seeds(cli, "speaker") == {"speaker": 2, "speaker-seed2": 1}
    table = cli("table")
    assert "differ in speaker.iterations" in table.err and "speaker-seed0@" in table.out
    (found,) = cli("compare", "speaker-seed2", "speaker", "--json").json
    assert (found["runs_a"], found["runs_b"]) == (1, 2)
    cli("compare", "speaker-seed*", "speaker-seed0").refused("differ in speaker.iterations")
    cli("table", "speaker-seed0,speaker-seed2").refused("not one system's seeds")


@pytest.mark.parametrize("old", [False, True])
def test_a_run_under_two_names_counts_once(cli, run, old):
    run("speaker", 0, 1, old=old)
    for seed in range(3):
        run(f"speaker-seed{seed}", seed, 1 + seed)
    assert seeds(cli) == seeds(cli, "speaker-seed*") == {"speaker": 3}
    assert seeds(cli, "speaker,speaker-seed0") == {"speaker,speaker-seed0": 1}
    assert cli("compare", "speaker*", "speaker-seed1", "--json").json[0]["runs_a"] == 3


def test_records_and_not_names_make_seeds(cli, run):
    run("monday", 0, 1)
    run("tuesday", 1, 2)
    run("x-seed0", 0, 3, data="before")
    run("x-seed1", 1, 4, data="after")
    assert seeds(cli) == {"monday,tuesday": 2, "x": 1, "x-seed0": 1}
    cli("compare", "x-*", "monday").refused("differ in their code or data")


def test_one_name_with_another_model_on_each_split_is_two_rows(cli, run, said):
    run("speaker", 0, 1, steps=2)
    publish(replace(said(5), split="val_unseen"), "speaker", "work/scores", origin("speaker", 0))
    new, old = cli("table", "--format=json").json[0]
    assert (new["system"], new["val_seen rouge_l"]) == ("speaker", None)
    assert old["system"].startswith("speaker@") and old["val_unseen rouge_l"] is None


def test_runs_from_outside_go_by_name(cli, said):
    for number, name in enumerate(["a", "a-seed0", "a-seed1", "b-seed0-greedy", "b-seed1-greedy"]):
        publish(said(1 + number), name, "work/scores")
    assert seeds(cli) == {"a": 1, "a-seed*": 2, "b-greedy": 2}
    assert seeds(cli, "a,a-seed0") == {"a,a-seed0": 2}


def test_the_data_of_old_scores_is_read_from_their_receipts(cli, said, tmp_path):
    for seed, data in enumerate(["before", "after", "after"]):
        name = f"speaker-seed{seed}"
        made = origin(name, seed, data=data, old=True)
        publish(result := said(1 + seed), name, "work/scores", made)
        cached = {"predictions": result.predictions, "snapshot": data}
        write_json(tmp_path / f"work/runs/{made['folder']}/predictions/0/val_seen.scored", cached)
    assert seeds(cli) == {"speaker": 2, "speaker-seed0": 1}


def test_a_cache_entry_records_the_model_that_was_last_asked_for(said, tmp_path):
    first, second = (
        CacheEntry(tmp_path / f"{n}.json", "k", tmp_path / "s", "a", "val_seen", origin("a", 0, n))
        for n in (2, 3)
    )
    assert (first.look_up(), first.why_stale) == (None, "not scored yet")
    for cached in (first, second):
        cached.publish(said(4))
    assert replace(first, key="other").look_up() is None
    for cached, files in ((second, 2), (first, 3), (first, 3)):
        assert cached.look_up().metrics == said(4).metrics
        *earlier, last = list_scorings(tmp_path / "s")
        assert (len(earlier) + 1, last.origin["system"]) == (files, cached.origin["system"])


@pytest.mark.parametrize(
    ("name", "pattern", "fits"),
    [
        ("ours [v2] b", "ours [v2]*", True),
        ("ours v", "ours [v2]*", False),
        ("why?", "why?", True),
        ("whys", "why?", False),
        ("a[!b]", "*[!b]", True),
    ],
)
def test_only_a_star_is_special_in_a_name(name, pattern, fits):
    assert matches(name, pattern) is fits
