"""Text metrics against pycocoevalcap, and known values."""

import gzip
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.text import tokenize
from wayword.scoring import Scorer, ngrams
from wayword.scoring.directions import best_reference, in_order, load_lexicon
from wayword.scoring.metrics.meteor.statistics import meteor, meteor_statistics
from wayword.scoring.ngrams import bleu, common_lengths, ngram_scores, rouge_l
from wayword.scoring.protocols import prepare

NGRAMS = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "cider", "rouge_l"]
texts = st.lists(st.sampled_from("abc."), max_size=9).map(" ".join)


@pytest.fixture(scope="module")
def official_meteor():
    return Meteor()


def official(candidates, references, *scorers):
    """Return each metric's corpus value and item values."""
    truth, found = dict(enumerate(references)), {i: [text] for i, text in enumerate(candidates)}
    results = dict(
        zip(NGRAMS, zip(*Bleu(4).compute_score(truth, found, verbose=0), strict=True), strict=False)
    )
    for scorer in (Cider(), Rouge(), *scorers):
        results[scorer.method().lower().replace("rouge", "rouge_l")] = scorer.compute_score(
            truth, found
        )
    return results


@given(
    st.lists(
        st.tuples(texts, st.lists(texts.filter(bool), min_size=1, max_size=3)),
        min_size=1,
        max_size=5,
    )
)
def test_ngram_metrics_equal_pycocoevalcap(items):
    candidates, references = zip(*items, strict=True)
    theirs = official(candidates, references)
    ours = ngram_scores(candidates, range(len(items)), references)
    for order in range(1, 5):
        assert bleu(ours.bleu_statistics, order) == pytest.approx(
            theirs[f"bleu_{order}"][1], abs=1e-12
        )
        assert bleu(ours.bleu_statistics.sum(axis=0), order) == pytest.approx(
            theirs[f"bleu_{order}"][0], abs=1e-12
        )
    assert ours.cider == pytest.approx(theirs["cider"][1], abs=1e-12)
    assert [rouge_l(*item) for item in items] == pytest.approx(theirs["rouge_l"][1], abs=1e-12)


@pytest.mark.slow
def test_meteor_edge_cases_equal_the_jar(official_meteor):
    references = [
        ["walk up the stairs", "go to the u.s. flag"],
        ["stop by the couch ."],
        ["wait in the well-lit café"],
        ["go left"],
    ]
    candidates = ["walk up the stairs", "", "stop at the well lit café", "zebra"]
    corpus, items = official(candidates, references, official_meteor)["meteor"]
    statistics = meteor_statistics(candidates, references)
    assert meteor(statistics) == pytest.approx(items, abs=1e-12)
    assert meteor(statistics.sum(axis=0)) == pytest.approx(corpus, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["r2r", "coco"])
def test_each_item_equals_pycocoevalcap(data, protocol, official_meteor, tmp_path, monkeypatch):
    scorer = Scorer(
        data / "r2r/R2R_val_unseen.json", metrics=[*NGRAMS, "meteor"], protocol=protocol
    )
    result = scorer(data / "outputs/sf_origin_val_unseen.json.gz")
    groups = [[row["text"], *row["reference_texts"]] for row in result.items.to_pylist()]
    if protocol == "r2r":
        groups = [[" ".join(tokenize(text)) for text in group] for group in groups]
    else:
        # Its tokeniser writes beside its own file, so it runs from a copy.
        copy = shutil.copytree(
            ptbtokenizer.os.path.dirname(ptbtokenizer.__file__), tmp_path / "ptb"
        )
        monkeypatch.setattr(ptbtokenizer, "__file__", str(copy / "ptbtokenizer.py"))
        captions = {
            i: [{"caption": " ".join(t.split())} for t in group] for i, group in enumerate(groups)
        }
        groups = list(ptbtokenizer.PTBTokenizer().tokenize(captions).values())
    theirs = official([g[0] for g in groups], [g[1:] for g in groups], official_meteor)
    for name, (corpus, items) in theirs.items():
        np.testing.assert_allclose(result.items[name], items, atol=1e-9, err_msg=name)
        assert result.metrics[name] == pytest.approx(corpus, abs=1e-9)


@pytest.mark.parametrize(
    "name", ["sf_origin_val_seen", "sf_origin_val_unseen", "sf_BLEU300_val_unseen"]
)
def test_recorded_values(data, name):
    expected = json.loads((data / "expected/text_metrics.json").read_text())[name]
    totals = expected.pop("direction_totals", None)
    result = Scorer(data / f"r2r/R2R_{name.split('_', 2)[2]}.json", metrics=expected)(
        data / f"outputs/{name}.json.gz"
    )
    assert result.metrics == pytest.approx(expected, abs=1e-9)
    if totals:
        said, wanted = (
            result.items[f"{side}_phrases"].combine_chunks().flatten()
            for side in ("candidate", "reference")
        )
        assert totals == {
            "candidate": len(said),
            "reference": len(wanted),
            "matched": said.field("matched").true_count,
        }


