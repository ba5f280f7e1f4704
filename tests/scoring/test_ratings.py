"""`wayword correlate`: files of ratings, and the statistics."""

import json
from collections import Counter
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import episode, write_json

from wayword.features.support.files import fingerprint
from wayword.scoring import Scorer, publish
from wayword.scoring.ratings.correlation import COEFFICIENTS, correlate, kendall
from wayword.scoring.ratings.study import krippendorff_alpha, system_means
from wayword.scoring.storage.tables import list_scorings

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
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 20)), min_size=3, max_size=25))
def test_coefficients_are_scipys_with_and_without_each_item(rows):
    x, y = np.array(rows).T
    for author, coefficient in COEFFICIENTS.items():
        found = coefficient(x / 7, y * 1e-6, np.arange(len(x)))
        assert found.value == pytest.approx(PLAIN[author](x, y).statistic, abs=1e-9, nan_ok=True)
        if author != "spearman":
            without = PLAIN[author](x[1:], y[1:]).statistic
            assert found.left_out[0] == pytest.approx(without, abs=1e-6, nan_ok=True)


def test_kendalls_variance_by_chance_is_that_of_all_permutations():
    x, y = np.array([0, 0, 0, 1, 2, 2.0]), np.array([1, 1, 2, 3, 4, 4.0])
    taus = [kendall(x, np.array(order), np.arange(6)).value for order in permutations(y)]
    assert kendall(x, y, np.arange(6)).chance / 5 == pytest.approx(np.var(taus))


