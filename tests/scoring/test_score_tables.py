import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import duckdb
import numpy as np
import pytest
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.support.job_log import write_record
from wayword.scoring import Scorer, compare, open_scores, publish
from wayword.scoring.ngrams import bleu
from wayword.scoring.significance import _draws, compare_all
from wayword.scoring.storage.sql import VIEWS
from wayword.workflows.tabular import Format, render

WORDS = ["walk", "past", "the", "sofa", "door", "and", "stop", "left"]


def sentences(seed, count=30):
    random = np.random.default_rng(seed)
    return {path: " ".join(random.choice(WORDS, random.integers(5, 12))) for path in range(count)}


@pytest.fixture
def dataset(tmp_path):
    episodes = [episode(p, "A", text, scan=f"s{p % 5}") for p, text in sentences(0).items()]
    return write_json(tmp_path / "R2R_val_seen.json", episodes)


@pytest.fixture
def scorer(dataset):
    return Scorer(dataset, metrics="bleu_2,cider")


def rows(folder, query):
    return open_scores(folder).sql(query).fetchall()


def test_rescoring_adds_nothing_and_new_predictions_take_the_name(scorer, tmp_path):
    folder = tmp_path / "it's [my] run=1/é*"
    first, second = scorer(sentences(1)), scorer(sentences(2))
    for result, files in ((first, 1), (first, 1), (second, 2), (first, 3)):
        publish(result, "a", folder)
        assert len(list(folder.iterdir())) == files
        assert rows(folder, "SELECT count(*) FROM scores WHERE run = 'a'") == [(60,)]
        named = "SELECT metric, value FROM leaderboard WHERE run = 'a'"
        assert dict(rows(folder, named)) == result.metrics
    assert [name for name, *_ in rows(folder, "DESCRIBE scores")] == [
        "run",
        "dataset",
        "split",
        "item",
        "scan",
        "metric",
        "value",
        "signature",
    ]
    assert [name for name, *_ in rows(folder, "DESCRIBE leaderboard")] == [
        "run",
        "dataset",
        "split",
        "metric",
        "value",
        "items",
        "signature",
    ]


def test_only_the_result_that_has_the_name_is_the_latest(scorer, tmp_path):
    for seed in (1, 2, 1):
        publish(scorer(sentences(seed)), "a", tmp_path / "s")
    found = rows(
        tmp_path / "s", "SELECT run = 'a', latest, stands FROM scorings ORDER BY scored_at"
    )
    assert found == [(True, False, False), (False, False, True), (True, True, True)]


def test_more_metrics_of_the_same_predictions_accumulate(dataset, tmp_path):
    for metrics in ("bleu_2", "rouge_l", "cider"):
        publish(Scorer(dataset, metrics=metrics)(sentences(1)), "a", tmp_path / "s")
    expected = Scorer(dataset, metrics="bleu_2,rouge_l,cider")(sentences(1)).metrics
    assert dict(rows(tmp_path / "s", "SELECT metric, value FROM leaderboard")) == expected


@pytest.mark.slow
def test_many_jobs_and_readers(scorer, tmp_path):
    results = [scorer(sentences(seed)) for seed in range(4)]

    def job(number):
        publish(results[number % 4], f"run{number % 3}", tmp_path / "s")
        return rows(tmp_path / "s", "SELECT DISTINCT count(*) FROM scores GROUP BY run")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(job, range(18))) == [[(60,)]] * 18


def test_hostile_run_name_stays_text(cli, dataset, tmp_path):
    name = "=../x'); DROP VIEW scores; --"
    cli(
        "score",
        write_json(tmp_path / "p.json", sentences(1)),
        "--dataset",
        dataset,
        "--metrics",
        "cider",
        "--name",
        name,
    )
    assert cli("sql", "SELECT run FROM leaderboard", "--json").json == [{"run": name}]
    table = cli("sql", "SELECT run, -1 FROM leaderboard", "--format", "csv").out
    assert list(csv.reader(io.StringIO(table)))[1] == ["'" + name, "-1"]
    assert [p.parent.name for p in tmp_path.rglob("*.parquet")] == ["scores"]


