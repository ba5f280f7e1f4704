"""Large sources are read in blocks, once, and give what a plain reading gives."""

import gzip
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import assertion, write_lines

from wayword import WaywordError
from wayword.knowledge import conceptnet, glove
from wayword.knowledge.conceptnet import top_facts
from wayword.knowledge.glove import read_vectors
from wayword.workflows.fetch import checks
from wayword.workflows.fetch.catalogue import PublicFile


@pytest.fixture(autouse=True)
def all_files_are_large(monkeypatch, tmp_path):
    monkeypatch.setenv("WAYWORD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("wayword.knowledge.extracts.LARGE_BYTES", 0)
    monkeypatch.setattr("wayword.knowledge.blocks._BLOCK", 50)


def vectors(path, words, *digest):
    return {word: row.tolist() for word, row in read_vectors(path, words, *digest).items()}


def saved(path, lines, end, mark):
    text = mark + end.join(lines)
    path.write_bytes(gzip.compress(text.encode()))
    return path


WORDS = st.sampled_from(["a", "b", "B", "é", ". . .", "sofa"])
SAVING = st.sampled_from(["\n", "\r\n", " \n", "\n\n", "\n \n"]), st.sampled_from(["", "\ufeff"])


@given(st.lists(WORDS, min_size=1), st.sets(WORDS), *SAVING)
@settings(max_examples=40)
def test_vectors_equal_a_plain_reading(tmp_path, rows, wanted, end, mark):
    path = saved(tmp_path / "g", [f"{word} {i} 0.5" for i, word in enumerate(rows)], end, mark)
    plain = {word: [rows.index(word), 0.5] for word in wanted if word in rows}
    assert vectors(path, wanted) == plain


ENDS = st.tuples(st.sampled_from(["en", "en", "enm"]), st.sampled_from("abc"))


@given(st.lists(st.tuples(ENDS, ENDS, st.integers(1, 9))), *SAVING)
@settings(max_examples=40)
def test_facts_equal_a_plain_reading(tmp_path, edges, end, mark):
    edges = [*edges, (("en", "y"), ("en", "z"), 1)]
    lines = [assertion("IsA", *(f"/c/{x}/{term}/n" for x, term in e[:2]), e[2]) for e in edges]
    plain = {}
    for line in lines:
        _, _, *ends, details = line.split("\t")
        if all(one.startswith("/c/en/") for one in ends):
            terms = {one.split("/")[3] for one in ends}
            if "a" in terms and len(terms) == 2:
                (other,) = terms - {"a"}
                plain[other] = max(json.loads(details)["weight"], plain.get(other, 0))
    facts = top_facts(saved(tmp_path / "c", lines, end, mark), ["a"], 9)
    assert {fact.entity: fact.weight for fact in facts} == plain


def test_look_ups_after_fetch_need_no_second_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_LARGE_BYTES", 0)
    rows = saved(tmp_path / "g", ["sink 1 2", "tap 3 4"], "\n", "")
    edges = saved(tmp_path / "c", [assertion("PartOf", "/c/en/tap", "/c/en/sink", 2)], "\n", "")
    (cut := tmp_path / "cut").write_bytes(rows.read_bytes()[:-4])
    assert checks.objection(PublicFile("glove", "g", "", 999), rows) is None
    assert checks.objection(PublicFile("conceptnet", "c", "", 999), edges) is None
    assert "incomplete archive" in checks.objection(PublicFile("glove", "g", "", 999), cut)
    for module in (conceptnet, glove):
        monkeypatch.delattr(module, "line_blocks")
    assert vectors(rows.rename(tmp_path / "moved"), ["tap", "bed"]) == {"tap": [3, 4]}
    assert top_facts(edges, ["sink"], 3) == [("sink", "sink", 0, "part_of", "tap", 2)]


def test_a_changed_source_or_a_damaged_extract_is_read_again(tmp_path):
    for value in (1, 2):
        path = write_lines(tmp_path / "g.txt", [f"sink {value} 0"])
        assert vectors(path, ["sink"]) == {"sink": [value, 0]}
    for extract in (tmp_path / "cache").rglob("*.parquet"):
        extract.write_bytes(extract.read_bytes()[:-20])
    assert vectors(path, ["sink"]) == {"sink": [2, 0]}


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert vectors(write_lines(tmp_path / "g.txt", ["sink 1 2"]), ["sink"]) == {"sink": [1, 2]}
    assert "Cannot write to the cache" in caplog.text


def test_no_extract_is_kept_of_a_bad_or_changing_source(tmp_path):
    good = [assertion("IsA", "/c/en/a", "/c/en/b", 1)] * 3
    with pytest.raises(WaywordError, match="line 5: found 2 of the 5"):
        top_facts(write_lines(tmp_path / "c.csv", [*good, "", "a\tb"]), ["a"], 3)
    with zipfile.ZipFile(path := tmp_path / "g.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("g.txt", "sink 1 2\n" * 20 + "Tap 3\n")
    with pytest.raises(WaywordError, match="line 21: found 1 numbers"):
        vectors(path, ["sink"])
    with pytest.raises(WaywordError, match="changed while it was read"):
        vectors(write_lines(tmp_path / "g.txt", ["sink 1 2"]), ["sink"], iter("ab").__next__)
    assert not list((tmp_path / "cache").rglob("*.par*"))


def test_a_bad_weight_names_its_line(tmp_path):
    lines = [assertion("IsA", "/c/en/a", "/c/en/b", 1), "", "x\t/r/IsA\t/c/en/c\t/c/en/d\t{}"]
    path = write_lines(tmp_path / "c.csv", lines)
    assert top_facts(path, ["a"], 3)
    with pytest.raises(WaywordError, match="line 3: expected JSON"):
        top_facts(path, ["c"], 3)
