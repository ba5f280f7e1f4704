"""Whole runs, scored on part of a split."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import episode, write_json

from wayword import WaywordError
from wayword.scoring import Scorer
from wayword.scoring.subsets import read_subset, restricted

ITEMS = [
    episode(1, "ABCD", "Pass the sofa.", "Go to the door."),
    episode(2, "DCBA", "Wait by the lamp.", "Leave the hall."),
    episode(3, "AB", "Take one step."),
]
ROUTES = {"1_0": list("ABCD"), "1_1": ["A"], "2_0": ["D", "C"], "2_1": list("DCBA"), "3_0": ["A"]}
TEXTS = {"1_0": "pass the door", "1_1": "go to the sofa", "2": "leave the lamp", "3": "one step"}


@pytest.fixture
def dataset(line):
    return line.write_split(*ITEMS, split="val")


@pytest.mark.parametrize(
    "content",
    [
        '["1_1", "2_0"]',
        "\ufeffinstr_id\r\n1_1\r\n\r\n2_0\r\n",
        "1_1, 2_0",
        "instr_id;note\n1_1;a\n2_0;b\n",
        '{"ids": ["2_0", "1_1"]}',
        '{"instr_id": "1_1"}\n{"instr_id": "2_0"}\n',
        json.dumps(
            [episode(1, "ABCD", "Go to the door."), episode(2, "DCBA", "Wait by the lamp.")]
        ),
        json.dumps(
            [
                {"instr_id": name, "scan": "s", "path": ["A"], "instruction": "Reworded."}
                for name in ("1_1", "2_0")
            ]
        ),
    ],
    ids=range(8),
)
def test_forms_of_a_subset(line, dataset, content):
    (file := line.folder / "subset").write_bytes(content.encode())
    result = Scorer(dataset, graphs=line.graphs, subset=file)(ROUTES)
    assert result.items["item"].to_pylist() == ["1_1", "2_0"] and not result.missing
    assert result.references.instructions == 2 and "subset:" in result.signature


@given(st.sets(st.sampled_from([*ROUTES, "1", "3"]), min_size=1), st.booleans())
def test_scoring_a_subset_equals_cutting_the_whole_score(line, dataset, ids, of_texts):
    given_, metrics = (TEXTS, "bleu_2,cider") if of_texts else (ROUTES, None)
    options = {"graphs": line.graphs, "metrics": metrics}
    whole = Scorer(dataset, **options)(given_)
    direct, cut = (
        Scorer(dataset, subset=ids, **options)(given_),
        restricted(whole, read_subset(ids)),
    )
    assert direct.metrics == pytest.approx(cut.metrics)
    for name in ("signature", "predictions", "references", "missing"):
        assert getattr(direct, name) == getattr(cut, name)


def test_a_whole_run_on_a_smaller_file(cli, line):
    small = line.write_split(ITEMS[0], split="val")
    routes = write_json(Path("p.json"), ROUTES)
    command = "score", routes, "--dataset", small, "--graphs", line.graphs, "--json"
    cli(*command).refused("2_0", "--subset")
    assert cli(*command, "--subset", small).json["metrics"]["sr"] == 0.5


def test_what_a_subset_or_a_run_lacks_is_said(line, dataset):
    def scorer(subset):
        return Scorer(dataset, graphs=line.graphs, subset=subset)

    assert "1 items of the subset are not in" in scorer(["1_0", "9_0"])(ROUTES).remarks[0]
    assert scorer(["1_0", "2_0"])({"1_0": ["A"]}, partial=True).missing == 1
    other = write_json(line.folder / "other.json", [episode(1, "AB", scan="t")])
    for subset, message in (([1], "no prediction: 1_1"), ([9], "None of"), (other, "in scan t")):
        with pytest.raises(WaywordError, match=message):
            scorer(subset)({"1_0": ["A"], "3_0": ["A"]})
