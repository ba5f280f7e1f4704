import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.splits import dataset_and_split
from wayword.scoring import ReadOptions, Scorer

A, B = "go left, then stop", "wait here"
REFERENCES = {"1": ["go left and stop", "head left"], "2": ["wait there"]}


@pytest.fixture
def scorer(tmp_path):
    episodes = [episode(int(path), "A", *texts) for path, texts in REFERENCES.items()]
    return Scorer(write_json(tmp_path / "R2R_val_seen.json", episodes), metrics="bleu_1,cider")


def texts_of(result):
    return list(
        zip(result.items["path_id"].to_pylist(), result.items["text"].to_pylist(), strict=True)
    )


def both(make):
    return [make(1, A), make(2, B)]


LAYOUTS = {
    "by path": {"1": A, "2": B},
    "pycocoevalcap": {"1": [A], "2": [B]},
    "speaker_follower": dict(
        both(
            lambda p, t: (
                f"{p}_0",
                {"instr_id": f"{p}_0", "word_indices": [9], "scores": [0], "words": t.split()},
            )
        )
    ),
    "c-instructor": dict(
        both(lambda p, t: (p, {"gt": ["x"], "inference": t, "pred_landmark": "y"}))
    ),
    "sampled": dict(
        both(lambda p, t: (f"{p}_10", {"generated_instr": t, "instructions": ["x"], "path": ["A"]}))
    ),
    "coco": both(lambda p, t: {"image_id": p, "caption": t}),
    "coco annotations": {
        "annotations": both(lambda p, t: {"id": 9 - p, "image_id": p, "caption": t})
    },
    "spice": both(lambda p, t: {"image_id": f"{p}_2", "test": t, "refs": ["ignored"]}),
    "augmentation": both(lambda p, t: episode(p, "A", t)),
    "data frame": both(lambda p, t: {"Path ID": float(p), "Prediction": t}),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_layouts(scorer, tmp_path, layout, compress):
    (tmp_path / "p").write_bytes(
        compress(json.dumps(LAYOUTS[layout], indent=1).encode("utf-8-sig"))
    )
    assert texts_of(scorer(tmp_path / "p")) == [("1", A), ("2", B)]


TABLES = {
    "jsonl": f'{{"id": 1, "text": "{A}"}}\r\n\r\n{{"id": "2", "text": "{B}"}}\r\n',
    "csv": f'id,text\n1,"{A}"\n2,{B}\n',
    "excel": f"\ufeffsep=;\r\nMy results;\r\n;\r\n ID ;Text;\r\n1;{A};\r\n;;\r\n2;{B};\r\n",
    "tsv": f"instr_id\tinstruction\r1_0\t{A}\r2_0\t{B}",
    "no header": f"1\t{A}\n2\t{B}\n",
    "pandas": f',path_id,caption,score\n0,1.0,"{A}",3\n1,2.0,{B},4\n',
    "spaces": f'text, id\n"{A}", 1\n{B}, 2\n',
    "joined": f'id,mine\n1,"{A}"\nid,mine\n2,{B}\n',
}


@pytest.mark.parametrize("table", TABLES)
def test_text_tables(scorer, tmp_path, table):
    (tmp_path / "p").write_bytes(TABLES[table].encode())
    assert texts_of(scorer(tmp_path / "p")) == [("1", A), ("2", B)]


@pytest.mark.parametrize("texts", [['"exit" is ahead', "stop"], ['"go on', 'to the 12"']])
def test_tsv_with_bare_quotes(scorer, tmp_path, texts):
    file = write_lines(tmp_path / "p.tsv", ["id\ttext", f"1\t{texts[0]}", f"2\t{texts[1]}"])
    assert scorer(file).items["text"].to_pylist() == texts


def test_parquet_and_named_columns(scorer, tmp_path):
    pq.write_table(pa.table({"key": [1, 2], "beam": [A, B], "greedy": ["x", "y"]}), tmp_path / "p")
    (tmp_path / "p.gz").write_bytes(gzip.compress((tmp_path / "p").read_bytes()))
    assert scorer(tmp_path / "p").fields == {"id": "key", "prediction": "beam"}
    for name in ("p", "p.gz"):
        assert texts_of(scorer(tmp_path / name, options=ReadOptions("key", "Beam"))) == [
            ("1", A),
            ("2", B),
        ]


def test_token_ids(scorer, tmp_path):
    given = {1: [5, 3, 4, 2, 3, 0], 2: [4]}
    with pytest.raises(WaywordError, match="--vocab"):
        scorer(given)
    options = ReadOptions(
        vocabulary=write_lines(tmp_path / "v.txt", ["<PAD>", "<UNK>", "<EOS>", "go", "left"])
    )
    assert texts_of(scorer(given, options=options)) == [("1", "go left"), ("2", "left")]
    with pytest.raises(WaywordError, match="no id 6"):
        scorer({1: [6], 2: [4]}, options=options)


def test_decomposed_accents(scorer):
    assert scorer({1: "cafe\u0301", 2: B}).items["tokens"][0].as_py() == "café"


def test_lists_of_candidates(scorer):
    assert scorer({1: [A, B], 2: [B]}).items["item"].to_pylist() == ["1_0", "1_1", "2"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"1": "a"}', ["R2R_val_seen.json", "1 paths have no prediction: 2", "--partial"]),
        ('{"1": "a", "2": "b", "3_0": "c"}', ["R2R_val_seen.json", "name no path there: 3_0"]),
        ('{"1": "a", "2": "b", "1": "c"}', ["R2R_val_seen.json", "repeats", ": 1"]),
        ("id,text\n1,a\n2,b\n1,a\n", ["R2R_val_seen.json", "repeats", ": 1"]),
        ('{"1": null, "2": 7}', ["R2R_val_seen.json", "other than text", "1, 2"]),
        ('[{"id": 1, "test": "a"}, {"id": 2, "instructions": ["b"]}]', ["other than text", ": 2"]),
        ('{"1": ["go", "left"], "2": ["wait"]}', ["ambiguous", "tokens", "candidates"]),
        ('[{"id": 1, "text": "a", "caption": "b"}]', ["both text and caption"]),
        ('[{"id": 1.5, "text": "a"}]', ["item 1", "an id is"]),
        (f"id,text\n1,{A}\n2,b\n", ["line 2", "double quotes"]),
        ('id,text\n1,"open\n2,b\n', ["line 3", "closed"]),
        ("just\nlines\n", ["id column"]),
        ("[]", ["no prediction"]),
        ('{"1": "a", "2": "' + "go " * 6000 + '"}', ["id 2", "5,000 tokens"]),
    ],
    ids=range(14),
)
def test_bad_predictions(cli, scorer, tmp_path, content, words):
    (tmp_path / "p.txt").write_text(content)
    cli("score", "p.txt", "--dataset", scorer.references.file, "--metrics", "cider").refused(
        "p.txt", *words
    )
    assert not (tmp_path / "work").exists()


