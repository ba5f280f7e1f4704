"""A file that has its own routes gives the texts that are meant, to `check` and to `build`."""

import gzip
import json

import pytest
from toy import episode, write_json, write_lines

import wayword
from wayword import WaywordError
from wayword.scoring import ReadOptions, Scorer
from wayword.scoring.routed_texts import RoutedTexts

ITEMS = [episode(1, "ABCD", "Pass the sofa.", "Walk to the door."), episode(2, "DCB", "Go back.")]
SAID = ["walk past the sofa and stop .", "turn around and wait there ."]


def beside(name, values):
    return [item | {name: value} for item, value in zip(ITEMS, values, strict=True)]


def read(line, items, **options):
    texts = RoutedTexts(write_json(line.folder / "said.json", items), ReadOptions(**options))
    return texts.field, [text for entry in texts for text in entry.episode.instructions]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("generated_instr", SAID),
        ("Prediction", [[text] for text in SAID]),
        ("pred_tokens", [[*text.split(), "<EOS>"] for text in SAID]),
        ("output", [f"<think>A sofa.</think>{text}" for text in SAID]),
    ],
)
def test_a_systems_texts_are_read_as_score_reads_them(line, name, values):
    scored = Scorer(line.write_split(*ITEMS), metrics="bleu_1")(beside(name, values))
    assert read(line, beside(name, values)) == (scored.fields["prediction"], SAID)
    assert scored.items["text"].to_pylist() == SAID


@pytest.mark.parametrize("values", [SAID, [[text] for text in SAID], [t.split() for t in SAID]])
def test_sentences_under_another_name_need_the_option(line, values):
    with pytest.raises(WaywordError, match=r"instructions and my_words, .* --field"):
        read(line, beside("my_words", values))
    assert read(line, beside("my_words", values), text_column="My words")[1] == SAID


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("subgoals", [[["Pass the sofa on your left.", "Stop."]], [["Go back to the lamp."]]]),
        ("prompt", ["Say how to reach D.", "Say how to reach B."]),
        ("source", ["written in our own lab"] * 2),
        ("pred_path", [list("ABC"), list("DC")]),
        ("generator", ["gpt", "t5"]),
        ("first", ["Walk to the door.", "Go back."]),
    ],
)
def test_annotations_leave_no_doubt(line, name, values):
    assert read(line, beside(name, values))[0] == "instructions"


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("generated", ["", ""], "is empty"),
        ("generated", [None, None], "no text in generated"),
        ("chat", [[{"role": "assistant", "content": text}] for text in SAID], "--field"),
        ("instructions", [["4 9 2"], ["7 1"]], "token ids"),
        ("instructions", [[text.split()] for text in SAID], "expected text"),
    ],
)
def test_texts_that_cannot_be_read_are_not_replaced_by_others(line, name, values, message):
    with pytest.raises(WaywordError, match=message):
        read(line, beside(name, values))


def test_a_systems_texts_late_in_a_file_are_not_passed_over(line):
    items = [episode(number, "AB") for number in range(2100)]
    with pytest.raises(WaywordError, match="instructions and generated"):
        read(line, [*items, episode("last", "AB") | {"generated": SAID[0]}])


def test_options_are_those_of_score(line):
    words = write_lines(line.folder / "words.txt", ["go", "on", "up"])
    items = beside("pred", [[0, 1], [0, 2]])
    with pytest.raises(WaywordError, match="--vocab"):
        read(line, items)
    assert read(line, items, vocabulary=words)[1] == ["go on", "go up"]
    bold = beside("pred", [f"**{text}**" for text in SAID])
    with pytest.raises(WaywordError, match="--verbatim"):
        read(line, bold)
    assert read(line, bold, verbatim=True)[1] == [item["pred"] for item in bold]


def test_a_store_holds_a_systems_texts_only_when_told_to(cli, line):
    line.write_split(*beside("generated_instr", [f"{SAID[0]} <EOS> <PAD>", SAID[1]]))
    cli(*line.command("build")).refused("instructions and generated_instr", "texts.train.field")
    built = cli(*line.command("build"), "--set=texts.train.field=generated_instr").json
    said = "The texts were read from generated_instr. Markup was removed from 1 text."
    assert built["coverage"]["reading"] == {"train": said}
    stored = wayword.open_store(line.work).episodes("train")
    assert [e.instructions for e in stored] == [(text,) for text in SAID]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "r2r/R2R_train.json",
        "r2r/R2R_test.json",
        "fgr2r/FGR2R_val_seen.json",
        "benchmarks/reverie/REVERIE_train.json.gz",
        "benchmarks/reverie/v2/REVERIE_val_unseen.json.gz",
        "benchmarks/cvdn/val_unseen.json.gz",
        "samples/rxr_val_train_seen_enc.jsonl.gz",
        "samples/HA_val_unseen.json.gz",
    ],
)
def test_peoples_texts_are_read_unchanged(data, name):
    texts = RoutedTexts(data / name, ReadOptions(), prefer_systems=False)
    assert tuple(texts) == Scorer(data / name).references.entries and not texts.cleaned


def test_a_real_speakers_samples_are_read_in_place_of_their_references(data):
    file = data / "outputs/t5_clip_val_seen_11_per_path.json.gz"
    given = json.loads(gzip.decompress(file.read_bytes()))
    found = {e.instruction_id: e.episode.instructions for e in RoutedTexts(file, ReadOptions())}
    assert found == {name: (item["generated_instr"],) for name, item in given.items()}
