"""`table` and `compare` on part of a split."""

import numpy as np
import pytest
from toy import episode, write_json, write_lines

from wayword.scoring import Scorer, publish

WORDS = ["walk", "past", "the", "sofa", "door", "and", "stop", "left"]


def sentences(seed, count):
    random = np.random.default_rng(seed)
    return {path: " ".join(random.choice(WORDS, random.integers(4, 12))) for path in range(count)}


def test_corpus_values_are_computed_again_and_cider_keeps_its_weights(cli, tmp_path):
    paths = [episode(path, "AB", text) for path, text in sentences(0, 12).items()]
    whole = Scorer(write_json(tmp_path / "Toy_val_seen.json", paths), metrics="bleu_2,cider")
    part = Scorer(file := write_json(tmp_path / "few.json", paths[:5]), metrics="bleu_2,cider")
    for name, seed in (("a", 1), ("b", 2)):
        publish(result := whole(sentences(seed, 12)), name, "work/scores")
    bleu, cider = cli("compare", "a", "b", "--subset", file, "--json").json
    alone = part(sentences(2, 5))
    assert (bleu["b"], bleu["units"]) == (pytest.approx(alone.metrics["bleu_2"]), 5)
    assert cider["b"] == pytest.approx(result.items["cider"].to_numpy()[:5].mean())
    assert cider["b"] != pytest.approx(alone.metrics["cider"])
    for command in (("compare", "a", "b"), ("table",)):
        assert "weights of the whole split" in cli(*command, "--subset", file).out

    # A run that was scored against the subset's own file has the same items, and other weights.
    publish(alone, "agent", "work/scores")
    compared = cli("compare", "b", "agent", "--subset", file, "--json")
    assert [(row["metric"], row["difference"]) for row in compared.json] == [("bleu_2", 0)]
    assert "CIDEr of agent" in compared.err


def test_a_whole_run_stands_beside_one_of_the_subset_alone(cli, line, tmp_path):
    paths = [episode(n, "ABCD", f"Go {n}.") for n in range(4)]
    scorer = Scorer(line.write_split(*paths, split="val_seen"), graphs=line.graphs, metrics="sr")
    routes = {"0_0": list("ABCD"), "1_0": ["A"], "2_0": ["A"], "3_0": ["A"]}
    publish(scorer(routes), "follower", "work/scores")
    publish(scorer({"0_0": ["A"], "1_0": ["A"]}, partial=True), "agent", "work/scores")
    other = [episode(n, "DCBA", f"Go {n}.") for n in range(2)]
    unlike = Scorer(write_json(tmp_path / "Toy_other.json", other), graphs=line.graphs)
    publish(unlike({"0_0": ["D"], "1_0": ["D"]}), "elsewhere", "work/scores")
    ids = "--subset", write_lines(tmp_path / "ids.txt", ["0_0", "1_0"])
    cli("compare", "follower", "agent").refused("partial")
    assert cli("compare", "follower", "agent", *ids, "--json").json[0]["difference"] == -0.5
    cli("compare", "follower", "elsewhere", *ids).refused("was scored on")
    (rows,) = cli("table", "agent", "follower", *ids, "--format=json").json
    assert [(row["system"], row["val_seen sr"]) for row in rows] == [("agent", 0), ("follower", 50)]
    cli("table", "--subset", write_lines(tmp_path / "none.txt", ["9_0"])).refused("None of the ids")
