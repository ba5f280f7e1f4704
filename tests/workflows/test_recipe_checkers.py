"""A recipe's checker scores its speakers."""

import json
import shutil
from pathlib import Path

import pytest
from five_models import RECIPE, by_run


@pytest.mark.slow
def test_faithfulness_follows_the_checker_that_is_named(cli, five):
    run = "run", RECIPE, "--json", "--set=evaluate.metrics=faithfulness", "--set=transformer=null"
    cli(*run, "--set=speaker.seed=5").refused("checker")
    run += ("--set=checker={hidden_size=16, iterations=2}",)
    first = by_run(cli(*run).out)["speaker"]
    assert 0 <= first["metrics"]["faithfulness"] <= 1
    assert not any(step["built"] for step in cli(*run).json["steps"])
    run += ("--set=models.judge={class='checker', hidden_size=16, iterations=2, seed=1}",)
    cli(*run).refused("name one of checker, judge")
    second = by_run(cli(*run, "--set=evaluate.checker=judge").out)["speaker"]
    assert second["signature"] != first["signature"]

    reranked = [part for part in run if part != "--json"]
    reranked += ["--set=decoding.beams=2", "--set=decoding.check=1"]
    assert "also chose" in cli(*reranked, "--set=evaluate.checker=checker").out
    assert "also chose" not in cli(*reranked, "--set=evaluate.checker=judge").out

    # A scan that graphs.scans leaves out is still in the split's file.
    graphs = sorted(Path("data/connectivity").glob("*_connectivity.json"))
    shutil.copy(graphs[-1], graphs[-1].with_name("other_connectivity.json"))
    items = json.loads((file := Path("data/Five_val_unseen.json")).read_text())
    file.write_text(json.dumps([*items, items[-1] | {"scan": "other", "path_id": 999_999}]))
    scans = [graph.name.partition("_")[0] for graph in graphs]
    cut = cli(*run, "--set=evaluate.checker=judge", f"--set=graphs.scans={scans}").json["scores"]
    assert cut[0]["metrics"] == second["metrics"]
