import json
import math
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from command_house import command_house, write_command_house
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json

from wayword.features.datasets.commands import KINDS
from wayword.features.datasets.commands.files import command_items
from wayword.features.datasets.commands.generator import generate_commands
from wayword.features.datasets.commands.wordings import Wordings, is_test_wording
from wayword.features.datasets.parts import part_text
from wayword.features.support.errors import WaywordError
from wayword.scoring import Scorer
from wayword.scoring.benchmarks.commands import SuccessRule
from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.routed_texts import RoutedTexts

house = cache(command_house)


def scored(items, folder, graphs, route=lambda item: item["path"]):
    scorer = Scorer(write_json(folder / "Commands_val.json", items), graphs=graphs)
    return scorer({f"{item['path_id']}_0": route(item) for item in items})


def offset(graph, item, viewpoint):
    """Return the metres ahead of an item's start, to its right, and above it."""
    x, y, z = (
        graph.positions[graph.index[viewpoint]] - graph.positions[graph.index[item["path"][0]]]
    )
    sin, cos = math.sin(item["heading"]), math.cos(item["heading"])
    return x * sin + y * cos, x * cos - y * sin, z


@settings(max_examples=10)
@given(st.integers(0, 99), st.sampled_from(["train", "test"]))
def test_the_reference_obeys_every_command_and_staying_only_those_to_stay(
    tmp_path_factory, seed, wordings
):
    graphs, folder = {"s": house(seed).graph}, tmp_path_factory.mktemp("commands")
    items = generate_commands([house(seed)], KINDS, 80, wordings, seed)
    assert Counter(item["command"] for item in items) == dict.fromkeys(KINDS, 10)
    assert {is_test_wording(item["instructions"][0]) for item in items} == {wordings == "test"}
    metrics = scored(items, folder, graphs).metrics
    assert all(metrics[f"sr_{kind}"] == 1 > 0.5 > metrics[f"blind_{kind}"] for kind in KINDS)
    stayed = scored(items, folder, graphs, lambda item: item["path"][:1]).items.to_pylist()
    assert all(row["sr"] == (len(row["path"]) == 1) for row in stayed)


def test_the_words_of_a_command_are_true_of_its_goals():
    graph, numbers = house(0).graph, ["two", "three", "four", "five", "six", "seven", "eight"]
    kinds = ["turn", "distance", "stairs", "room"]
    for item in generate_commands([house(0)], kinds, 400, "train", 0):
        text = item["instructions"][0].lower().replace("alright", "").replace("right around", "")
        for goal in item["goals"][0]:
            ahead, right, up = offset(graph, item, goal)
            if item["command"] == "stairs":
                lower = ("down", "descend", "bottom", "foot", "base", "lower", "below")
                assert abs(up) > 2 and (up < 0) == any(word in text for word in lower), text
            elif item["command"] == "room":
                assert ("kitchen" in text) == (goal[:2] in ("00", "01", "10", "11")), text
            elif "left" in text or "right" in text:
                assert (right > 0) == ("right" in text), text
            elif item["command"] == "turn":
                assert abs(ahead) >= abs(right) - 1e-6
            for metres, word in enumerate(numbers, 2):
                if f"{word} m" in text or f"{metres} m" in text:
                    assert abs(math.hypot(ahead, right) - metres) <= 1.5, text


@pytest.mark.parametrize(
    "route, right",
    [
        ([0, 1, 2, 3], True),
        ([0, 1, 2, 3, 4, 3], True),
        ([0, 1, 2, 3, 4, 3, 4, 3], False),  # too long
        ([0, 2, 1, 3], False),  # out of order
        ([0, 1, 3], False),
        ([0, 1, 2, 3, 4], False),
        ([0, 1, 9, 2, 3], False),
    ],
)
def test_the_rule_of_success(route, right):
    assert SuccessRule([{1}, {2, 7}, {3}], {9}, 6).accepts(route) == right


