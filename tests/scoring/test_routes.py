import gzip
import json
import math
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_speaker import plain_warp
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.scoring import Scorer
from wayword.scoring.metrics.routes import route_metrics
from wayword.scoring.metrics.turns import route_turns

GRID = [(x, y) for x in range(4) for y in range(3)]
BLOCKS = np.abs(np.array(GRID)[:, None] - np.array(GRID)).sum(axis=2).astype(float)


def on_grid(route, reference):
    nodes = [[GRID.index(place) for place in path] for path in (route, reference)]
    return {name: values[0] for name, values in route_metrics(BLOCKS, nodes[:1], nodes[1:]).items()}


def test_known_values():
    assert on_grid([(0, 0), (1, 0), (2, 0), (3, 0)], [(0, 0), (1, 0), (2, 1), (3, 2)])[
        "ndtw"
    ] == pytest.approx(0.778801)
    reference = [(0, 0), (1, 0), (1, 1), (2, 1), (2, 2), (3, 2)]
    assert on_grid([(0, 1), (1, 1), (2, 1), (3, 1)], reference)["cls"] == pytest.approx(0.643569)


paths = st.lists(st.integers(0, 11), min_size=1, max_size=7)


@given(st.lists(st.tuples(paths, paths), min_size=1, max_size=8))
def test_batched_metrics_equal_a_plain_loop(pairs):
    found = route_metrics(BLOCKS, *zip(*pairs, strict=True))
    for i, (route, reference) in enumerate(pairs):
        cost = BLOCKS[np.ix_(reference, route)]
        assert found["ndtw"][i] == pytest.approx(
            math.exp(-cost[plain_warp(cost)].sum() / 3 / len(reference))
        )
        assert found["pl"][i] == sum(BLOCKS[step] for step in pairwise(route))
        assert all(0 <= found[name][i] <= 1 for name in ("spl", "cls", "sdtw"))


@pytest.mark.parametrize("split", ["val_seen", "val_unseen"])
def test_each_instruction_equals_the_official_evaluators(data, split):
    expected = json.loads(
        gzip.decompress((data / f"expected/routes/{split}_mild.metrics.json.gz").read_bytes())
    )
    scorer = Scorer(data / f"r2r/R2R_{split}.json", graphs=data / "connectivity")
    rows = scorer(data / f"expected/routes/{split}_mild.results.json.gz").items.to_pylist()
    assert len(rows) == expected["count"]
    for row in rows:
        theirs = {
            k.lower(): v
            for k, v in expected["per_instruction"][row["item"]].items()
            if "_" not in k
        }
        assert {name: row[name] for name in theirs} == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "error", "success"),
    [
        ("speaker_follower_greedy_val_seen", 3.34, 0.666),
        ("speaker_follower_greedy_val_unseen", 6.64, 0.352),
        ("random_val_unseen", 9.22, 0.159),
    ],
)
def test_other_systems_score_as_they_are(data, name, error, success):
    scorer = Scorer(
        data / f"r2r/R2R_{name[name.index('val_') :]}.json", graphs=data / "connectivity"
    )
    metrics = scorer(data / f"outputs/{name}.json.gz").metrics
    assert (round(metrics["ne"], 2), round(metrics["sr"], 3)) == (error, success)


def submit(trajectory, item="1_0"):
    return [{"instr_id": item, "trajectory": trajectory}]


@pytest.mark.parametrize(
    "given",
    [
        submit([["A"], ["B", "C"], ["D"]]),
        submit([["A", 0, 0], ["A", 0.5, 0], ["B", 0, 0], ["C", 0, 0], ["D", 0, 0], ["D", 0, 0]]),
        submit([["A"], ["B", "C", "D"]]),
        [{"instr_id": "1_0", "path": list("ABCD")}],
        {"1_0": {"trajectory": list("ABCD")}},
        {"1_0": [("A", 0, 0), ("B", 0, 0), ("C", 0, 0), ("D", 0, 0)]},
        {"1_0": list("ABCD")},
        "instr_id;trajectory\n1_0;[('A', 0, 0), ('B', 0, 0), ('C', 0, 0), ('D', 0, 0)]",
    ],
    ids=range(8),
)
def test_route_layouts(line, given):
    given = write_lines(line.folder / "p.csv", [given]) if isinstance(given, str) else given
    metrics = Scorer(line.dataset, graphs=line.graphs)(given).metrics
    assert metrics == {
        "pl": 6,
        "ne": 0,
        "sr": 1,
        "osr": 1,
        "spl": 1,
        "cls": 1,
        "ndtw": 1,
        "sdtw": 1,
    }


