"""A recipe's checker scores its speakers."""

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
