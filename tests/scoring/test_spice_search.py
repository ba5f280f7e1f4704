"""Our search against CoreNLP's own, in one JVM."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import episode, write_json

from wayword.scoring import Scorer
from wayword.scoring.jars import PARSER
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.protocols import prepare

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def parser():
    yield (made := SpiceParser())
    made.close()


def assert_same_trees(parser, texts):
    sentences = [sentence for text in parser._call("split", texts) for sentence in text]
    ours = [tree for tree, _ in parser._call("parse", [(sentence, []) for sentence in sentences])]
    assert ours == parser._call("official_trees", sentences)


def test_real_instructions(parser, data):
    items = json.loads((data / "r2r/R2R_val_seen.json").read_text())
    texts = random.Random(0).sample([text for item in items for text in item["instructions"]], 30)
    assert_same_trees(parser, prepare(texts[:20], "r2r") + texts[20:])


WORDS = st.one_of(
    st.sampled_from(
        [
            "go",
            "the",
            "and",
            "left",
            "of",
            "door",
            "stairs",
            "to",
            ",",
            "(",
            ")",
            "'",
            "-",
            ";",
            "colour",
            "Walk",
            "TV",
        ]
    ),
    st.text("abZ-19é@$", min_size=1, max_size=6),
    st.integers(0, 3000).map(str),
)


@given(st.lists(st.lists(WORDS, min_size=1, max_size=9), min_size=1, max_size=8))
@settings(max_examples=40)
def test_unknown_words_digits_and_single_words_in_batches(parser, texts):
    assert_same_trees(parser, [" ".join(words) for words in texts])


def test_sentences_that_parse_only_when_any_tag_is_allowed(parser):
    assert_same_trees(
        parser, ["the .", "the the", "of the , the", "go to the .", "and the .$. the"]
    )


def test_a_sentence_keeps_its_tree_at_a_new_position(parser):
    ((tree, tuples),) = parser._call("parse", [("a red sofa is near its lamp .", [0, 3])])
    placed = [(position, "a red sofa is near its lamp .", tree) for position in (0, 3)]
    assert parser._call("tuples", placed) == tuples
    assert ["sofa", "red"] in tuples[0]


@given(st.sampled_from(["door", "left and", "of the room", "go ,", "in", "zq"]), st.integers(2, 7))
@settings(max_examples=25)
def test_repeats_whose_trees_tie(parser, phrase, count):
    assert_same_trees(parser, [f"{phrase} " * count + "door"])


def test_a_damaged_grammar_is_exported_again_and_spice_is_a_reward(cold_cache, tmp_path):
    (file := cold_cache / "scoring" / PARSER / "grammar.npz").parent.mkdir(parents=True)
    file.write_bytes(b"PK\x03\x04 cut short")
    dataset = write_json(tmp_path / "d.json", [episode(1, "AB", "Turn left at the red sofa.")])
    with Scorer(dataset, metrics="spice,spice_d") as scorer:
        texts = ["Turn left at the red sofa.", "Turn right at the red sofa.", "Wait."]
        rewards = scorer.rewards([1, 1, 1], texts)
    assert 1 == rewards["spice_d"][0] > rewards["spice_d"][1] > rewards["spice_d"][2] == 0
    assert file.stat().st_size > 1e6
