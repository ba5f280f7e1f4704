import json
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from command_house import command_house, write_command_house
from hypothesis import given
from hypothesis import strategies as st
from toy import episode, write_json

from wayword.features.datasets.commands.generator import generate_commands
from wayword.features.datasets.parts import parts_of
from wayword.features.episodes import Episode
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError
from wayword.features.text import tokenize
from wayword.training.data.leaks import Leaks
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps

HOUSE = command_house(0)
TEXT = "Walk past the sink. Turn right and go into the hall, then stop by the door."
RECIPE = """
[episodes]
train = "train.json"
val_seen = "val_seen.json"
val_unseen = "val_unseen.json"
copied = "copied.json"
[captions]
[views]
captions = true
[derived]
joined = { make = "joined" }
orders = { make = "commands", count = 64 }
stays = { make = "commands", count = 8, kinds = ["stay"] }
seen_joined = { make = "joined", of = "val_seen" }
seen_orders = { make = "commands", of = "val_seen", count = 16, seed = 1 }
seen_tests = { make = "commands", of = "val_seen", count = 2, wordings = "test" }
unseen_orders = { make = "commands", of = "val_unseen", count = 8 }
tests = { make = "commands", of = "val_unseen", count = 16, wordings = "test" }
[map]
hidden_size = 16
layers = 1
iterations = 2
batch_size = 8
validate_every = 2
min_count = 1
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    data = tmp_path_factory.mktemp("derived")
    for scan in "st":
        write_command_house(data, scan)
    splits = {
        "train": [episode(1, ["00", "01", "02", "12", "22"], TEXT), episode(2, ["22", "23"])],
        "val_seen": [
            episode(3, ["40", "41", "31"], "Go ahead."),
            episode(4, ["31", "30"], "Left."),
        ],
        "val_unseen": [episode(5, ["00", "10"], scan="t")],
        "copied": [
            episode(number, item["path"], item["instructions"][0].upper())
            for number, item in enumerate(generate_commands([HOUSE], ["turn"], 20, "test", 5))
        ],
    }
    for split, items in splits.items():
        write_json(data / f"{split}.json", items)
    (data / "recipe.toml").write_text(RECIPE)
    report = steps.build(load_recipe(str(data / "recipe.toml")), data, data / "work")
    assert not report.errors
    return data, report.snapshot


def test_derived_splits_lie_in_their_sources_scans_and_are_built_once(built):
    data, snapshot = built
    [joined] = [e for e in load_split(snapshot, "joined") if e.path[0] == "00"]
    assert joined.path == ("00", "01", "02", "12", "22", "23")
    assert len(load_split(snapshot, "orders")) == 64
    assert (snapshot.scans_of("orders"), snapshot.scans_of("tests")) == ({"s"}, {"t"})
    again = load_recipe(str(data / "recipe.toml"), ["derived.orders.seed=3"])
    report = steps.build(again, data, data / "work")
    assert (report.total("built"), report.counts["episodes"]["built"]) == (1, 1)


@pytest.mark.parametrize(
    "trained, chosen, scored, refusal",
    [
        (["joined", "orders"], "seen_orders", ["val_seen", "seen_joined", "tests", "copied"], None),
        (["seen_tests"], "val_seen", ["val_unseen"], "test wordings"),
        (["copied"], "val_seen", ["val_unseen"], "test wordings"),
        (["unseen_orders"], "val_seen", ["val_seen"], "would leak val_unseen"),
        (["seen_joined"], "val_seen", ["val_seen"], "would leak val_seen"),
        ([], "val_seen", ["joined"], "would leak joined"),
        (["orders"], "val_seen", ["orders"], "would leak orders"),
        ([], "unseen_orders", ["tests"], "must not be held out"),
    ],
)
def test_a_derived_split_leaks_what_it_was_made_of(built, trained, chosen, scored, refusal):
    data, snapshot = built
    recipe = load_recipe(str(data / "recipe.toml"), [f"map.select_split={chosen}"])
    leaks = Leaks(snapshot, recipe.holdout, scored, {"train", chosen, *trained})
    if refusal is None:
        leaks.refuse(recipe.models["map"], trained)
    else:
        with pytest.raises(WaywordError, match=refusal):
            leaks.refuse(recipe.models["map"], trained)


@pytest.mark.parametrize(
    "setting, refusal",
    [
        ("derived.joined.kinds=stay", "kinds cannot be used"),
        ("derived.orders.kinds=dance", "kinds must be"),
        ("derived.orders.of=joined", "of is joined"),
        ("derived.train.make=joined", "name of another split"),
        ("derived.parts.make=parts", "subinstructions.splits"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(built, setting, refusal):
    with pytest.raises(WaywordError, match=refusal):
        load_recipe(str(built[0] / "recipe.toml"), [setting])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["map", "discriminative"])
def test_a_policy_trains_on_routes_of_one_viewpoint(built, cli, model):
    data = built[0]
    sets = "train_split=stays", "iterations=2", "min_count=1", "hidden_size=16"
    options = [part for each in sets for part in ("--set", f"{model}.{each}")]
    fit = cli("fit", data / "recipe.toml", model, "--work", data / "work", *options)
    assert fit.status == 0, fit.err


@pytest.mark.slow
def test_a_policy_is_chosen_and_scored_by_the_commands_own_rule(built, cli):
    data = built[0]
    sets = "map.train_split=orders", "map.select_split=seen_orders", "evaluate.splits=tests"
    options = [part for each in sets for part in ("--set", each)]
    run = cli("run", data / "recipe.toml", "--data", data, "--work", data / "work", *options)
    assert run.status == 0, run.err
    query = "SELECT dataset, items FROM leaderboard WHERE metric = 'sr_return'"
    rows = cli("sql", query, "--scores", data / "work/scores", "--json").json
    assert rows == [{"dataset": "Commands", "items": 2}]


@pytest.mark.slow
def test_the_build_cuts_parts_where_the_route_turns(built):
    data = built[0]
    sets = ["subinstructions.splits=train", "derived.parts.make=parts"]
    snapshot = steps.build(
        load_recipe(str(data / "recipe.toml"), sets), data, data / "work"
    ).snapshot
    parts = {e.instructions[0]: e for e in load_split(snapshot, "parts")}
    first, rest = parts["Walk past the sink."], parts[TEXT.partition(". ")[2]]
    assert (first.path, rest.path) == (("00", "01", "02"), ("02", "12", "22"))
    assert len(first.instructions) == 2 > len(rest.instructions)
    file = snapshot.open("episodes", "parts") / "Parts.json"
    assert len(json.loads(file.read_text())) == len(parts)


@given(
    st.lists(
        st.sampled_from(["Turn left.", "Go up the stairs.", "Stop.", "Hm?", "Walk on."]), max_size=9
    ),
    st.integers(0, 50),
)
def test_a_part_is_a_stretch_of_its_route_and_faces_the_way_it_came(sentences, goal):
    graph = HOUSE.graph
    path = tuple(graph.viewpoints[node] for node in graph.shortest_path(0, goal))
    ends = np.cumsum([0, *(len(tokenize(text)) for text in sentences)]).tolist()
    whole = Episode("1", "s", path, 1.0, (" ".join(sentences),))
    for part in parts_of(whole, [list(pairwise(ends))], graph, Random(0)):
        at = path.index(part.path[0])
        assert len(part.path) > 1 and part.path == path[at : at + len(part.path)]
        came = (
            graph.bearings(*(graph.index[name] for name in path[at - 1 : at + 1]))[0] if at else 1
        )
        assert part.heading == pytest.approx(came)
