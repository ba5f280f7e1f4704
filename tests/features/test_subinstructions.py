from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.datasets.fgr2r import Chunked, agreement, read_fgr2r
from wayword.features.language.chunker import chunk_starts
from wayword.features.language.parsers import open_parser, stanza_words
from wayword.features.language.subinstructions import split_sentences, subinstruction_spans
from wayword.features.text import tokenize


@pytest.fixture(scope="module")
def parser():
    with closing(open_parser("corenlp")) as opened:
        yield opened


def stanza_document(*sentences):
    from stanza.utils.conll import CoNLL

    blocks = [
        "\n".join(
            "\t".join([str(i), text, *"____", head, relation, *"__"])
            for i, (text, head, relation) in enumerate((w.split("/") for w in sentence.split()), 1)
        )
        for sentence in sentences
    ]
    return CoNLL.conll2doc(input_str="\n\n".join(blocks) + "\n\n")


@pytest.mark.parametrize(
    ("sentences", "starts"),
    [
        (["Exit/0/root it/1/obj and/4/cc climb/1/conj stairs/4/obj ./1/punct"], [0, 2]),
        (["Turn/0/root left/1/advmod and/4/cc climb/1/conj stairs/4/obj"], [0]),
        (["Pass/0/root beds/1/obj and/4/cc chairs/2/conj"], [0]),
        (
            [
                "Exit/0/root it/1/obj ./1/punct",
                "Stop/0/root ./1/punct",
                "Wait/0/root here/1/advmod",
            ],
            [0, 5],
        ),
        (["Stop/0/root", "Exit/0/root it/1/obj"], [0]),
    ],
)
def test_chunker_on_stanza_documents(sentences, starts):
    assert chunk_starts(stanza_words(stanza_document(*sentences))) == starts


def test_corenlp_chunks(parser):
    text = "Walk out of the bathroom and go into the living room. Wait there."
    (spans,) = subinstruction_spans([text], parser)
    assert [" ".join(tokenize(text)[a:b]) for a, b in spans] == [
        "walk out of the bathroom",
        "and go into the living room .",
        "wait there .",
    ]


@given(
    st.lists(
        st.sampled_from(["turn", "left", "and", "the", "door", ".", ",", "(", "é", "go"]),
        max_size=14,
    )
)
def test_spans_cover_the_tokens(parser, words):
    text = " ".join(words)
    (spans,) = subinstruction_spans([text], parser)
    assert [i for a, b in spans for i in range(a, b)] == list(range(len(tokenize(text))))
    assert all(a < b for a, b in spans)


def test_decimal_point_does_not_end_a_sentence():
    assert len(split_sentences(tokenize("Go 3.5 metres. Stop!"))) == 2


def test_agreement_aligns_lemmas():
    reference = Chunked(
        None,
        "Using stairs, go up and wait there.",
        [["use", "stair"], ["go", "up"], ["and", "wait", "there"]],
        [],
    )
    assert agreement([reference], [[(0, 3), (3, 5), (5, 9)]]) == (1, 1)
    assert agreement([reference], [[(0, 5), (5, 9)]]) == (pytest.approx(2 / 3), 0)


def test_fgr2r_literal_is_not_run(tmp_path):
    item = episode(1, "AB") | {"new_instructions": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    with pytest.raises(WaywordError, match="path 1: new_instructions"):
        read_fgr2r(write_json(tmp_path / "f.json", [item]))
    assert not (tmp_path / "ran").exists()


def test_agreement_with_fgr2r(data, parser):
    references = read_fgr2r(data / "fgr2r/FGR2R_val_seen.json")
    found = agreement(references, subinstruction_spans([r.text for r in references], parser))
    assert found.boundary_f1 >= 0.85 and found.equal_count >= 0.70
