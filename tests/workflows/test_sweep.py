import numpy as np
import pytest
from scipy import stats
from toy import episode, write_json

from wayword import WaywordError
from wayword.scoring import Scorer, compare
from wayword.workflows.run.trials import plan_sweep

SPEAKER = """
[speaker]
preset = "row2"
hidden_size = 8
embedding_size = 4
iterations = 6
validate_every = 3
min_count = 1
select_split = "train"
[evaluate]
splits = ["train"]
metrics = ["rouge_l"]
"""


def test_a_sweep_resumes_and_its_runs_can_be_queried_and_compared(cli, line):
    line.write_split(episode(1, "ABCD", "Walk to the sofa."), episode(2, "CB", "Stop here."))
    line.recipe.write_text(line.recipe.read_text() + SPEAKER)
    over = "--over=speaker.learning_rate=1e-9,0.1", "--over=speaker.dropout=0"
    assert len(cli(*line.command("sweep"), *over, "--seeds=0").json["scores"]) == 2
    swept = cli(*line.command("sweep"), *over, "--seeds=0,1").json
    slow, fast = "speaker-learning_rate=1e-9", "speaker-learning_rate=0.1"
    fitted = [step["name"] for step in swept["steps"] if step["stage"] == "fit"]
    assert fitted == [f"{slow}-seed1", f"{fast}-seed1"]
    assert [(g["group"], g["seeds"]) for g in swept["groups"]] == [(slow, 2), (fast, 2)]
    sweep = "sweep", line.recipe, *line.command("")[2:6], *over
    assert "95%" not in cli(*sweep, "--seeds=0").out
    summary = cli(*sweep, "--seeds=0,1").out
    assert summary == cli("table", slow, fast, "--scores", line.work / "scores").out
    assert "± " in summary and "in training scans" in summary

    scores = "--scores", line.work / "scores", "--json"
    sql = """
        SELECT s.value AS rate, count(*) AS points, max(iteration) AS last
        FROM curves JOIN settings AS s USING (run)
        WHERE key = 'speaker.learning_rate' AND name = 'cider' GROUP BY ALL ORDER BY ALL
    """
    rows = cli("sql", sql, *scores).json
    assert rows == [{"rate": rate, "points": 4, "last": 6} for rate in ("0.1", "1e-09")]
    (found,) = cli("compare", slow, fast, *scores).json
    assert (found["runs_a"], found["runs_b"]) == (2, 2)
    assert [found["a"], found["b"]] == pytest.approx([g["mean"] for g in swept["groups"]])
    (listed,) = cli("compare", f"{slow}-seed0,{slow}-seed1", "*=0.1-*", *scores).json
    assert listed["low"] == found["low"]
    cli("compare", f"{slow}-seed0,typo", fast, *scores).refused("no run named")


def names(*over, recipe="r2r-captions-policies"):
    trials = plan_sweep(recipe, [], over, [])
    return [[m.name for m in (*t.recipe.models.values(), t.recipe.combined)] for t in trials]


def test_runs_are_named_only_by_what_can_change_them():
    assert names("generative.eta=0,1")[1] == [
        "speaker", "discriminative", "generative-eta=1", "combined-eta=1",
    ]  # fmt: skip
    assert names("decoding.beams=1,2")[1][:2] == ["speaker-beams=2", "discriminative"]
    assert names("speaker.facts=1,2")[1][1] == "discriminative-facts=2"
    first, second = names("combined.betas=[0.1,0.2],[0.1, 0.2, 1]")
    assert first[3] != second[3] and first[:3] == second[:3]


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ("speaker.dropout=0,2", "less than 1"),
        ("speaker.dropout", "key=a,b"),
        ("speaker.name=a,b", "names"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_trains(over, message):
    with pytest.raises(WaywordError, match=message):
        plan_sweep("r2r", [], [over], [0])


def test_the_interval_of_groups_covers_the_spread_between_seeds(tmp_path):
    words = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]
    paths = [episode(i, "AB", " ".join(words)) for i in range(20)]
    scorer = Scorer(write_json(tmp_path / "Toy_val.json", paths), metrics="rouge_l")

    def runs(*lengths):
        return [scorer(dict.fromkeys(range(20), " ".join(words[:n]))) for n in lengths]

    # Every item scores alike, so only the seeds vary, and the test is Welch's.
    a, b = runs(2, 5, 7), runs(4, 6, 8, 9)
    (found,) = compare(a, b, samples=100)
    values = ([run.metrics["rouge_l"] for run in side] for side in (b, a))
    welch = stats.ttest_ind(*values, equal_var=False)
    assert found.p == pytest.approx(welch.pvalue)
    assert np.allclose((found.low, found.high), welch.confidence_interval())
    assert compare(a[1], b[1], samples=100)[0].low > 0 > found.low
