"""What a policy's training takes from its data, and following one instruction with the result."""

import json
import shutil
from pathlib import Path

import pytest
from toy import episode, write_json, write_lines

import wayword
from wayword import WaywordError

RECIPE = """
episodes = {train = "Toy_train.json", val_seen = "Toy_val_seen.json"}
views.file = "views.tsv"
words.glove = "glove.txt"
evaluate.splits = ["val_seen"]
discriminative = {iterations = 1, hidden_size = 8, batch_size = 2, min_count = 1}
map = {iterations = 1, hidden_size = 8, batch_size = 2, min_count = 1}
"""
JOINED = {"first_path_id": 1, "second_path_id": 2}


@pytest.fixture
def fit(cli, line):
    line.recipe.write_text(RECIPE)
    line.write_split(episode(2, "ABC", "walk on", "turn"), episode(3, "DC"), split="val_seen")
    write_lines(line.folder / "glove.txt", ["walk 1 2", "sofa 3 4"])

    def fit(model, *sets, build=True):
        if build:
            assert cli(*line.command("build", *sets)).status == 0
        return cli("fit", line.recipe, model, "--work", line.work, *(f"--set={s}" for s in sets))

    return fit


def recorded(outcome):
    assert outcome.status == 0, outcome.err
    return json.loads(Path(outcome.out.strip()).with_name("settings.json").read_text())


def validated(outcome):
    assert outcome.status == 0, outcome.err
    lines = Path(outcome.out.strip()).with_name("metrics.jsonl").read_text().splitlines()
    return lines[-1]


def test_defaults_that_fit_name_the_run_that_stating_them_does(fit):
    stated = "max_steps=20", "max_length=100", "select_metric=sr"
    assert (
        fit("discriminative").out
        == fit("discriminative", *(f"discriminative.{s}" for s in stated)).out
    )


def test_limits_grow_with_the_data_and_one_that_was_set_is_held_to_it(fit, line):
    line.write_split(episode(1, "ABCB" * 6, "walk " * 120, "walk"))
    outcome = fit("map")
    limits = [recorded(outcome)[key] for key in ("max_visits", "max_steps", "max_length")]
    assert limits == [36, 144, 182] and "cuts" not in outcome.err
    assert recorded(fit("discriminative"))["max_steps"] == 36
    assert "max_length = 50 cuts 1 of 2 texts (50%)" in fit("map", "map.max_length=50").err
    fit("map", "map.max_visits=12").refused("max_visits is 12", "24 viewpoints")
    fit("discriminative", "discriminative.max_steps=20").refused("max_steps is 20")


def test_any_metric_of_routes_can_choose(fit, line, cli):
    assert "ndtw" in validated(fit("map", "map.select_metric=nDTW"))
    source = (
        "from wayword.scoring import MeanMetric\n"
        "class Hops(MeanMetric):\n"
        "    kind, scores = 'hops', 'routes'\n"
        "    def compute(self, batch):\n"
        "        return {'hops': [len(route) * 1.0 for route in batch.routes]}\n"
    )
    Path("hop_count.py").write_text(source)
    outcome = fit("map", "map.select_metric=hop_count:Hops")
    assert recorded(outcome)["select_metric"] == "hops" and "hops" in validated(outcome)
    fit("map", "map.select_metric=cider", build=False).refused("cannot be cider")


def test_r4r_is_chosen_by_its_own_metric_even_where_its_files_are_not(fit, line):
    line.write_split(episode(2, "ABC") | JOINED, split="val_seen")
    first = fit("map")
    assert recorded(first)["select_metric"] == "cls"
    (line.folder / "Toy_val_seen.json").unlink()
    assert fit("map", build=False).out == first.out


def test_reverie_is_chosen_by_where_its_objects_are_seen(fit, line, cli):
    item = episode(2, "ABC") | {"id": "2_7", "objId": 7, "instructions_l": ["walk"], "ix": 0}
    line.write_split(item, split="val_seen")
    fit("map").refused("cannot be chosen", "objects")

    def seen_from(names):
        for name in "ABCD":
            objects = {"7": {"name": "sofa", "visible_pos": [0], "bbox2d": [[0, 0, 1, 1]]}}
            write_json(
                line.folder / f"BBox/s_{name}.json", {name: objects if name in names else {}}
            )
        return fit("map", "evaluate.objects=BBox", "map.select_metric=osr")

    # A walk has passed its start, whatever else it does. That is 4 m from the reference's end.
    anywhere, far = seen_from("ABCD"), seen_from("D")
    assert '"osr": 1.0' in validated(anywhere) and anywhere.out != far.out
    assert recorded(fit("map", "evaluate.objects=BBox"))["select_metric"] == "spl"
    moved = shutil.copytree(line.folder, line.folder.with_name("moved"))
    shutil.rmtree(line.folder / "BBox")
    fit("map", "evaluate.objects=BBox", build=False).refused("BBox", "--data")
    sets = "--set=evaluate.objects=BBox", "--set=map.seed=1"
    assert recorded(cli("fit", line.recipe, "map", "--work", line.work, "--data", moved, *sets))


@pytest.mark.parametrize("kind", ["discriminative", "map"])
def test_one_instruction_is_followed_as_a_split_is(fit, line, cli, kind):
    checkpoint = fit(kind, f"{kind}.precision=fp32").out.strip()
    entries = json.loads(
        Path(cli("navigate", checkpoint, "--split", "val_seen").out.strip()).read_text()
    )
    routes = [[step[0] for step in entry["trajectory"]] for entry in entries]
    follower, store = wayword.load(checkpoint), wayword.open_store(line.work)
    items = [
        (e.scan, e.path[0], e.heading, text)
        for e in store.episodes("val_seen")
        for text in e.instructions
    ]
    assert follower.follow_many(store, [("t", "B", 0, "turn"), *items])[1:] == routes
    assert [follower.follow(store, *item) for item in items] == routes
    typed = "navigate", checkpoint, "--instruction", "walk on", "--scan", "s"
    printed = cli(*typed, "--start", "A").out.splitlines()
    assert [line.partition("\t")[0] for line in printed] == routes[0]
    cli(*typed, "--start", "Q").refused("Q")
    cli(*typed).refused("--start")
    with pytest.raises(WaywordError, match="empty"):
        follower.follow(store, "s", "A", 0, " ")


def test_a_pack_follows_from_a_data_folder_and_is_never_written_into(
    fit, line, cli, monkeypatch, tmp_path
):
    checkpoint = fit("map").out.strip()
    assert cli("pack", checkpoint, "--out", "packed").status == 0
    assert (
        cli("navigate", "packed", "--split", "val_seen", "--work", line.work).out.strip()
        == "val_seen.json"
    )
    typed = "--instruction", "walk on", "--scan", "t", "--start", "B", "--json"
    expected = cli("navigate", checkpoint, *typed).json
    shutil.rmtree(line.work)
    monkeypatch.setenv("WAYWORD_CACHE", str(tmp_path / "cache"))
    assert cli("navigate", "packed", *typed, "--data", line.folder).json == expected
