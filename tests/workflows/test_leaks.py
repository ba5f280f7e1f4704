"""What judges a model stays out of its training, whatever the splits are called."""

import pytest
from five_models import RECIPE, unpack_five
from hypothesis import given
from hypothesis import strategies as st
from toy import episode

from wayword import WaywordError
from wayword.features.episodes import Episode
from wayword.features.holdout import HoldoutSettings, held_out_splits, keep_aside, unseen_scans
from wayword.workflows.recipe_files import load_recipe

TRAIN = [episode(1, "AB", "Go on."), episode(2, "BCD", "Walk to the end.")]
SEEN = [episode(3, "DC", "Go back.")]
NEW = [episode(4, "AB", scan="t"), episode(5, "AB", scan="u")]
POLICY = "words.glove=glove.txt", "discriminative.augmented_iterations=1"
NO_SPEAKERS = [f"--set={name}=null" for name in ("speaker", "transformer", "augmentation")]
NO_SPEAKERS += ["--set=discriminative.augmented_iterations=0"]


@pytest.fixture
def check(cli, line):
    """Give a function that builds some splits, and makes a dry run of a speaker on them."""
    line.write_graph("u", {"A": (0, 0, 0), "B": (2, 0, 0)}, ["AB"])
    line.write_views(scans="stu")
    (line.folder / "glove.txt").write_text("go 1 2\n")

    def dry_run(*sets, **splits):
        splits = {"train": TRAIN, "val_seen": SEEN} | splits
        sets = ["speaker.preset=row2", f"evaluate.splits={list(splits)[-1]}", *sets]
        for split, episodes in splits.items():
            sets.append(f"episodes.{split}={line.write_split(*episodes, split=split).name}")
        assert cli(*line.command("build", *sets)).status == 0
        return cli(*line.command("run", *sets), "--dry-run")

    return dry_run


@pytest.mark.parametrize("name", ["val", "new_houses", "val_unseen"])
def test_a_split_of_new_houses_is_held_out_under_any_name(check, name):
    assert check(**{name: NEW}).status == 0
    stray = episode(9, "CD", scan="t")
    check(train=[*TRAIN, stray], **{name: NEW}).refused(f"leak {name}", "paths 9", "scans t")
    check(f"speaker.train_split={name}", **{name: NEW}).refused(f"leak {name}")


def test_one_that_is_not_scored_is_held_out_too(check):
    leaky = [*TRAIN, episode(9, "CD", scan="t")]
    check("evaluate.splits=val_seen", train=leaky, later=NEW).refused("leak later")


def test_a_recipe_declares_what_the_houses_cannot_show(check):
    assert check(unseen_words=SEEN).status == 0
    check("holdout.splits=mine", mine=SEEN).refused("leak mine")
    leaky = [*TRAIN, episode(9, "CD", scan="t")]
    assert check("holdout.seen=mixed", train=leaky, mixed=NEW).status == 0
    with pytest.raises(WaywordError, match=r"holdout\.splits names val_useen"):
        load_recipe("r2r", ["holdout.splits=val_useen"])


def test_new_houses_choose_a_checkpoint_only_if_others_judge_it(check):
    choose = "speaker.select_split=dev"
    check(choose, dev=NEW).refused("must not be held out", "t, u")
    check(choose, dev=[episode(6, "BC", scan="t")], final=NEW).refused("on dev would leak final")
    assert check(choose, "evaluate.splits=dev,final", dev=NEW[:1], final=NEW[1:]).status == 0
    with pytest.raises(WaywordError, match="must not be held out"):
        load_recipe("r2r", ["speaker.select_split=val_unseen"])


def test_a_scored_path_is_never_trained_on_whatever_its_id_and_words(check):
    twin = episode(77, "DC", "Other words.", heading=1.0)
    check(train=[*TRAIN, twin]).refused("leak val_seen", "1 of its 1 paths", "namely 3")
    assert check("holdout.trained=again", again=TRAIN[:1]).status == 0
    assert check("evaluate.splits=train").status == 0


def test_extra_routes_are_checked_too(check):
    sets = *POLICY, "discriminative.augmented=extra"
    scored = *sets, "evaluate.splits=val_seen"
    assert check(*scored, extra=[episode(8, "DC", "A speaker's words.")]).status == 0
    check(*scored, extra=[episode(8, "DC", "go back. ")]).refused("extra would leak val_seen")
    check(*sets, extra=NEW[:1], val=NEW).refused("extra would leak val,")
    labelled = *POLICY, "augmentation.routes=val_seen"
    check(*labelled).refused("val_seen would leak val_seen")


def test_every_weighted_split_and_every_validation_split_is_checked(check):
    weighted = "words.glove=glove.txt", "discriminative.splits={train=1, extra=2}"
    weighted += ("evaluate.splits=val_seen",)
    assert check(*weighted, extra=[episode(8, "CB")]).status == 0
    check(*weighted, extra=NEW[:1], val=NEW).refused("extra would leak val,")
    with pytest.raises(WaywordError, match="splits names extra"):
        load_recipe("r2r-quick", ["map.splits={train=1, extra=2}"])
    with pytest.raises(WaywordError, match="must not be held out"):
        load_recipe("r2r-quick", ["map.select_also=val_unseen"])
    chosen = "words.glove=glove.txt", "discriminative.select_also=val", "evaluate.splits=val"
    check(*chosen, val=NEW).refused("must not be held out")


def test_val_seen_stays_seen_when_training_loses_one_of_its_houses(check):
    seen = [*SEEN, episode(6, "AB", scan="t")]
    assert check(val_seen=seen).status == 0
    check(val_seen=[*seen, episode(7, "AB", scan="u")]).refused("leak val_seen")


def test_a_model_does_not_start_from_one_that_saw_the_houses_kept_aside(cli, tmp_path):
    start = unpack_five(tmp_path)["map"]["checkpoint"]
    sets = "--set=holdout.aside=1", "--set=evaluate.splits=aside", f"--set=map.init={start}"
    cli("run", RECIPE, "--set=subinstructions=null", *NO_SPEAKERS, *sets).refused(
        "Starting from", "leak aside"
    )


def test_the_fields_unseen_houses_are_known_without_a_name(check, line):
    house = min(unseen_scans())
    line.write_graph(house, {"A": (0, 0, 0), "B": (2, 0, 0)}, ["AB"])
    line.write_views(scans=["s", "t", "u", house])
    there, back = episode(7, "AB", scan=house), episode(8, "BA", scan=house)
    check(train=[*TRAIN, back], val=[there]).refused("leak val,")
    check(val_seen=[there]).refused("select_split must not be held out", house)


@given(st.integers(1, 7), st.integers(0, 99), st.randoms())
def test_houses_kept_aside_leave_every_split_in_any_order_of_the_file(count, seed, random):
    train = [Episode(str(n), f"house{n % 8}", ("A", "B"), 0, ()) for n in range(24)]
    settings = HoldoutSettings(aside=count, seed=seed)
    splits = keep_aside({"train": train, "val_seen": train[:8]}, settings)
    houses = {split: {e.scan for e in found} for split, found in splits.items()}
    assert len(houses["aside"]) == count and held_out_splits(houses, settings) == {"aside"}
    assert houses["val_seen"] == houses["train"] and not houses["train"] & houses["aside"]
    assert {*splits["train"], *splits["aside"]} == set(train)
    random.shuffle(train)
    assert set(keep_aside({"train": train}, settings)["aside"]) == set(splits["aside"])
