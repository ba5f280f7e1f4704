"""`wayword correlate`: files of ratings, the blind sheet, and the statistics."""

import csv
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import episode, write_json

from wayword.scoring import Scorer, publish
from wayword.scoring.ratings import correlation
from wayword.scoring.ratings.correlation import COEFFICIENTS, correlate

SENTENCE = "turn left and walk past the sofa then turn right into the hall and stop"
WORDS = SENTENCE.split()
PATHS = range(101, 113)
RATINGS = dict(zip(PATHS, [1, 2, 1.5, 3, 4, 3, 5, 4.5, 6, 5, 7, 7], strict=True))
PLAIN = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}


@pytest.fixture
def scored(cli, tmp_path):
    """The run ``mine`` says ever more of the reference, and ``other`` says it backwards."""
    references = [episode(n, "AB", " ".join(WORDS), f"=wait by door {n}") for n in PATHS]
    dataset = write_json(tmp_path / "Toy_val_seen.json", references)
    scorer = Scorer(dataset, metrics="bleu_1,rouge_l")
    said = {n: WORDS[: n - 98] for n in PATHS}
    publish(scorer({n: " ".join(said[n][::-1]) for n in PATHS}), "other", "work/scores")
    publish(result := scorer({n: " ".join(said[n]) for n in PATHS}), "mine", "work/scores")
    return result.items


@pytest.mark.filterwarnings("ignore:An input array is")
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=2, max_size=25))
def test_weights_give_what_scipy_gives_for_repeated_items(rows):
    x, y, weights = np.array([(0, 1, 2), *rows]).T
    for author, coefficient in COEFFICIENTS.items():
        expected = PLAIN[author](np.repeat(x, weights), np.repeat(y, weights)).statistic
        with mock.patch.object(correlation, "_ROWS_AT_ONCE", 4):
            (found,) = coefficient(x / 7, y * 1e-6, weights[None].astype(float))
        assert found == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_only_a_really_better_metric_beats_another():
    random = np.random.default_rng(0)
    ratings = random.normal(size=200)
    noisy = {
        name: ratings + random.normal(0, s, 200) for name, s in {"good": 0.3, "poor": 3}.items()
    }
    metrics = noisy | {"twin": 2 * noisy["good"], "ne": -noisy["good"], "flat": np.ones(200)}
    metrics["rare"] = np.where(np.arange(200) < 3, ratings, np.nan)
    found = correlate(metrics, ratings, [str(n) for n in range(200)], ["ne"])
    assert {name: c.beats for name, c in found.items()} == {
        "good": ["poor"],
        "twin": ["poor"],
        "ne": ["poor"],
        "poor": [],
        "flat": [],
    }
    fisher = stats.pearsonr(noisy["poor"], ratings).confidence_interval()
    assert found["poor"].intervals["pearson"] == pytest.approx(fisher, abs=0.04)
    assert found["ne"].values["kendall"] < 0 and np.isnan(found["flat"].values["pearson"])


def test_more_ratings_of_the_same_paths_do_not_narrow_an_interval():
    ratings, values = np.random.default_rng(0).normal(size=(2, 30))
    paths = [str(n) for n in range(30)]
    once = correlate({"m": values}, ratings, paths)["m"]
    thrice = correlate({"m": np.tile(values, 3)}, np.tile(ratings, 3), paths * 3)["m"]
    assert thrice.intervals["pearson"] == pytest.approx(once.intervals["pearson"])


def rows(pattern):
    return "".join(pattern.format(n=n, r=r, low=r - 1, high=r + 1) for n, r in RATINGS.items())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("path_id,rating\n" + rows("{n},{r}\n"), []),
        ("\ufeffOur study\r\n\r\nPath ID;Quality\r\n" + rows("{n};{r}\r\n").replace(".", ","), []),
        ("id,rater,rating\n" + rows("{n},1,{low}\n{n},2,{high}\n{n},3,\n"), []),
        (
            "route\tann\tbo\n" + rows("{n}\t{low}\t{high}\n"),
            ["--id-column=route", "--field=ann,bo"],
        ),
        (json.dumps(RATINGS), []),
        (rows('{{"path_id": {n}, "scores": [{low}, {high}]}}\n'), []),
    ],
)
def test_ratings_as_people_save_them(cli, scored, text, options):
    Path("ratings.txt").write_bytes(text.encode())
    found = cli("correlate", "mine", "ratings.txt", "--json", *options).json
    assert list(found) == ["bleu_1", "rouge_l"]
    for author, plain in PLAIN.items():
        expected = plain(scored["rouge_l"].to_pylist(), list(RATINGS.values())).statistic
        row = found["rouge_l"]
        assert row[author] == pytest.approx(expected) and row["items"] == 12
        assert row[f"{author}_low"] < expected <= row[f"{author}_high"]


