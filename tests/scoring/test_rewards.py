import numpy as np
import pytest
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.datasets.reading import read_episodes
from wayword.features.navgraph import GraphFolder
from wayword.scoring import Scorer


@pytest.fixture
def dataset(line):
    return line.write_split(
        episode(1, "ABCD", "Turn right and walk to the sofa.", "Go to the sofa."),
        episode(2, "CB", "Stop at the door."),
        episode(3, "BC", "Wait by the lamp."),
    )


def test_rewards_of_texts_are_their_scores_in_the_order_given(dataset):
    scorer = Scorer(dataset, metrics="cider,bleu_4,rouge_l")
    ids, texts = [2, np.int64(1), "1", 2], ["Stop at a door.", "Go to the sofa", "walk", ""]
    rewards = scorer.rewards(ids, texts)
    for i, (path, text) in enumerate(zip(ids[:3], texts, strict=False)):
        alone = scorer({int(path): text}, partial=True).items
        assert [rewards[name][i] for name in rewards] == pytest.approx(
            [alone[name][0].as_py() for name in rewards]
        )
    assert rewards["cider"][1] > rewards["cider"][2] and rewards["cider"][3] == 0


def test_rewards_of_routes(dataset, line):
    scorer = Scorer(dataset, graphs=line.graphs, metrics="sr,ne")
    rewards = scorer.rewards(["1_0", 1, "2_0"], [list("ABCD"), ["A"], ["C", "D"]])
    assert rewards["ne"].tolist() == [0, 6, 4] and rewards["sr"].tolist() == [1, 0, 0]
    for ids, routes, message in (
        ([9], [["A"]], "9"),
        ([1], [["A", "C"]], "no edge"),
        ([1], [], "each"),
    ):
        with pytest.raises(WaywordError, match=message):
            scorer.rewards(ids, routes)


def test_a_mapping_is_read_by_id(dataset):
    scorer, texts = Scorer(dataset, metrics="cider"), {2: "Stop at a door.", "1": "Go to the sofa"}
    expected = scorer.rewards([1, 2], [texts["1"], texts[2]])["cider"].tolist()
    assert scorer.rewards([1, 2], texts)["cider"].tolist() == expected
    assert scorer.rewards(texts.keys(), texts.values())["cider"].tolist() == expected[::-1]
    for ids, given, message in (([3], texts, "none for 3"), ("12", "ab", "two lists")):
        with pytest.raises(WaywordError, match=message):
            scorer.rewards(ids, given)


def test_continuous_routes_go_by_their_episodes(line):
    episodes = [
        {"episode_id": n, "trajectory_id": n + 1, "scene_id": "s.glb", "start_position": [n, 0, 0]}
        | {"instruction": {"instruction_text": "Go."}}
        for n in (1, 2)
    ]
    scorer = Scorer(write_json(line.dataset, {"episodes": episodes}))
    rewards = scorer.rewards([2, "2_0"], [[[2, 0, 0], [2, 0, 3]], [[1, 0, 0]]])
    assert rewards["pl"].tolist() == [3, 0]


def test_corpus_values_of_episodes_in_memory(dataset, line):
    episodes, graphs = read_episodes(dataset), {"s": GraphFolder(line.graphs)["s"]}
    texts = {1: "turn right to the sofa", 2: "stop at the <UNK>", 3: "wait by the lamp"}
    routes = {"1_0": ["A"], "1_1": list("ABCD"), "2_0": ["C"], "3_0": ["B", "A"]}
    for given, metrics in ((texts, "bleu_4,cider,turn_accuracy"), (routes, None)):
        found = Scorer(episodes, graphs=graphs, metrics=metrics).corpus(given, given)
        assert found == Scorer(dataset, graphs=line.graphs, metrics=metrics)(given).metrics
    assert Scorer(episodes, graphs=graphs, benchmark="R4R").main_metric == "cls"
    with pytest.raises(WaywordError, match="do not hold REVERIE's goals"):
        Scorer(episodes, benchmark="REVERIE")
