"""The right content is scored, or the file is refused: never the references or a prompt."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.text import tokenize
from wayword.scoring import ReadOptions, Scorer, compare, publish

TRUE = {1: "Pass the sofa and stop at the door.", 2: "Leave the hall, turn left and wait."}
SAID = {1: "pass the sofa and wait there .", 2: "leave the room and wait ."}
PATHS = {1: list("ABCD"), 2: list("DCBA")}
WALKED = {1: list("ABCD"), 2: list("DC")}


@pytest.fixture
def dataset(line):
    return line.write_split(*(episode(p, PATHS[p], TRUE[p]) for p in TRUE), split="val_seen")


@pytest.fixture
def scorer(dataset):
    return Scorer(dataset, metrics="bleu_4")


@pytest.fixture
def walker(dataset, line):
    return Scorer(dataset, graphs=line.graphs)


def texts(result):
    return result.items["text"].to_pylist()


def records(**columns):
    return [{"path_id": p} | {name: values[p] for name, values in columns.items()} for p in TRUE]


def routes(**columns):
    return [{"instr_id": f"{p}_0"} | {name: v[p] for name, v in columns.items()} for p in TRUE]


PROMPT = dict.fromkeys(TRUE, "Describe the route.")
LISTED = {p: [text] for p, text in TRUE.items()}


@pytest.mark.parametrize(
    ("columns", "field"),
    [
        ({"instruction": TRUE, "generated_instruction": SAID}, "generated_instruction"),
        ({"instructions": LISTED, "path": PATHS, "pred_instruction": SAID}, "pred_instruction"),
        ({"instruction": PROMPT, "response": SAID}, "response"),
        ({"instruction": TRUE, "text": SAID}, "text"),
        ({"gt_text": TRUE, "prompt": PROMPT, "mine": SAID}, "mine"),
        ({"trajectory": PATHS, "caption": SAID}, "caption"),
    ],
)
def test_the_prediction_is_found_and_named(cli, dataset, tmp_path, columns, field):
    file = write_json(tmp_path / "p.json", records(**columns))
    command = "score", file, "--dataset", dataset, "--metrics", "bleu_4"
    scored = cli(*command, "--json").json
    assert scored["metrics"] == Scorer(dataset, metrics="bleu_4")(SAID).metrics
    assert scored["fields"] == {"id": "path_id", "prediction": field}
    assert f"from path_id, and the predictions from {field}" in cli(*command).out


@pytest.mark.parametrize(
    "columns",
    [
        {"instruction": TRUE, "mine": SAID},
        {"output": TRUE, "mine": SAID},
        {"prediction": SAID, "response": PROMPT},
        {"text": PROMPT, "prediction": SAID},
        {"instruction": TRUE, "result": {p: {"text": text} for p, text in SAID.items()}},
        {"instruction": TRUE, "ids": {1: [4, 5], 2: [6, 7]}},
    ],
)
def test_fields_that_could_each_be_the_prediction_are_named(scorer, columns):
    with pytest.raises(WaywordError, match=" and ".join(columns)):
        scorer(records(**columns))


NAMES = st.sampled_from(
    [
        *("instruction", "instructions", "text", "caption", "sentence", "words", "mine", "human"),
        *("output", "prediction", "test", "answer", "gt", "reference", "target"),
    ]
)


@given(own=NAMES, other=NAMES, listed=st.booleans(), first=st.booleans())
def test_a_column_of_references_never_changes_a_score_silently(scorer, own, other, listed, first):
    columns = {other: LISTED if listed else TRUE} | {own: SAID}
    try:
        scorer(records(**{own: SAID}))
        result = scorer(records(**dict(columns.items() if first else reversed(columns.items()))))
    except WaywordError as error:
        assert "--field" in str(error)
    else:
        assert texts(result) == list(SAID.values())


def test_route_fields(cli, walker, dataset, line, tmp_path):
    logs = {p: ["I see a door, so I go on."] for p in TRUE}
    for columns in (
        {"path": PATHS, "pred_path": WALKED},
        {"path": WALKED, "instruction": TRUE},
        {"trajectory": WALKED, "gt_path": PATHS, "llm_output": logs, "instruction": PROMPT},
    ):
        assert walker(routes(**columns)).metrics["sr"] == 0.5
    file = write_json(tmp_path / "p.json", routes(path=PATHS, walked=WALKED))
    command = "score", file, "--dataset", dataset, "--graphs", line.graphs, "--json"
    cli(*command).refused("both path and walked")
    assert cli(*command, "--field", "walked").json["metrics"]["sr"] == 0.5


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("instructions", lambda text: repr([text])),
        ("text", lambda text: json.dumps([text])),
        ("words", lambda text: repr(text.split())),
        ("pred_tokens", lambda text: str(np.array(text.split()))),
        ("words", lambda text: repr(list(np.array(text.split())))),
        ("text", lambda text: f"<bos> {text} <EOS> the the <PAD>"),
        ("text", lambda text: f"</s><s>{text}</s><pad><Pad>"),
        ("words", lambda text: repr([*text.split(), "<eos>", "<pad>"])),
    ],
)
def test_lists_and_markers_in_a_cell_are_not_words(scorer, tmp_path, name, cell):
    with (tmp_path / "p.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path_id", name), *((p, cell(t)) for p, t in SAID.items())])
    assert texts(scorer(tmp_path / "p.csv")) == list(SAID.values())


def test_brackets_in_a_text_stay_and_a_separator_is_refused(scorer):
    given = {1: "[unclear] go on [sic]", 2: "(go left)"}
    assert texts(scorer(given)) == list(given.values())
    with pytest.raises(WaywordError, match="both sides of a separator"):
        scorer({1: "describe it [SEP] go on", 2: "go"})
    with pytest.raises(WaywordError, match="id 2 looks like a printed list"):
        scorer({1: "go", 2: "['walk', 'past', ...]"})


def test_ids_inside_records_count_and_options_must_match(scorer):
    by_row = {"1": {"instr_id": "2_0", "text": SAID[2]}, "2": {"instr_id": "1_0", "text": SAID[1]}}
    for options in (None, ReadOptions("instr_id")):
        assert scorer(by_row, options=options).metrics == scorer(SAID).metrics
    by_column = {"path_id": {"0": 1, "1": 2}, "text": {"0": SAID[1], "1": SAID[2]}}
    assert scorer(by_column).metrics == scorer(SAID).metrics
    for content in (by_row, SAID, records(text=SAID)):
        for options in (ReadOptions("nosuch"), ReadOptions(text_column="nosuch")):
            with pytest.raises(WaywordError, match="nosuch"):
                scorer(content, options=options)
    with pytest.raises(WaywordError, match="image_id and path_id could each be the id"):
        scorer([{"image_id": 3 - p, "path_id": p, "text": text} for p, text in SAID.items()])
    with pytest.raises(WaywordError, match="annotations and generated"):
        scorer({"annotations": records(text=TRUE), "generated": records(text=SAID)})


def test_copies_are_remarked_on(scorer, walker):
    assert scorer({1: TRUE[1], 2: SAID[2]}).remarks == ("1 of 2 candidates equals a reference.",)
    assert not scorer(SAID).remarks and not walker(routes(path=WALKED)).remarks
    assert "Every route" in walker(routes(path=PATHS)).remarks[0]


def test_one_path_has_no_cider(line):
    result = Scorer(line.dataset, metrics="bleu_4,cider")({1: "Turn right and walk to the sofa."})
    assert result.metrics == {"bleu_4": pytest.approx(1)} and "two paths" in result.skipped["cider"]


@pytest.mark.parametrize(
    ("text", "words"), [("सीधे चलें और रुकें।", 4), ("Geh geradeaus, dann links. " * 13, 52)]
)
def test_other_languages_keep_whole_words_and_get_no_english_metric(line, text, words):
    assert sum(token[0].isalpha() for token in tokenize(text)) == words
    dataset = line.write_split(episode(1, "AB", text), episode(2, "BC", text + " x"))
    result = Scorer(dataset, graphs=line.graphs)({1: text, 2: text + " x"})
    assert result.metrics["bleu_4"] == pytest.approx(1)
    assert {"spice", "meteor", "turn_accuracy"} <= result.skipped.keys() - result.metrics.keys()
    assert "for English" in result.skipped["spice"]


@given(st.permutations(["1_0", "1_1", "2_0", "2_10", "2_2"]))
def test_items_keep_the_order_given_and_nothing_else_depends_on_it(scorer, order):
    said = {item: " ".join(SAID[int(item[0])].split()[int(item[-1]) :]) for item in order}
    result, ordered = scorer(said), scorer(dict(sorted(said.items())))
    assert result.items["item"].to_pylist() == order and texts(result) == list(said.values())
    assert (result.metrics, result.predictions) == (ordered.metrics, ordered.predictions)
    assert compare(result, ordered, samples=100)[0].high == pytest.approx(0)


def test_metrics_added_in_another_order_land_on_their_items(cli, dataset, scorer):
    publish(first := scorer(SAID), "mine", "scores")
    publish(Scorer(dataset, metrics="rouge_l")(dict(reversed(SAID.items()))), "mine", "scores")
    query = "SELECT bleu_4 FROM items WHERE rouge_l > 0 ORDER BY item"
    rows = cli("sql", query, "--scores", "scores", "--json").json
    assert [row["bleu_4"] for row in rows] == first.items["bleu_4"].to_pylist()


def test_empty_hops_and_arrays(walker):
    hops = {1: [["A"], ["B"], [], ["C", "D"], []], 2: [[], ["D"]]}
    assert walker(routes(trajectory=hops)).items["pl"].to_pylist() == [6, 0]
    assert len(walker.submission(routes(trajectory=hops))[0]["trajectory"]) == 4
    with pytest.raises(WaywordError, match="id 2_0: a route is a list"):
        walker(routes(trajectory=hops | {2: [[], []]}))
    angles = np.float32(0.5), torch.tensor(0.0)
    steps = {1: [(name, *angles) for name in np.array(PATHS[1])], 2: np.array(WALKED[2])}
    assert walker(routes(trajectory=steps)).metrics["sr"] == 0.5
    assert json.dumps(walker.submission(routes(trajectory=steps)))


def guide(line, *items):
    shared = {"scan": "s", "path": PATHS[1], "heading": 0, "instruction": "Walk on."}
    rows = (json.dumps(shared | item) for item in items)
    return Scorer(write_lines(line.folder / "rxr_val_seen_guide.jsonl", rows), graphs=line.graphs)


def test_rxr_routes_in_any_language_and_by_either_id(line):
    english = {"instruction_id": 20, "path_id": 7, "language": "en-US"}
    scorer = guide(line, english, english | {"instruction_id": 21, "language": "hi-IN"})
    both = scorer({"7_20": PATHS[1], 21: ["A"]})
    assert (both.metrics["sr"], both.items["item"].to_pylist()) == (0.5, ["20", "21"])
    one = scorer({20: PATHS[1]})
    assert not one.missing and "in en count" in one.remarks[-1]
    assert both.signature != one.signature == guide(line, english)({20: PATHS[1]}).signature
    assert scorer({21: PATHS[1]}).signature != one.signature
    with pytest.raises(WaywordError, match="two routes for instruction 20"):
        scorer({"7_20": PATHS[1], 20: ["A"]})


def test_rxr_test_split(line):
    result = guide(line, {"instruction_id": 20, "path": ["A"]})({20: PATHS[1]})
    assert result.metrics == {"pl": 6}


def test_reverie_is_keyed_by_object_and_never_judged_by_r2rs_rule(line):
    items = [episode(1, "ABCD", TRUE[p]) | {"objId": p, "id": f"1_{p}"} for p in TRUE]
    dataset = line.write_split(*items)
    said = [{"path_id": 1, "id": f"1_{p}", "text": TRUE[p]} for p in TRUE]
    assert Scorer(dataset, metrics="bleu_4")(said).metrics["bleu_4"] == pytest.approx(1)
    walks = [{"instr_id": f"1_{p}_0", "trajectory": PATHS[1], "predObjId": p} for p in TRUE]
    result = Scorer(dataset, graphs=line.graphs)(walks)
    assert result.metrics == {"pl": 6} and "--objects" in result.skipped["sr"]


def test_dataset_by_id(cli, scorer, line):
    by_id = {f"{p}_0": episode(p, PATHS[p], TRUE[p]) for p in TRUE}
    result = Scorer(write_json(line.dataset, by_id), metrics="bleu_4")(SAID)
    assert (result.metrics, result.signature) == (scorer(SAID).metrics, scorer(SAID).signature)
    assert cli(*line.command("build")).json["snapshot"]