def test_tables_escape_text():
    assert render(["x"], [["café\x07"]], Format.text).endswith("café\\x07")
    cells = [["a|b_c & <i>50%\n", 0.5]]
    assert (
        render(["x", "y"], cells, Format.markdown).splitlines()[2]
        == r"| a\|b_c \& \<i\>50% | 0.5 |"
    )
    assert r"a\textbar{}b\_c \& \textless{}i\textgreater{}50\% & 0.5 \\" in render(
        ["x", "y"], cells, Format.latex
    )


def test_sql_errors_and_odd_results(cli, tmp_path):
    cli("sql", "FROM leaderboard").refused("does not exist", "--scores")
    (tmp_path / "work/scores").mkdir(parents=True)
    cli("sql", "FROM leaderboard").refused("holds no scores")
    write_record(tmp_path / "work/scores", {"record": "r", "status": "done", "stages": []})
    found = {view: cli("sql", f"FROM {view}", "--json") for view in VIEWS}
    assert [view for view, outcome in found.items() if outcome.json] == ["runs"]
    assert "no scores yet" in found["leaderboard"].err
    cli("sql", "FROM nothing").refused("nothing", "The views are")
    assert cli("sql", "SELECT sum(1) AS a, 'nan'::DOUBLE AS a", "--json").json == [
        {"a": 1, "a_1": None}
    ]
    (tmp_path / "work/scores/scoring-x.parquet").write_text("cut")
    cli("sql", "FROM scores").refused("scoring-x.parquet is damaged")


def test_export_is_standalone(cli, scorer, tmp_path):
    publish(scorer(sentences(1)), "a", tmp_path / "work/scores")
    assert cli("export-db", "it's.duckdb").status == 0
    (tmp_path / "theirs.duckdb").write_text("tables")
    cli("export-db", "theirs.duckdb").refused("--replace")
    expected = {view: rows(tmp_path / "work/scores", f"FROM {view}") for view in VIEWS}
    next(tmp_path.rglob("*.parquet")).unlink()
    with duckdb.connect(tmp_path / "it's.duckdb", read_only=True) as database:
        assert {view: database.sql(f"FROM {view}").fetchall() for view in VIEWS} == expected


def test_run_compared_with_itself(scorer):
    result = scorer(sentences(1))
    assert {(d.difference, d.low, d.high, d.p) for d in compare(result, result)} == {(0, 0, 0, 1)}


def test_resampling_equals_a_plain_loop(scorer):
    a, b = scorer(sentences(1)), scorer(sentences(2))
    x, y = (np.array(r.items["bleu_statistics"].to_pylist()) for r in (a, b))

    def difference(first, second):
        return bleu(second.sum(axis=0), 2) - bleu(first.sum(axis=0), 2)

    ((counts, swaps),) = _draws(30, 200, seed=0)
    drawn = [np.repeat(np.arange(30), row.astype(int)) for row in counts]
    swapped = [difference(np.where(s[:, None], y, x), np.where(s[:, None], x, y)) for s in swaps]
    (found,) = compare(a, b, ["bleu_2"], samples=200)
    assert found.difference == pytest.approx(b.metrics["bleu_2"] - a.metrics["bleu_2"])
    assert [found.low, found.high] == pytest.approx(
        np.quantile([difference(x[i], y[i]) for i in drawn], [0.025, 0.975])
    )
    assert found.p == pytest.approx((1 + (np.abs(swapped) >= abs(found.difference)).sum()) / 201)