def test_export(cli, line):
    file = write_json(line.folder / "p.json", submit([["A"], ["B", "C"], ["D"]]))
    command = "export", file, "--dataset", line.dataset, "--graphs", line.graphs, "--out"
    cli(*command, file).refused("one of the inputs")
    assert cli(*command, line.folder / "out.json", "--json").json["items"] == 1
    trajectory = [["A", 0, 0], *([name, math.pi / 2, 0] for name in "BCD")]
    assert json.loads((line.folder / "out.json").read_text()) == submit(trajectory)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (submit([["A", 0, 0], ["C", 0, 0]]), "Instruction 1_0: scan s has no edge from A to C"),
        (submit(["B", "C"]), "1_0 begins at B, and must begin at A"),
        (submit(["A", "Z"]), "viewpoint Z is not in"),
        (submit([]), "a route is a list"),
        (submit([["A", math.nan, 0]]), "a step is"),
        (submit(["A"], "1_5"), "name no instruction there: 1_5"),
        (submit(["A"]) * 2, "repeats"),
        (submit(["A"] * 10_001), "limit of 10,000"),
    ],
    ids=range(8),
)
def test_bad_routes(line, given, message):
    with pytest.raises(WaywordError, match=message):
        Scorer(line.dataset, graphs=line.graphs)(given)


def test_routes_need_graphs_and_route_metrics(line):
    with pytest.raises(WaywordError, match="--graphs"):
        Scorer(line.dataset)(submit(["A"]))
    with pytest.raises(WaywordError, match="holds routes, which have no spice"):
        Scorer(line.dataset, graphs=line.graphs, metrics="sr,spice")(submit(["A"]))


def test_test_split_has_no_success_rate(line):
    scorer = Scorer(line.write_split(episode(1, "A"), split="test"), graphs=line.graphs)
    result = scorer(submit(["A", "B"]))
    assert result.metrics == {"pl": 2} and "no goals" in result.skipped["sr"]
    assert len(scorer.submission(submit(["A", "B"]))[0]["trajectory"]) == 2


def test_exactly_three_metres_and_a_loop(line):
    line.write_graph("s", {"A": (0, 0, 0), "B": (3, 0, 0)}, ["AB"])
    scorer = Scorer(line.write_split(episode(1, "AB"), episode(2, "ABA")), graphs=line.graphs)
    near, loop = scorer(submit(["A"]) + submit(["A"], "2_0")).items.to_pylist()
    assert (near["ne"], near["sr"], near["sdtw"]) == (3, 0, 0)
    assert (loop["sr"], loop["spl"]) == (1, 0) and 0 < loop["cls"] < 1


def test_fourth_instruction_is_scored_but_optional(line):
    scorer = Scorer(line.write_split(episode(757, "AB", *"wxyz")), graphs=line.graphs)
    routes = [submit(["A", "B"], f"757_{k}")[0] for k in range(4)]
    assert [scorer(routes[:n]).counts["sr"] for n in (3, 4)] == [3, 4]
    with pytest.raises(WaywordError, match="no prediction: 757_0"):
        scorer(routes[1:])


@pytest.mark.parametrize(
    ("changes", "turns"),
    [
        ([0, 90, -90], [("right",), ("left",)]),
        ([60, 10, 5], []),
        ([180, 0], [("around",)]),
        ([-134, 140], [("left", "around"), ("around",)]),
        ([0, 25, 25, 25], [("right",)]),
        ([0, -90, -20], [("left",)]),
        ([0, 90, 90], [("right",), ("right", "around")]),
    ],
)
def test_route_turns(changes, turns):
    assert [turn.directions for turn in route_turns(changes)] == turns


def test_turn_accuracy(line):
    line.write_graph("s", {"A": (0, 0, 0), "B": (2, 0, 0), "C": (2, 2, 0)}, ["AB", "BC"])
    scorer = Scorer(
        line.write_split(episode(1, "ABC")), graphs=line.graphs, metrics="turn_accuracy"
    )
    texts = ["Turn right, then veer left.", "Turn left. Turn right.", "Turn around.", "Walk on."]
    result = scorer({1: texts})
    assert result.items["turn_accuracy"].to_pylist() == [1, 0.5, 0, None]
    assert (result.metrics["turn_accuracy"], result.counts["turn_accuracy"]) == (0.5, 3)


def test_turns_are_not_judged_where_the_route_is_hidden(line):
    dataset = line.write_split(episode(1, "A"), split="test")
    result = Scorer(dataset, graphs=line.graphs, metrics="turn_accuracy,rouge_l")({1: "Turn left."})
    assert list(result.metrics) == ["rouge_l"]


def test_turn_accuracy_separates_people_from_swapped_turns(data):
    scorer = Scorer(
        data / "r2r/R2R_val_unseen.json", graphs=data / "connectivity", metrics="turn_accuracy"
    )

    def swap(text):
        return re.sub(
            r"left|right", lambda word: {"left": "right", "right": "left"}[word[0]], text.lower()
        )

    human = scorer.references.texts
    swapped = {path: [swap(text) for text in texts] for path, texts in human.items()}
    assert scorer(human).metrics["turn_accuracy"] - scorer(swapped).metrics["turn_accuracy"] > 0.43
