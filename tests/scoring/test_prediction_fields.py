"""The right content is scored, or the file is refused: never the references or a prompt."""

import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.text import tokenize
from wayword.scoring import MeanMetric, ReadOptions, Scorer, compare, publish
from wayword.scoring.inputs.markup import Markup
from wayword.scoring.metrics.interface import METRICS
from wayword.scoring.storage.tables import list_scorings
from wayword.scoring.verdicts import Span, Verdict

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


def test_chinese_is_scored_by_characters(line):
    true, said = ["经过沙发后停下。", "在门口向右转。"], ["经过桌子后停下。", "在门口向左转。"]
    results = []
    for space in ("", " "):
        items = (episode(p, "AB", space.join(text)) for p, text in enumerate(true))
        scorer = Scorer(line.write_split(*items), metrics="bleu_1")
        results.append(scorer({p: space.join(text) for p, text in enumerate(said)}))
    assert results[0].metrics == results[1].metrics == {"bleu_1": pytest.approx(12 / 15)}
    assert results[0].signature == results[1].signature
    assert "unspaced:characters" in results[0].signature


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


def chat(text):
    return [{"role": "user", "content": PROMPT[1]}, {"role": "assistant", "content": text}]


@pytest.mark.parametrize(
    "columns",
    [
        {"instruction": PROMPT, "model": SAID},
        {"text": {1: "Describe route one.", 2: "Describe route two."}, "system": SAID},
        {"input": PROMPT, "target_text": SAID},
        {"instruction": PROMPT, "messages": {p: chat(text) for p, text in SAID.items()}},
        {"task": PROMPT, "gt": SAID},
        {"instruction": {1: "Describe route one.", 2: "Describe route two."}, "teacher": SAID},
        {"instruction": PROMPT, "ids": {1: [4, 5], 2: [6, 7]}},
        {"output": PROMPT, "run": SAID},
        {"instruction": PROMPT, "prediction": dict.fromkeys(TRUE)},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_a_prompt_is_not_scored_for_being_the_last_field_left(scorer, columns):
    with pytest.raises(WaywordError, match="--field"):
        scorer(records(**columns))


OTHER_NAMES = st.sampled_from(
    [
        *(
            "id",
            "index",
            "pathId",
            "image_id",
            "rank",
            "model",
            "target",
            "input",
            "output",
            "text",
        ),
        *("instruction", "path", "pred_path", "oracle_path", "trajectory", "notes", "route_no"),
    ]
)
OTHER_VALUES = st.sampled_from(
    [
        *(PROMPT, TRUE, PATHS, {1: 2, 2: 1}, {1: 1, 2: 1}, {1: 0, 2: 1}, dict.fromkeys(TRUE)),
        *({p: chat(text) for p, text in TRUE.items()}, {1: "A", 2: "D"}, {1: 0.5, 2: 0.25}),
    ]
)


@settings(max_examples=300)
@given(OTHER_NAMES, OTHER_VALUES, st.sampled_from(["text", "mine", "prediction", "route"]))
def test_a_new_field_never_changes_a_score_silently(scorer, walker, name, values, own):
    judge, make, said = (walker, routes, WALKED) if own == "route" else (scorer, records, SAID)
    expected = judge(make(**{own: said}))
    try:
        result = judge(make(**{name: values} | {own: said}))
    except WaywordError as error:
        assert any(word in str(error) for word in ("--field", "--id-column", "an id is"))
    else:
        assert (result.metrics, result.predictions) == (expected.metrics, expected.predictions)


def test_steps_as_objects_beside_an_oracle_and_a_null_answer(walker):
    steps = {p: [{"viewpoint": name} for name in route] for p, route in WALKED.items()}
    given = routes(oracle_path=PATHS, pred=steps, pred_obj_direction=dict.fromkeys(TRUE))
    assert walker(given).metrics["sr"] == 0.5


def test_the_id_is_the_field_that_holds_the_data_sets_ids(scorer, walker):
    by_row = [{"id": n, "pathId": p, "text": SAID[p]} for n, p in enumerate((2, 1), 1)]
    assert scorer(by_row).metrics == scorer(SAID).metrics
    for names in ({"instr_id": "r2r_{}_0"}, {"instr_id": "task_{}", "sample": "{}_0"}):
        given = [{k: v.format(p) for k, v in names.items()} | {"path": WALKED[p]} for p in TRUE]
        assert walker(given).metrics["sr"] == 0.5
    # Another split's ids are not rescued by a row number, nor another benchmark's by its prefix.
    with pytest.raises(WaywordError, match="name no path there: 11, 12"):
        scorer([{"id": p, "path_id": p + 10, "text": text} for p, text in SAID.items()])
    with pytest.raises(WaywordError, match="name no path there: sample_1"):
        scorer({f"sample_{p}": text for p, text in SAID.items()})
    with pytest.raises(WaywordError, match="name no instruction"):
        walker({f"reverie_{p}_0": route for p, route in WALKED.items()})


def test_a_folder_is_read_as_its_files(walker, tmp_path):
    for record in routes(trajectory=WALKED):
        write_json(tmp_path / f"run/{record['instr_id']}.json", record | {"evaluation": {"sr": 1}})
    (tmp_path / "run/log.txt").write_text("done")
    assert walker(tmp_path / "run").metrics["sr"] == 0.5
    write_json(tmp_path / "run/settings.json", {"seed": 1})
    with pytest.raises(WaywordError, match=r"settings\.json is not laid out"):
        walker(tmp_path / "run")


@pytest.mark.parametrize(
    "wrap",
    [
        "<think>A sofa, so I name it.</think>\n{}".format,
        "A sofa, so I name it.</think> <answer>{}</answer>".format,
        "<|im_start|>assistant\n{}<|im_end|><|pad_7|>".format,
        "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>".format,
        "{}<\N{FULLWIDTH VERTICAL LINE}end▁of▁sentence\N{FULLWIDTH VERTICAL LINE}>".format,
        "[OUT]{}<fin>".format,
        '"{}"'.format,
        lambda text: "[CLS] " + text.replace("wait", "wa ##it") + " [SEP]",
        lambda text: text.replace("wait", "wa@@ it"),
        lambda text: " ".join(f"▁{word}" for word in text.split()).replace("wait", "wa it"),
        lambda text: text.replace(" ", " Ġ"),
        lambda text: " ".join(f"{word}</w>" for word in text.split()),
    ],
    ids=range(12),
)
def test_markup_that_leaves_one_text_is_removed(scorer, wrap):
    given = {p: wrap(text) for p, text in SAID.items()}
    assert texts(result := scorer(given)) == list(SAID.values()) and result.cleaned == 2
    assert Markup(TRUE.values()).clean_reply(given[1]) == SAID[1]
    assert texts(scorer(given, options=ReadOptions(verbatim=True))) == list(given.values())


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("<think>{}", "never closes"),
        ("<|user|>Describe it.<|assistant|>{}", "both sides"),
        ("<plan>go on</plan>{}", "markup"),
        ("◁ponder▷ hm ◁/ponder▷ {}", "markup"),
        ("**Route:** {}", "markup"),
        ("```\n{}\n```", "markup"),
        ("[{{'generated_text': '{}'}}]", "printed"),
        ("b'{}'", "printed"),
        ("{} [end of text]", "markup"),
        ("Directions: {}", "markup"),
        ("Certainly! {}", "preamble"),
        ("This is the route that you asked for:\n\n{}", "preamble"),
        ("Tell a guest how to get there. {}", "preamble"),
        ("system\nBe brief.\nuser\nWhich way?\nassistant\n{}", "preamble"),
        ("user\n\nWhich way?assistant\n\n{}", "preamble"),
        ("user\nWhich way?\nmodel\n{}", "preamble"),
        ("USER: Which way? ASSISTANT: {}", "preamble"),
        ("analysisA sofa, so I name it.assistantfinal{}", "preamble"),
        ("{} EOS", "markup"),
        ("", "is empty"),
    ],
)
def test_other_markup_is_refused(scorer, form, message):
    with pytest.raises(WaywordError, match=message):
        scorer({p: form.format(text) for p, text in SAID.items()})


