import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from official import copy_pycocoevalcap, differing_items, official_spice
from toy import episode, write_json

from wayword import WaywordError
from wayword.scoring import Scorer
from wayword.scoring.jars import coco_file
from wayword.scoring.metrics.spice import Spice
from wayword.scoring.metrics.spice.graph import merge_tuples
from wayword.scoring.metrics.spice.matching import spice_scores
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.protocols import prepare
from wayword.scoring.storage.cache import TextCache

SYNSETS = {
    "sofa": [1],
    "couch": [1, 2],
    "lounge": [2, 3],
    "room": [3],
    "red": [],
    "in": [],
    "be in": [],
}


def scores_of(candidate, reference, directions=(0, 0, 0)):
    def synsets(words):
        return {word: SYNSETS.get(word, []) for word in words}

    return spice_scores([candidate], np.array([0]), [reference], synsets, np.array([directions]))


@pytest.mark.parametrize(
    ("counts", "directions", "paper", "released"),
    [
        ((2, 4, 6), (1, 1, 0), 0.333, 0.429),
        ((2, 4, 6), (1, 1, 1), 0.5, 0.5),
        ((4, 10, 20), (2, 2, 1), 0.2941, 0.3333),
        ((4, 10, 20), (0, 2, 0), 0.25, 0.25),
        ((4, 10, 20), (10, 2, 0), 0.1905, 0.4516),
        ((0, 0, 0), (0, 0, 0), 0, 0),
    ],
)
def test_spice_d(counts, directions, paper, released):
    shared, proposed, wanted = counts
    candidate = [[f"{i}" if i < shared else f"c{i}"] for i in range(proposed)]
    metrics = scores_of(candidate, [[f"{i}"] for i in range(wanted)], directions).metrics
    assert (metrics["spice_d"][0], metrics["spice_d_released"][0]) == pytest.approx(
        (paper, released), abs=5e-4
    )
    assert np.isnan(metrics["spice_relation"][0])


graphs = st.lists(st.lists(st.sampled_from(list(SYNSETS)), min_size=1, max_size=3), max_size=8)


@pytest.mark.slow
@given(graphs, graphs)
def test_sql_matching_equals_a_plain_loop(candidate, reference):
    def match(a, b):
        return len(a) == len(b) and all(
            x == y or set(SYNSETS[x]) & set(SYNSETS[y]) for x, y in zip(a, b, strict=True)
        )

    found = scores_of(candidate, reference)
    for listed, ours, theirs in (
        (found.candidate_tuples, candidate, reference),
        (found.reference_tuples, reference, candidate),
    ):
        assert listed.to_pylist() == [
            [{"words": a, "matched": any(match(a, b) for b in theirs)} for a in ours]
        ]
    hits = sum(any(match(a, b) for b in reference) for a in candidate)
    assert found.metrics["spice"][0] == pytest.approx(
        hits and 2 * hits / (len(candidate) + len(reference))
    )


def test_merging():
    raw = [
        ["sofa", "red"],
        ["room"],
        ["couch", "room", "be in"],
        ["couch", "red"],
        ["sofa", "room", "in"],
    ]
    assert merge_tuples(raw, {word: frozenset(ids) for word, ids in SYNSETS.items()}) == [
        ["couch\tsofa"],
        ["room"],
        ["couch\tsofa", "red"],
        ["couch\tsofa", "in", "room"],
    ]


@pytest.mark.slow
@pytest.mark.skipif(
    "WAYWORD_OLD_JAVA" not in os.environ, reason="WAYWORD_OLD_JAVA names no Java 8 or 11"
)
@pytest.mark.parametrize("protocol", ["r2r", "coco"])
def test_counts_equal_the_official_jar(data, tmp_path, protocol):
    # The whole split takes ten minutes, and is compared by the scorer's benchmark.
    everything = json.loads((data / "r2r/R2R_val_unseen.json").read_text())
    # These have two equally likely trees, or a tuple that depends on its sentence's position.
    delicate = [e for e in everything if e["path_id"] in (583, 1539, 2777)]
    episodes = everything[::130] if protocol == "coco" else everything[::32] + delicate
    given = Scorer(data / "r2r/R2R_val_unseen.json", metrics="cider")(
        data / "outputs/sf_origin_val_unseen.json.gz"
    )
    texts = dict(
        zip(given.items["path_id"].to_pylist(), given.items["text"].to_pylist(), strict=True)
    )
    episodes.append(
        episode(0, "A", "Pass two (2) \"red\" chairs & the cat's bowl; wait... It's 3.5 m away!")
    )
    texts["0"] = "A lot of chairs are near the café's bowl. They're red. []"
    with Scorer(
        write_json(tmp_path / "d.json", episodes), metrics=Spice.names, protocol=protocol
    ) as scorer:
        result = scorer({e["path_id"]: texts[str(e["path_id"])] for e in episodes})
    rows = result.items.to_pylist()
    items = [
        {
            "image_id": r["item"],
            "test": r["tokens"],
            "refs": prepare(r["reference_texts"], protocol),
        }
        for r in rows
    ]
    theirs = official_spice(items, copy_pycocoevalcap(tmp_path))
    assert differing_items(result, theirs) == {}
    for row in rows:
        for ours, name in (
            ("spice", "All"),
            ("spice_object", "Object"),
            ("spice_attribute", "Attribute"),
            ("spice_relation", "Relation"),
        ):
            assert row[ours] == pytest.approx(theirs[row["item"]]["scores"][name]["f"])