def test_the_blind_follower_scores_what_walking_all_its_routes_gives():
    graph = house(0).graph
    for item in generate_commands([house(0)], KINDS, 40, "test", 0):
        *goals, avoid = ({graph.index[n] for n in own} for own in item["goals"] + item["avoid"])
        rule, start = SuccessRule(goals, avoid, item["max_moves"]), graph.index[item["path"][0]]
        routes = [graph.shortest_path(start, end) for end in graph.index.values()]
        each = [[rule.accepts(r) for r in routes if len(r) == moves + 1] for moves in range(7)]
        plain = np.mean([np.mean(own) for own in each if own])
        assert rule.blind_success(graph, start) == pytest.approx(plain)


def test_the_two_sets_share_no_simple_command_and_each_is_wide():
    for name in ("stay", "turn", "turn_around", "distance_ahead", "stairs_up", "room"):
        train, test = (Wordings(own, Random(0)) for own in ("train", "test"))
        trained, tested = ({own.draw(name) for _ in range(400)} for own in (train, test))
        assert len(trained) > 100 and len(tested) >= 10
        assert all(map(is_test_wording, tested)) and not any(map(is_test_wording, trained))
    assert is_test_wording("  STAY in one\tplace !!")


@pytest.mark.parametrize(
    "span, part",
    [((0, 9), "Don't stop; go up"), ((7, 15), "Wait by the TV"), ((15, 21), "Next to it, stop")],
)
def test_a_part_keeps_its_typing_and_loses_its_joints(span, part):
    assert part_text("Don't stop;  go up, and then wait by the TV. Next to it, stop.", span) == part


def test_the_command_writes_a_seeded_file_that_score_takes_from_any_follower(cli, tmp_path):
    write_command_house(tmp_path)
    chunks = [[["turn", "left"], ["walk", "past", "the", "sink"], ["and", "wait"]]]
    labelled = episode(1, ["00", "01", "02", "03"], "Turn left. Walk past the sink and wait.")
    labelled |= {"new_instructions": str(chunks), "chunk_view": [[[1, 1], [1, 3], [3, 4]]]}
    write_json(tmp_path / "FGR2R_val_seen.json", [labelled])

    def made(out, *options):
        sources = "--graphs", "connectivity", "--captions", "captions", "--count", 16
        assert cli("commands", "FGR2R_val_seen.json", *sources, "--out", out, *options).status == 0
        return json.loads((tmp_path / out).read_text())

    items = made("Commands_val_seen.json")
    assert items == made("again.json") != made("other.json", "--seed", 1)
    assert items[-1]["instructions"] == ["Turn left. Walk past the sink, and stop."]
    assert (items[-1]["path"], items[-1]["goals"]) == (["00", "01", "02"], [["02"]])
    routes = [
        {"instr_id": f"{i['path_id']}_0", "trajectory": [[i["path"][0], 0, 0]]} for i in items
    ]
    write_json(tmp_path / "routes.json", routes)
    options = "--dataset", "Commands_val_seen.json", "--graphs", "connectivity", "--json"
    result = cli("score", "routes.json", *options).json
    assert (result["dataset"], result["counts"]["sr_turn"]) == ("Commands", 2)
    assert [result["metrics"][f"sr_{kind}"] for kind in ("stay", "return", "people")] == [1, 0, 0]


@pytest.mark.parametrize(
    "fault", [{"goals": []}, {"goals": ["00"]}, {"command": "dance"}, {"max_moves": "two"}]
)
def test_a_damaged_item_is_refused(tmp_path, fault):
    [item] = generate_commands([house(0)], ["stay"], 1, "test", 0)
    with pytest.raises(WaywordError, match="stay-0 needs"):
        scored([item | fault], tmp_path, {"s": house(0).graph})


@pytest.mark.slow
def test_references_score_100_in_real_scans(data, tmp_path):
    graphs = data / "connectivity"
    items = command_items(data / "r2r/R2R_val_unseen.json", graphs, data / "captions", 800)
    assert Counter(item["command"] for item in items) == dict.fromkeys(KINDS, 100)
    assert all(is_test_wording(item["instructions"][0]) for item in items)
    assert scored(items, tmp_path, graphs).metrics["sr"] == 1
    assert RoutedTexts(tmp_path / "Commands_val.json", ReadOptions()).field == "instructions"