@pytest.mark.parametrize(
    "reply",
    ["", "<|eot_id|>", "<think>go", "**Go** on", "Route: go", "Here it is:\ngo", "4 9 2", "\ud83d"],
    ids=ascii,
)
def test_one_reply_is_refused_as_a_file_of_them_is(reply):
    with pytest.raises(WaywordError, match="The reply"):
        Markup(TRUE.values()).clean_reply(reply)


def test_a_text_that_repeats_its_own_prompt_is_refused(scorer):
    prompts = {1: "A sofa, a door. Which way?", 2: "A hall. Which way?"}
    echoed = {p: f"{prompts[p]} {text}" for p, text in SAID.items()}
    with pytest.raises(WaywordError, match="2 texts begin with their prompt"):
        scorer(records(prompt=prompts, generated_text=echoed))
    longer = {p: f"{text} Wait by the sofa." for p, text in TRUE.items()}
    assert texts(scorer(records(instruction=TRUE, output=longer))) == list(longer.values())


def test_a_shared_opening_in_the_references_words_and_a_constant_baseline_are_scored(scorer):
    for given_ in (
        {p: f"Turn left. {text}" for p, text in SAID.items()},
        dict.fromkeys(SAID, "Proceed onwards. Then halt."),
        {1: "Pass the sofa.\nStop.", 2: "Leave the hall.\nWait."},
    ):
        assert texts(scorer(given_)) == list(given_.values())


def test_token_ids_in_a_string_need_their_words(scorer, tmp_path):
    with pytest.raises(WaywordError, match="--vocab"):
        scorer({1: "0 1", 2: "1, 2"})
    options = ReadOptions(vocabulary=write_lines(tmp_path / "words.txt", ["go", "on", "up"]))
    assert texts(scorer({1: "0 1", 2: "1, 2"}, options=options)) == ["go on", "on up"]


