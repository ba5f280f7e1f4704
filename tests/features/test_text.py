import json
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.datasets.reading import read_episodes
from wayword.features.support import records
from wayword.features.text import EOS, UNK, Vocabulary, tokenize


def plain_tokenize(text):
    tokens = []
    for run in re.split(r"(\W+)", " ".join(text.split())):
        run = run.strip().lower()
        if all(c in string.punctuation for c in run) and set(run) != {"."}:
            tokens += list(run)
        else:
            tokens.append(run)
    return tokens


def test_tokeniser():
    assert tokenize("Don't... ok?! a , . b") == [
        "don",
        "'",
        "t",
        "...",
        "ok",
        "?",
        "!",
        "a",
        ", .",
        "b",
    ]


@given(st.text("aB_1é .,'?-\n\u2028\u2026", max_size=30))
def test_tokeniser_equals_the_plain_rule(text):
    assert tokenize(text) == plain_tokenize(text)


def test_a_script_without_spaces_is_cut_into_characters():
    assert tokenize("在TV旁边停下。") == ["在", "tv", "旁", "边", "停", "下", "。"]
    assert tokenize("ドアの前") == ["ド", "ア", "の", "前"]
    assert tokenize("ซ้าย") == ["ซ้", "า", "ย"]
    assert tokenize("문 앞에서") == ["문", "앞에서"]
    assert Vocabulary.count(["向左转", "向右转"], 2).words[3:-1] == ("向", "转")


def test_vocabulary():
    vocabulary = Vocabulary.count(["b a b", "c b a"], min_count=2)
    assert vocabulary.words == ("<PAD>", "<UNK>", "<EOS>", "b", "a", "<BOS>")
    assert vocabulary.encode(["a", "c"]) == [4, UNK]
    assert vocabulary.decode([3, 4, EOS, 3]) == "b a"


def test_r2r_vocabulary_has_the_published_size(data):
    texts = [text for e in read_episodes(data / "r2r/R2R_train.json") for text in e.instructions]
    assert (len(texts), len(Vocabulary.count(texts, 5))) == (14_039, 992)


def test_text_wins_over_stale_encodings(tmp_path):
    item = episode(1, "AB", "edited") | {"instr_encodings": [[101, 7, 102]]}
    assert read_episodes(write_json(tmp_path / "enc.json", [item]))[0].instructions == ("edited",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heading": 270}, "radians"),
        ({"heading": None}, "radians"),
        ({"path": []}, "path must list"),
        ({"instructions": [None]}, "expected text"),
        ({"instructions": ["go " * 5001]}, "limit of 5,000 tokens"),
        ({"instructions": ["\ud83d"]}, "surrogate"),
        ({"path_id": 1}, "repeats path_id 1"),
    ],
)
def test_bad_episode(tmp_path, change, message):
    with pytest.raises(WaywordError, match=message):
        read_episodes(
            write_json(tmp_path / "x.json", [episode(1, "AB"), episode(2, "AB") | change])
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'[{"path_id": 1', "not valid JSON"),
        (b"[" * 100_000, "nested more than"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b"\x1f\x8b\x08\x00\x00", "damaged or incomplete"),
    ],
    ids=range(5),
)
def test_bad_file(tmp_path, content, message):
    (tmp_path / "x.json").write_bytes(content)
    with pytest.raises(WaywordError, match=rf"x\.json.*{message}"):
        read_episodes(tmp_path / "x.json")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=25)
@given(st.lists(JSON_VALUES, max_size=4), st.integers(1, 9), st.sampled_from([None, 1]))
def test_streaming_reads_what_the_json_module_does(tmp_path, monkeypatch, items, block, indent):
    monkeypatch.setattr(records, "_BLOCK", block)
    (file := tmp_path / "x.json").write_text(json.dumps(items, indent=indent), "utf-8-sig")
    assert json.dumps(list(records.stream_json_items(file))) == json.dumps(items)
    file.write_text(json.dumps(items)[:-1])
    with pytest.raises(WaywordError, match="not valid JSON"):
        list(records.stream_json_items(file))