def test_partial_score_is_labelled(cli, scorer, tmp_path):
    command = "score", write_json(tmp_path / "p.json", {1: A}), "--dataset", scorer.references.file
    assert "PARTIAL" in cli(*command, "--metrics", "cider", "--partial").out
    assert cli("sql", "SELECT partial FROM scorings", "--json").json == [{"partial": True}]


def rxr(instruction_id, path_id, text, language="en-US"):
    route = {"scan": "s", "path": ["A"], "heading": 0, "path_id": path_id}
    return json.dumps(
        {"instruction_id": instruction_id, "language": language, "instruction": text, **route}
    )


def test_reference_layouts_agree(scorer, tmp_path):
    pairs = [(int(path), text) for path, texts in REFERENCES.items() for text in texts]
    guide = [rxr(10 + i, *pair) for i, pair in enumerate(pairs)] + [rxr(20, 3, "बाएं", "hi-IN")]
    files = [
        write_lines(tmp_path / "rxr.jsonl", guide),
        write_json(
            tmp_path / "coco.json",
            {"images": [], "annotations": [{"image_id": p, "caption": t} for p, t in pairs]},
        ),
        write_json(
            tmp_path / "enc.json",
            [
                episode(p, "A", *t) | {"instr_encodings": [], "new_instructions": "[]"}
                for p, t in REFERENCES.items()
            ],
        ),
    ]
    expected = scorer({1: A, 2: B})
    for file in files:
        result = Scorer(file, metrics="bleu_1,cider")({1: A, 2: B})
        assert (result.metrics, result.signature) == (expected.metrics, expected.signature)
    assert texts_of(Scorer(files[0], metrics="cider")({11: A, 12: B})) == [("1", A), ("2", B)]


def test_rxr_ids_that_could_be_either(tmp_path):
    scorer = Scorer(
        write_lines(tmp_path / "rxr.jsonl", [rxr(1, 2, "a"), rxr(2, 1, "b")]), metrics="cider"
    )
    with pytest.raises(WaywordError, match="paths or instructions"):
        scorer({1: A, 2: B})
    assert texts_of(scorer(both(lambda p, t: {"instruction_id": p, "text": t}))) == [
        ("2", A),
        ("1", B),
    ]
    assert texts_of(scorer(both(lambda p, t: {"path_id": p, "text": t}))) == [("1", A), ("2", B)]


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("R2R_val_unseen_enc.json", ("R2R", "val_unseen")),
        ("rxr_val_seen_guide.jsonl.gz", ("rxr", "val_seen")),
        ("R2R_val_train_seen.json", ("R2R", "val_train_seen")),
        ("R2R_val72.json", ("R2R", "val72")),
        ("rxr_test_standard_public_guide.jsonl", ("rxr", "test_standard")),
        ("R2R Validation-Unseen (1).json", ("R2R", "val_unseen")),
        ("R4R_train.json", ("R4R", "train")),
        ("contest.json", ("contest", "all")),
    ],
)
def test_names_from_the_file(tmp_path, name, names):
    assert dataset_and_split(tmp_path / name) == names
