import gzip

import pytest

from wayword.scoring.metrics.meteor.paraphrases import write_paraphrases

ENTRIES = [
    ("go on", "continue"),
    ("go on", "on go"),
    ("go on", "walk"),
    ("halt", "stop"),
    ("stop", "wait here"),
    ("stop", "halt"),
]


@pytest.fixture
def official(tmp_path, monkeypatch, cold_cache):
    file = tmp_path / "paraphrase-en.gz"
    file.write_bytes(gzip.compress("".join(f"0.5\n{a}\n{b}\n" for a, b in ENTRIES).encode()))
    monkeypatch.setattr("wayword.scoring.metrics.meteor.paraphrases.coco_file", lambda _: file)
    # Blocks then end inside entries.
    monkeypatch.setattr("wayword.scoring.metrics.meteor.paraphrases._BLOCK", 24)
    return file


def kept(texts, folder):
    write_paraphrases(texts, folder / "kept.gz")
    lines = gzip.decompress((folder / "kept.gz").read_bytes()).decode().splitlines()
    return list(zip(lines[1::3], lines[2::3], strict=True))


@pytest.mark.parametrize(
    "texts", [["go on and stop", "walk , continue , wait here"], ["here wait stop"], [""], ["x"]]
)
def test_only_phrases_of_the_texts_are_kept_in_order(official, tmp_path, texts):
    joined = " | ".join(["", *texts, ""])
    assert kept(texts, tmp_path) == [e for e in ENTRIES if all(f" {p} " in joined for p in e)]


def test_the_table_is_converted_once_and_again_if_damaged(official, cold_cache, tmp_path):
    first = kept(["halt stop"], tmp_path)
    (cached,) = cold_cache.rglob("paraphrases.parquet")
    cached.write_bytes(cached.read_bytes()[:-20])
    assert kept(["halt stop"], tmp_path) == first
    official.unlink()
    assert kept(["halt stop"], tmp_path) == first == [("halt", "stop"), ("stop", "halt")]