REFERENCES = [
    episode(1, "A", "Walk past the red couch. Turn left."),
    episode(2, "A", "Stop at the door."),
]
PREDICTIONS = {1: "Walk past the sofa. Turn left.", 2: "Stop at the table."}


@pytest.mark.slow
def test_only_new_sentences_are_parsed_and_seen_text_needs_no_java(
    tmp_path, cold_cache, caplog, request
):
    caplog.set_level("INFO")
    dataset = write_json(tmp_path / "d.json", REFERENCES)
    with Scorer(dataset) as scorer:
        first = scorer(PREDICTIONS)
        scorer({**PREDICTIONS, 1: "Stop at the table. Wait near the sink."})
    assert [m for m in caplog.messages if "Parsing" in m] == [
        f"Parsing {n} new sentences for SPICE." for n in (5, 1)
    ]
    assert first.items["spice_object"][0].as_py() > 0  # sofa matches couch
    request.getfixturevalue("no_java")
    assert Scorer(dataset)(PREDICTIONS).items == first.items


def test_no_java(cli, cold_cache, no_java, tmp_path):
    command = (
        "score",
        write_json(tmp_path / "p.json", PREDICTIONS),
        "--dataset",
        write_json(tmp_path / "d.json", REFERENCES),
    )
    outcome = cli(*command, "--json")
    assert outcome.err.count("Install Java") == 1
    assert outcome.json["metrics"].keys() == {
        "bleu_1",
        "bleu_2",
        "bleu_3",
        "bleu_4",
        "cider",
        "rouge_l",
    }
    assert cli("sql", "FROM scores WHERE metric LIKE 'spice%'", "--json").json == []
    assert "cider" in cli(*command, "--metrics", "spice,cider").refused("Install Java").out


@pytest.mark.slow
def test_two_scorers_at_once_then_a_damaged_cache(tmp_path, cold_cache):
    folder = tmp_path / "my runs/é"
    files = write_json(folder / "p.json", PREDICTIONS), write_json(folder / "d.json", REFERENCES)
    heavy = "{'torch', 'apache_beam', 'zarr'}"
    code = f"import atexit, sys; atexit.register(lambda: print({heavy} & sys.modules.keys()))\n"
    code += "from wayword.workflows.cli import main; main()"

    def start():
        command = [sys.executable, "-c", code, "score", files[0], "--dataset", files[1], "--json"]
        return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)

    def installed():
        return {
            file: file.stat().st_mtime_ns
            for file in coco_file("").rglob("*")
            if "__pycache__" not in file.parts and file.is_file()
        }

    before = installed()
    outputs = [job.communicate()[0] for job in [start(), start()]]
    for file in cold_cache.glob("scoring/**/*.parquet"):
        file.write_bytes(file.read_bytes()[:-20])
    assert outputs == [start().communicate()[0]] * 2
    assert installed() == before  # so a read-only install works
    result, imported = outputs[0].splitlines()
    assert json.loads(result)["metrics"]["spice"] > 0 and imported == "set()"


@pytest.mark.slow
def test_empty_prediction_and_long_reference(tmp_path):
    long = "Walk past the table and then go through the door. " * 18 + "Stop at the piano."
    dataset = write_json(
        tmp_path / "d.json", [episode(1, "A", long), episode(2, "A", "Stop at the door.")]
    )
    with Scorer(dataset) as scorer:
        rows = scorer({1: "Stop at the piano.", 2: ""}).items.to_pylist()
    assert len(long) > 900 and {"words": ["piano"], "matched": True} in rows[0]["reference_tuples"]
    assert [
        rows[1][name] for name in ("spice", "spice_d", "bleu_4", "cider", "meteor", "rouge_l")
    ] == [0] * 6


def test_endless_sentence_is_refused_by_name(tmp_path):
    with (
        Scorer(write_json(tmp_path / "d.json", REFERENCES), metrics="spice") as scorer,
        pytest.raises(WaywordError, match="prediction 2 has a sentence of 1,200 tokens"),
    ):
        scorer({1: "Stop.", 2: "go to the door " * 300})


def test_parser_out_of_memory_is_an_error_and_not_a_low_score(cold_cache):
    parser = SpiceParser(["-Xmx16m"])
    with pytest.raises(WaywordError, match="OutOfMemoryError"):
        parser.graphs([["go to the door"]], ["item 9"])
    parser.close()


@pytest.mark.parametrize("answer", [(None, [None]), ("(ROOT (VB w))", [None])])
def test_a_sentence_without_a_tree_or_tuples_is_refused_by_name(cold_cache, answer):
    parser = SpiceParser()
    parser._call = lambda method, items: {"split": [["go"]], "parse": [answer]}[method]
    with pytest.raises(WaywordError, match="cannot parse a sentence of item 9"):
        parser.graphs([["go"]], ["item 9"])


def test_cache_merges_its_files(cold_cache):
    for number in range(40):
        assert TextCache("t").fill([str(number)], lambda keys: [[int(k)] for k in keys]) == {
            str(number): [number]
        }
    assert len(list(cold_cache.glob("scoring/t/*"))) < 20
    assert len(TextCache("t").get(map(str, range(40)))) == 40