@pytest.mark.parametrize(
    ("name", "split", "items"),
    [("lana_train_spice_input", "train", 4675), ("t5_clip_val_seen_11_per_path", "val_seen", 3740)],
)
def test_other_systems_score_as_they_are(data, name, split, items):
    result = Scorer(data / f"r2r/R2R_{split}.json", metrics=NGRAMS)(
        data / f"outputs/{name}.json.gz"
    )
    content = json.loads(gzip.decompress((data / f"outputs/{name}.json.gz").read_bytes()))
    given = (
        [i["test"] for i in content]
        if split == "train"
        else [i["generated_instr"] for i in content.values()]
    )
    assert len(result.items) == items and sorted(result.items["text"].to_pylist()) == sorted(given)
    assert 0.1 < result.metrics["bleu_4"] < 0.6


PREDICTIONS = {1: "walk past the sofa and stop", 2: "go up the stairs", 3: "turn left at the door"}


def split_of(path, first="walk past the couch and then stop"):
    others = (
        episode(2, "A", "go up the steps", "climb the stairs"),
        episode(3, "A", "turn left by the door"),
    )
    return write_json(path, [episode(1, "A", first), *others])


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["r2r", "coco"])
def test_line_breaks_and_bars(tmp_path, protocol):
    def score(first):
        scorer = Scorer(
            split_of(tmp_path / "d.json", first), metrics=[*NGRAMS, "meteor"], protocol=protocol
        )
        return scorer(PREDICTIONS).items.select([*NGRAMS, "meteor"]).to_pylist()

    clean = score("walk past the couch and then stop")
    assert score("walk past\r\nthe couch\u2028and then\x85stop") == clean
    barred = score("walk past ||| the couch and then stop")
    assert barred[1:] == clean[1:] and 0 < barred[0]["meteor"] < clean[0]["meteor"]


def test_coco_tokens_do_not_depend_on_the_next_text():
    assert prepare(["Go to room B.", "The end (no.", "5) <b", "x> here"], "coco")[:2] == [
        prepare(["Go to  room B. "], "coco")[0],
        "the end -lrb- no",
    ]


def test_order_and_company_change_no_score(tmp_path):
    scorer = Scorer(split_of(tmp_path / "d.json"), metrics=NGRAMS)
    whole = scorer(PREDICTIONS)
    assert scorer(dict(reversed(PREDICTIONS.items()))).items[::-1] == whole.items
    alone = scorer({2: PREDICTIONS[2]}, partial=True)
    assert alone.metrics["cider"] == whole.items["cider"][1].as_py() > 0
    assert "partial" in alone.signature and alone.to_json()["partial"]


def test_candidates_share_their_paths_weight(tmp_path):
    scorer = Scorer(split_of(tmp_path / "d.json"), metrics=NGRAMS)
    repeated = scorer({**PREDICTIONS, "1_1": PREDICTIONS[1], "1_7": PREDICTIONS[1]})
    assert repeated.metrics == pytest.approx(scorer(PREDICTIONS).metrics)
    assert repeated.combination.startswith("5 candidates for 3 paths")


@given(st.lists(st.sampled_from("lra"), max_size=8), st.lists(st.sampled_from("lra"), max_size=8))
def test_in_order_is_a_longest_common_subsequence(said, wanted):
    pairs = [(i, j) for i, j in enumerate(in_order(said, wanted)) if j is not None]
    assert all(said[i] == wanted[j] for i, j in pairs)
    assert [j for _, j in pairs] == sorted({j for _, j in pairs})
    assert [len(pairs)] == common_lengths(said, [wanted])


def test_phrases_and_best_reference():
    find = load_lexicon("r2r", "r2r").find
    assert [p.direction for p in find("go left , turning left , make a right turn around it")] == [
        "right",
        "around",
    ]
    assert best_reference(find("turn left"), [find("turn right"), find("walk")]) == 0
    assert best_reference(find("turn left"), [find("turn left turn right"), find("veer left")]) == 1


def test_urbanwalk_lexicon_finds_every_turn(data):
    lexicon = load_lexicon("urbanwalk", "r2r")
    for text in prepare(
        (data / "outputs/urbanwalk_instructions_sample.txt").read_text().splitlines(), "r2r"
    ):
        assert len(lexicon.find(text)) == text.count("turn ") - text.count("turn around")


def test_own_lexicon(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('Left = ["Hang a left", "hang"]\n')
    assert [tuple(p) for p in load_lexicon(path, "r2r").find("now hang a left")] == [
        (1, "hang a left", "left")
    ]
    path.write_text('left = ["go"]\nright = ["GO"]\n')
    with pytest.raises(WaywordError, match="both left and right"):
        load_lexicon(path, "r2r")


@given(st.lists(st.lists(st.text("ab ", max_size=24), min_size=2, max_size=4), min_size=1))
def test_blocks_of_any_size_give_the_same_ngram_scores(groups):
    arguments = [g[0] for g in groups], range(len(groups)), [g[1:] for g in groups]
    whole = ngrams.ngram_scores(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ngrams, "_TOKENS_AT_ONCE", 5)
        cut = ngrams.ngram_scores(*arguments)
    assert cut.bleu_statistics.tolist() == whole.bleu_statistics.tolist()
    assert cut.cider == pytest.approx(whole.cider)
