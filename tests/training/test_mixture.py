from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayword import WaywordError
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.mixture import Mixture

SIZES = [("train", 10), ("joined", 4), ("augmentation", 7), ("augmentation", 9)]
SPLIT = np.repeat([split for split, _ in SIZES], [size for _, size in SIZES])
LENGTHS = np.arange(len(SPLIT)) % 7


@given(st.tuples(*[st.floats(0.1, 10)] * 3), st.integers(1, 200))
def test_each_split_gets_its_share_of_the_batches_and_its_teacher(weights, count):
    splits = dict(zip(["train", "joined", "augmentation"], weights, strict=True))
    taught = {"teacher": "shortest", "teachers": {"joined": "fidelity"}}
    settings = MapSettings(splits=splits, iterations=count, batch_size=2, **taught)
    mixture, batches, seen = Mixture(settings, LENGTHS, SIZES), Counter(), Counter()
    for iteration in range(count):
        chosen, teacher = mixture[iteration]
        (split,) = set(SPLIT[chosen])
        assert teacher == ("fidelity" if split == "joined" else None)
        batches[split] += 1
        seen.update(chosen.tolist())
    for split, weight in splits.items():
        assert abs(batches[split] - count * weight / sum(weights)) <= 1.5
        assert np.ptp([seen[i] for i in np.flatnonzero(split == SPLIT)]) <= 1


def test_augmented_routes_come_first_and_beside_repeats_of_the_training_split():
    settings = MapSettings(iterations=12, augmented_iterations=10, train_repeats=3, batch_size=5)
    mixture = Mixture(settings, LENGTHS, SIZES)
    first = Counter(np.concatenate([mixture[i][0] for i in range(10)]).tolist())
    assert first == {i: 3 if split == "train" else 1 for i, split in enumerate(SPLIT)}
    assert sorted([*mixture[10][0], *mixture[11][0]]) == list(range(10))


def test_an_empty_split_is_refused():
    with pytest.raises(WaywordError, match="joined, which is empty"):
        Mixture(
            MapSettings(splits={"train": 1, "joined": 1}),
            LENGTHS[:3],
            [("train", 3), ("joined", 0)],
        )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"splits": {"joined": 1}}, "give train a weight"),
        ({"splits": {"train": 1}, "augmented_iterations": 5}, "takes the place of"),
        ({"splits": {"train": 1}, "reward": {}}, "walks one split"),
        ({"teachers": {"joined": "fidelity"}}, "which splits lacks"),
        ({"splits": {"train": 1}, "teachers": {"train": "supervised"}}, "teachers must be"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        MapSettings(**given)
