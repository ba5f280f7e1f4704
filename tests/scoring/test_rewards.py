import numpy as np
import pytest
from toy import episode

from wayword import WaywordError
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