@pytest.mark.parametrize(
    ("run", "text", "words"),
    [
        ("mine", "id,rating\n999,3\n" + rows("{n},{r}\n"), ["999", "no scored item"]),
        ("mine", "instr_id,path_id,rating\n" + rows("{n}_7,{n},{r}\n"), ["101_7"]),
        ("mine", "id,rater,quality\n" + rows("{n},1,{r}\n"), ["rater, quality", "--field"]),
        ("mine", "id,rating\n101,good\n" + rows("{n},{r}\n"), ["item 101", "'good'"]),
        ("mine", "id;rating\n101;1,250\n" + rows("{n};{r}\n"), ["item 101", "'1,250'"]),
        ("mine", "id,rating\n" + rows("{n},4\n"), ["Every rating is 4"]),
        ("mine", "id,rating\n101,1\n102,2\n", ["5 paths or more"]),
        ("mine,other", "id,rating\n" + rows("{n},{r}\n"), ["stands for 2"]),
    ],
)
def test_doubtful_ratings_are_refused(cli, scored, run, text, words):
    Path("ratings.csv").write_text(text)
    cli("correlate", run, "ratings.csv").refused(*words)


def test_labelled_spans_rate_only_the_instruction_that_they_are_of(cli, scored):
    labelled = {
        str(n): {
            "original_instr": text,
            "heading": n / 100,
            "id2label": {str(k): 1 if k < n - 100 else -(k % 2) for k in range(12)},
        }
        for n, text in zip(PATHS, scored["text"].to_pylist(), strict=True)
    }
    write_json(Path("spans.json"), labelled)
    expected = stats.pearsonr(scored["bleu_1"].to_pylist(), list(PATHS)).statistic
    found = cli("correlate", "mine", "spans.json", "--json").json
    assert found["bleu_1"]["pearson"] == pytest.approx(expected)
    cli("correlate", "other", "spans.json").refused("another instruction")


def test_a_blind_sheet_is_filled_in_and_read_back(cli, scored):
    write = "correlate", "mine,other", "--sheet=sheet.csv", "--count=10"
    assert cli(*write, "--json").json["items"] == 20
    text = Path("sheet.csv").read_text(encoding="utf-8-sig")
    assert "mine" not in text and "other" not in text and ",=wait" not in text
    sheet = list(csv.DictReader(text.splitlines()))
    ours = [row["instruction"] in scored["text"].to_pylist() for row in sheet]
    assert sum(ours) == 10 and ours[::2] != [True] * 10 and ours[:10] != [True] * 10
    with Path("sheet.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sheet[0], delimiter=";")
        writer.writeheader()
        for row, is_ours in zip(sheet[:-1], ours, strict=False):
            writer.writerow(row | {"rating": len(row["instruction"].split()) * (1 + 2 * is_ours)})
        writer.writerow(sheet[-1])

    outcome = cli("correlate", "mine,other", "sheet.csv", "--json")
    assert outcome.json["rouge_l"]["items"] == 19 and outcome.json["rouge_l"]["pearson"] > 0.9
    assert outcome.json["rouge_l"]["beats"] == ["bleu_1"] and "1 rows have no" in outcome.err
    assert "rouge_l" in cli("correlate", "mine,other", "sheet.csv", "--format=csv").out
    cli("correlate", "mine", "sheet.csv").refused("Name every run")
    cli(*write).refused("--replace")
    cli(*write[:2], "--sheet=more.csv").refused("Only 12 paths")