RANDOM_RATINGS = {
    "even": lambda random, paths: random.integers(1, 8, len(paths)),
    "by path": lambda random, paths: (
        random.integers(1, 6, len(paths))[paths] + random.integers(2, size=len(paths))
    ),
    "mostly top": lambda random, paths: 7 - random.binomial(5, 0.06, len(paths)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RANDOM_RATINGS)
@pytest.mark.parametrize(("count", "each"), [(8, 1), (16, 1), (10, 3), (60, 2)])
def test_random_ratings_give_a_finding_in_at_most_one_study_in_twenty(count, each, kind):
    random, paths, studies = np.random.default_rng(0), np.repeat(np.arange(count), each), 200
    draw, findings = partial(RANDOM_RATINGS[kind], random), Counter()
    for _ in range(studies):
        metrics = {f"all but {k}": (random.permutation(count) >= k)[paths] * 1.0 for k in (1, 2)}
        metrics["skewed"] = random.lognormal(0, 2, len(paths))
        metrics["by path"] = random.normal(size=count)[paths] + random.normal(0, 0.3, len(paths))
        if np.ptp(ratings := draw(paths) * 1.0):
            found = correlate(metrics, ratings, list(map(str, paths)))
            findings["beats"] += any(c.beats for c in found.values())
            for name, c in found.items():
                findings.update((name, a) for a, (low, up) in c.intervals.items() if low * up > 0)
        runs = {run: dict(enumerate(draw(paths).reshape(count, each).tolist())) for run in "ab"}
        findings["systems"] += system_means(runs)[-1].p < 0.05
    # An exact test passes this bound in 999 of 1,000 such simulations.
    assert max(findings.values()) <= stats.binom.ppf(0.999, studies, 0.05), findings
    assert findings.total() <= 0.05 * studies * (3 * len(metrics) + 2)


@pytest.mark.slow
def test_intervals_hold_a_true_correlation_and_still_exclude_0():
    random, paths = np.random.default_rng(0), list(map(str, range(40)))
    truth = {"pearson": 0.6, "spearman": 6 / np.pi * np.arcsin(0.3)}
    truth["kendall"] = 2 / np.pi * np.arcsin(0.6)
    held, positive = Counter(), Counter()
    for x, noise in random.normal(size=(400, 2, 40)):
        intervals = correlate({"m": x}, 0.6 * x + 0.8 * noise, paths)["m"].intervals
        held.update(a for a, (low, high) in intervals.items() if low < truth[a] < high)
        positive.update(a for a, (low, _) in intervals.items() if low > 0)
    assert all(held[author] >= 372 and positive[author] >= 360 for author in truth)


def test_a_correlation_that_rests_on_one_path_has_no_interval_and_beats_nothing():
    ratings = np.array([2, 3, 5, 4, 7, 6, 3, 5, 4, 7, 2, 6, 5, 3, 4, 6.0])
    metrics = {"turns": np.append(0, np.ones(15)), "backwards": -ratings + np.arange(16) / 9}
    found = correlate(metrics, ratings, list(map(str, range(16))))["turns"]
    assert found.values["pearson"] > 0.3 and not found.beats
    assert np.isnan(list(found.intervals.values())).all()


def test_systems_are_compared_on_the_paths_that_both_have():
    a, b = np.random.default_rng(0).integers(1, 8, (2, 12)).tolist()
    runs = {"a": {str(n): [r - 1, r + 1] for n, r in enumerate(a)}}
    runs["b"] = {str(n): [r] for n, r in enumerate(b[:10])}
    first, _, lead = system_means(runs)
    assert (first.low, first.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    test = stats.ttest_rel(b[:10], a[:10])
    assert lead[:3] == ("b", "a", 10)
    assert lead[4:] == pytest.approx((*test.confidence_interval(), test.pvalue))


def test_agreement_is_krippendorffs_alpha_by_its_definition():
    items = [[1, 2], [3, 3, 4], [7], [5, 7, 6, 6], [2, 2]]
    several = [own for own in items if len(own) > 1]
    values = [rating for own in several for rating in own]

    def apart(own):
        return sum((a - b) ** 2 for a, b in permutations(own, 2)) / (len(own) - 1)

    assert krippendorff_alpha(items) == pytest.approx(1 - sum(map(apart, several)) / apart(values))
    assert np.isnan(krippendorff_alpha([[1], [2]]))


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
    assert found["poor"].intervals["pearson"] == pytest.approx(fisher, abs=0.02)
    assert found["ne"].values["kendall"] < 0 and np.isnan(found["flat"].values["pearson"])


def test_more_ratings_of_the_same_paths_do_not_narrow_an_interval():
    ratings, values = np.random.default_rng(0).normal(size=(2, 30))
    paths = [str(n) for n in range(30)]
    once = correlate({"m": values}, ratings, paths)["m"]
    thrice = correlate({"m": np.tile(values, 3)}, np.tile(ratings, 3), paths * 3)["m"]
    assert thrice.intervals["pearson"] == pytest.approx(once.intervals["pearson"])


def rows(pattern):
    return "".join(
        pattern.format(n=n, r=r, low=r - 1, high=r + 1, no=8 - r, said=" ".join(WORDS[: n - 98]))
        for n, r in RATINGS.items()
    )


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
        ("id,arm,rating\n" + rows("{n},Mine,{r}\n{n},theirs,{no}\n9,theirs,1\n"), []),
        ("id,model,rating\n" + rows("{n},A,{r}\n{n},B,{no}\n"), ["--where=Model=A"]),
        ("id,who,rating\n" + rows("{n},ann,{low}\n{n},bo,{high}\n"), ["--ignore=who"]),
        ("id,worker,sure,rating\n" + rows("{n},a,1,{low}\n{n},b,2,{high}\n"), []),
        ("id,shown,scan,rating\n" + rows("{n},{said}.,s,{r}\n"), []),
        ("id,rating,comment\n" + rows("{n},{r},I gave it {r} at {n}\n"), []),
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
        ("mine", "id,quality,seconds\n" + rows("{n},Agree,{r}\n"), ["quality, seconds"]),
        ("mine", "id,rater,verdict\n" + rows("{n},{n},bad\n"), ["rater, verdict", "--field"]),
        ("mine", "id,annotator\n" + rows("{n},{n}\n"), ["annotator", "--field"]),
        ("mine", "id,system,rating\n" + rows("{n},B,{r}\n"), ["--where system=B"]),
        ("mine", "id,arm,rating\n" + rows("{n},0,{r}\n{n},1,{no}\n"), ["--where arm=0"]),
        ("mine", "id,rater,arm,rating\n" + rows("{n},1,A,1\n{n},2,B,{r}\n"), ["--ignore arm"]),
        ("mine", "id,scan,rating\n" + rows("{n},elsewhere,{r}\n"), ["101 of elsewhere"]),
        ("other", "id,shown,rating\n" + rows("{n},{said},{r}\n"), ["another instruction"]),
        ("mine", "id,text,rating\n101,Stop,1\n" + rows("{n},{said},{r}\n"), ["'Stop'"]),
        ("mine", "id,rating\n" + rows("{n},\n"), ["nothing in rating"]),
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


def test_rows_go_to_their_runs_by_name_or_by_text(cli, scored):
    texts = scored["text"].to_pylist()
    lines = ["path_id,shown,system,rating"]
    for (n, r), text in zip(RATINGS.items(), texts, strict=True):
        backwards = " ".join(text.split()[::-1])
        lines += [f"{n},{text},mine,{r}", f"{n},{text},mine,{r + 1}", f"{n},{backwards},other,1"]
    Path("r.csv").write_text("\n".join(lines))
    mean = np.mean(list(RATINGS.values())) + 0.5
    for unread in ("shown", "system"):
        found = cli("correlate", "mine,other", "r.csv", "--systems", "--json", "--ignore", unread)
        assert [row["mean"] for row in found.json] == pytest.approx([mean, 1, 1 - mean])
    shown = cli("correlate", "mine,other", "r.csv").out
    assert all(words in shown for words in ("other minus mine", "from 1 to 8", "Krippendorff"))


def test_ids_alone_do_not_say_which_of_a_names_results_was_rated(cli, scored):
    Path("r.csv").write_text("id,rating\n" + rows("{n},{r}\n"))
    before = cli("correlate", "mine", "r.csv", "--json").json
    (first,) = (s for s in list_scorings(Path("work/scores")) if s.run == "mine")
    scorer = Scorer("Toy_val_seen.json", metrics="bleu_1,rouge_l")
    publish(scorer({n: " ".join(WORDS[n - 100 :]) for n in PATHS}), "mine", "work/scores")
    cli("correlate", "mine", "r.csv").refused(f"mine@{first.tag}")
    assert cli("correlate", f"mine@{first.tag}", "r.csv", "--json").json == before


def test_a_blind_sheet_of_version_0_3_is_read_back(cli, scored):
    lines = ["code;rating;instruction"]
    for n, text in zip(PATHS, scored["text"].to_pylist(), strict=True):
        for said, worth in (text, 3), (" ".join(text.split()[::-1]), 1):
            lines.append(f"w{fingerprint('s', str(n), said)[:12]};{worth * (n - 98)};{said}")
    Path("sheet.csv").write_text("\n".join([*lines, lines[-1].replace(";14;", ";;")]))
    outcome = cli("correlate", "mine,other", "sheet.csv", "--json")
    assert outcome.json["rouge_l"]["items"] == 24 and outcome.json["rouge_l"]["pearson"] > 0.9
    assert "1 rows have no" in outcome.err
    assert "rouge_l" in cli("correlate", "mine,other", "sheet.csv", "--format=csv").out
    cli("correlate", "mine", "sheet.csv").refused("Name every run")
