import gzip
import sqlite3
import subprocess
import sys

import pytest
from toy import assertion, write_lines

from wayword import WaywordError
from wayword.knowledge.conceptnet import top_facts
from wayword.knowledge.glove import read_vectors
from wayword.knowledge.labels import concepts


def load_database(assertions, database):
    # conceptnet-lite keeps one database for each process.
    code = (
        "import sys, conceptnet_lite.db as d; d.load_dump_to_db(*sys.argv[1:], delete_dump=False)"
    )
    subprocess.run(
        [sys.executable, "-c", code, assertions, database], check=True, capture_output=True
    )
    return database


@pytest.fixture(params=["assertions", "database"])
def conceptnet(request, tmp_path):
    def make(*rows):
        path = write_lines(tmp_path / "edges.csv", (assertion(*row) for row in rows))
        return (
            path if request.param == "assertions" else load_database(path, tmp_path / "my #1?.db")
        )

    return make


def test_only_english_facts_are_kept(conceptnet):
    path = conceptnet(
        ("ExternalURL", "/c/en/sink", "http://example.org/sink", 9),
        ("Synonym", "/c/fr/évier", "/c/en/sink", 8),
        ("RelatedTo", "/c/en/sink/v", "/c/en/sink/n", 7),
        ("AtLocation", "/c/en/sink/n", "/c/en/kitchen", 1),
    )
    assert top_facts(path, ["sink", "unicorn"], 5) == [
        ("sink", "sink", 0, "at_location", "kitchen", 1)
    ]


def test_ranking_directions_senses_and_aliases(conceptnet):
    path = conceptnet(
        ("UsedFor", "/c/en/tv", "/c/en/news", 1),
        ("AtLocation", "/c/en/tv/n", "/c/en/living_room", 1),
        ("AtLocation", "/c/en/tv", "/c/en/bar", 1),
        ("PartOf", "/c/en/screen", "/c/en/tv", 0.5),
        ("PartOf", "/c/en/screen/n", "/c/en/tv/n", 2),
    )
    facts = top_facts(path, ["television,tv"], 3)
    assert [(f.entity, f.weight) for f in facts] == [("screen", 2), ("bar", 1), ("living_room", 1)]
    assert concepts("T-shirt, t shirt,tee") == ["t_shirt", "tee"]


def test_empty_conceptnet_is_an_error(tmp_path):
    (tmp_path / "empty.db").touch()
    with sqlite3.connect(tmp_path / "tables.db") as database:
        database.executescript("CREATE TABLE language(id, name); CREATE TABLE edge(id)")
    for name in ("empty.db", "tables.db"):
        with pytest.raises(WaywordError, match="no English ConceptNet edge"):
            top_facts(tmp_path / name, ["sink"], 3)


@pytest.mark.slow
def test_real_assertions_and_database_agree(data, tmp_path):
    text = gzip.decompress((data / "knowledge/conceptnet-vg-assertions.csv.gz").read_bytes())
    (tmp_path / "edges.csv").write_bytes(
        text + (data / "knowledge/conceptnet-official-sample.csv").read_bytes()
    )
    labels = [*(data / "knowledge/vg_objects_vocab.txt").read_text().splitlines(), "test"]
    facts = top_facts(tmp_path / "edges.csv", labels, 20)
    assert len({fact.label for fact in facts}) > 1000
    assert facts == top_facts(load_database(tmp_path / "edges.csv", tmp_path / "c.db"), labels, 20)


@pytest.mark.parametrize("header", [[], ["5 2"]])
def test_glove_tokens_with_spaces(tmp_path, header):
    rows = [". . . 1 2", "at name@example.org 3 4", "a\xa0b 5 6", "at 7 8", "at 9 9"]
    vectors = read_vectors(
        write_lines(tmp_path / "g.txt", header + rows), ["at", ". . .", "a\xa0b", "no"]
    )
    assert {w: v.tolist() for w, v in vectors.items()} == {
        ". . .": [1, 2],
        "a\xa0b": [5, 6],
        "at": [7, 8],
    }


@pytest.mark.parametrize("rows", [["a 1 2", "b 3"], ["a 1", "b 2 3"], ["a 1 2", "b 3 x"]])
def test_bad_glove_row_names_its_line(tmp_path, rows):
    with pytest.raises(WaywordError, match=r"g\.txt, line 2"):
        read_vectors(write_lines(tmp_path / "g.txt", rows), ["b"])


def test_build_reports_coverage(cli, line):
    row = '{"scan": "s", "viewpoint": "A", "view": 0, "label": "%s", "score": 1}'
    write_lines(line.folder / "d.jsonl", [row % "sink", row % "unicorn"])
    write_lines(line.folder / "c.csv", [assertion("AtLocation", "/c/en/sink", "/c/en/kitchen", 1)])
    write_lines(line.folder / "g.txt", ["sink 1 2", "at 3 4", "location 5 6"])
    sets = "detections.file=d.jsonl", "knowledge.conceptnet=c.csv", "knowledge.glove=g.txt"
    coverage = cli(*line.command("build", *sets)).json["coverage"]
    assert coverage["labels_without_facts"] == ["unicorn"]
    assert coverage["words_without_vectors"] == ["kitchen"]
    write_lines(line.folder / "g.txt", ["sink 1 2", "kitchen 3 4"])
    report = cli(*line.command("build", *sets)).json
    assert [table for table, counts in report["tables"].items() if counts["built"]] == ["vectors"]