def test_all_pairs_at_once_equal_each_pair_alone(line):
    paths = [episode(i, "ABCD", *["Go."] * (3 + (i == 0))) for i in range(6)]
    dataset, random = line.write_split(*paths), np.random.default_rng(0)
    results = []
    for metrics, fourth in (
        ("sr,ne", []),
        ("sr,ne", []),
        ("sr,ne", ["0_3"]),
        ("ne", []),
        ("pl", []),
    ):
        items = [f"{path}_{k}" for path in range(6) for k in range(3)] + fourth
        routes = {item: list("ABCD")[: random.integers(1, 5)] for item in items}
        results.append(Scorer(dataset, graphs=line.graphs, metrics=metrics)(routes))
    found = compare_all(results)
    assert sorted(found) == list(combinations(range(4), 2))
    assert found == {(a, b): compare(results[a], results[b]) for a, b in found}


def test_real_gain_is_significant_and_five_scans_cannot_show_it(scorer):
    worse, better = (
        scorer(sentences(1)),
        scorer({f"{p}_2": text for p, text in sentences(0).items()}),
    )
    assert all(d.low > 0 and d.p < 0.001 for d in compare(worse, better))
    assert [(d.units, d.p) for d in compare(worse, better, ["cider"], "scan")] == [
        (5, pytest.approx(2 / 32, abs=0.01))
    ]


def test_compare_command(cli, dataset, tmp_path):
    for name, seed, protocol in (("a", 1, "r2r"), ("b_1", 2, "r2r"), ("c", 2, "coco")):
        file = write_json(tmp_path / f"{name}.json", sentences(seed))
        cli("score", file, "--dataset", dataset, "--metrics", "cider", "--protocol", protocol)
    (found,) = cli("compare", "a", "b_1", "--json").json
    (row,) = csv.DictReader(io.StringIO(cli("compare", "a", "b_1", "--format", "csv").out))
    assert float(row["difference"]) == found["difference"] == found["b"] - found["a"]
    for style in ("text", "markdown", "latex"):
        table = cli("compare", "a", "b_1", "--format", style).out
        assert f"{100 * found['difference']:+.2f}" in table and "times 100" in table
        assert "leaves out the spread between seeds" in table
    cli("compare", "a", "c").refused("protocol:r2r", "protocol:coco")
    cli("compare", "a", "z").refused("no run named z", "a, b_1, c")
    cli("compare", "a", "b_1", "--metrics", "spice").refused("spice")


def test_routes_and_instructions_are_not_compared(line):
    scorer = Scorer(line.dataset, graphs=line.graphs, metrics="sr")
    with pytest.raises(WaywordError, match="cannot be compared"):
        compare(scorer({"1_0": [["A"]]}), Scorer(line.dataset, metrics="cider")({1: "go"}))


@pytest.mark.slow
def test_documented_queries_give_rows(cli, line):
    texts = [
        "Turn right and stop at the sofa.",
        "Turn left and pass the red piano.",
        "Stop at the door.",
    ]
    paths = [
        episode(i, "ABCD"[: i + 2], "Turn right and stop at the sofa.", scan="st"[i % 2])
        for i in range(3)
    ]
    dataset = line.write_split(*paths, split="val_unseen")
    scorer = Scorer(dataset, graphs=line.graphs)
    with scorer:
        publish(scorer(dict(enumerate(texts))), "speaker", "work/scores")
    publish(scorer({f"{i}_0": [["A"], ["B"]] for i in range(3)}), "follower", "work/scores")
    page = (Path(__file__).parents[2] / "docs/analysis.md").read_text()
    page = page.partition("## Worked queries\n")[2]
    page = page.partition("## Worked queries of decisions")[0]  # the policies' tests run those
    sections = re.findall(r"^### (.+?)\n.*?```sql\n(.+?)```", page, re.S | re.M)
    assert len(sections) == page.count("```sql") >= 6
    found = {title: cli("sql", query, "--json").json for title, query in sections}
    assert all(found.values())
    assert found["By the first wrong turn"] == [
        {"first_error": 1, "error": "stopped early", "routes": 2, "sr": 0.5}
    ]
    assert found["The worst routes"][0]["item"] == "2_0"
    assert [row["phrase"] for row in found["Wrong turns"]] == ["turn left"]
    assert {"piano", "door"} <= {row["object"] for row in found["The most invented objects"]}