def test_cleaning_is_counted_said_and_recorded(cli, dataset, tmp_path):
    file = write_json(tmp_path / "p.json", records(text=SAID | {1: f"<think>hm</think>{SAID[1]}"}))
    command = "score", file, "--dataset", dataset, "--metrics=bleu_4", "--scores=scores"
    said = "predictions from text. Markup was removed from 1 text."
    assert said in cli(*command).out
    assert said in list_scorings(tmp_path / "scores")[0].load().reading
    assert cli(*command, "--verbatim", "--json").json["cleaned"] is None
    assert Scorer(dataset, metrics="bleu_4", subset=[2])(file).cleaned == 0


@pytest.mark.parametrize("wrap", [str, lambda text: {"text": text}], ids=["texts", "records"])
def test_a_file_of_several_systems_names_them(scorer, wrap):
    by_id = {f"{p}_0": wrap(text) for p, text in SAID.items()}
    with pytest.raises(WaywordError, match="each of old, new"):
        scorer({"old": by_id, "new": by_id})


def test_the_references_own_tags_unknown_words_and_a_rare_sign_stay(line, scorer):
    given = {1: "<UNK> the door <unk>", 2: "stop at the <sofa>"}
    result = scorer(given)
    assert texts(result) == list(given.values()) and "1 of 2 texts" in result.remarks[0]
    tagged = {1: "<NAV> left? <ORA> yes <TAR> rug", 2: "<TAR> lamp"}
    dataset = line.write_split(*(episode(p, "AB", text) for p, text in tagged.items()))
    assert texts(Scorer(dataset, metrics="bleu_1")(tagged)) == list(tagged.values())


def test_a_text_of_blanks_up_to_the_limit_is_scored(scorer):
    assert (
        scorer(records(text={1: "Okay" + "\n" * 99_000, 2: "go on"})).items["tokens"][0].as_py()
        == "okay"
    )


@pytest.mark.parametrize(
    ("field", "name"), [("instr_id", "{path}_{own}"), ("instr_id", "{own}"), ("path_id", "{path}")]
)
def test_rxr_texts_meet_their_own_language_under_any_id(line, field, name):
    said = {"en": "Walk to the door and stop.", "hi": "दरवाज़े तक चलें और रुकें।"}
    items = [
        {"path_id": 7, "instruction_id": 20 + k, "language": f"{language}-IN", "instruction": text}
        for k, (language, text) in enumerate(said.items())
    ]
    scorer = Scorer(guide(line, *items).references.file, metrics="rouge_l")
    for item, split in zip(items, ("val_seen", "val_seen-hi"), strict=True):
        own = name.format(path=7, own=item["instruction_id"])
        result = scorer([{field: own, "text": item["instruction"]}])
        assert (result.split, result.metrics) == (split, {"rouge_l": 1})


def test_rows_numbered_afresh_are_read_only_as_a_whole_run(line):
    rows = [episode(p, PATHS[p]) | {"instr_id": f"{p}_2"} for p in TRUE]
    scorer = Scorer(line.write_split(*rows), graphs=line.graphs)
    result = scorer(routes(path=WALKED))
    assert result.items["item"].to_pylist() == ["1_2", "2_2"] and "from 0" in result.remarks[0]
    with pytest.raises(WaywordError, match="name no instruction there: 1_0"):
        scorer({"1_0": ["A"]}, partial=True)


@pytest.mark.parametrize(
    ("name", "also"),
    [
        ("weight", ""),
        ("CIDER", ""),
        ("Split", ""),
        ("SR", ""),
        ("mine", "weight"),
        ("mine", "cider"),
    ],
)
def test_a_users_metric_cannot_hide_a_column(dataset, monkeypatch, name, also):
    class Mine(MeanMetric):
        kind = name

        def compute(self, batch):
            return dict.fromkeys((name, also or name), (0.0, 1.0))

    monkeypatch.setattr(METRICS, "_members", dict(METRICS._members))
    with pytest.raises(WaywordError, match=f"Mine .* '?{also or name}"):
        METRICS.add(Mine)
        Scorer(dataset, metrics=["bleu_4", name])(SAID)


def test_objects_print_as_one_line(scorer):
    assert repr(scorer).endswith("2 paths, by R2R's rules>")
    assert repr(scorer(TRUE)) == "<Result of 2 items on Toy val_seen: bleu_4 1>"
    verdict = Verdict(["turn", "left"], [Span(0, 2, "turn left", 0.75, "turn right")], 0)
    assert repr(verdict) == "<Verdict: faithfulness 0.25; flagged 'turn left' -> 'turn right'>"


def test_variety(scorer):
    result = scorer({1: "go to the door , go to the door", 2: "then go to the , door ."})
    assert result.variety == (5, "go to the door", 1)
