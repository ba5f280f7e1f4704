import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy import write_json

from wayword import WaywordError
from wayword.features.datasets.urbanwalk import read_frames, sample_walks

GOALS = {"turn to your ten go forward": [-2, 3], "turn to your two go forward": [2, 3]}


def annotations(numbers, towns=("Town05",)):
    """Two goals for each frame, as in the real layout."""
    rows = [
        (f"./{town}/rgb/{n:012}.jpg", *goal)
        for town in towns
        for n in numbers
        for goal in GOALS.items()
    ]
    return {
        "images": [
            {"id": i, "file_name": file, "goal": goal} for i, (file, _, goal) in enumerate(rows)
        ],
        "annotations": [
            {"id": i, "image_id": i, "caption": f" {text}  "} for i, (_, text, _) in enumerate(rows)
        ],
    }


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    numbers = [*range(0, 200, 5), *range(1000, 1100, 5)]
    return read_frames(
        write_json(
            tmp_path_factory.mktemp("u") / "a.json", annotations(numbers, ("Town05", "Town10"))
        )
    )


@given(st.integers(0, 1000))
def test_routes_are_successive_frames_and_share_none(frames, seed):
    routes = sample_walks(frames, seed)
    assert routes == sample_walks(frames[::-1], seed) != sample_walks(frames, seed + 1)
    files = [frame.file for route in routes for frame in route]
    assert len(files) == len(set(files)) >= 120 - 4 * 4
    for route in routes:
        assert 5 <= len(route) <= 7
        assert all(
            a.file.parent == b.file.parent and int(b.file.stem) - int(a.file.stem) == 5
            for a, b in pairwise(route)
        )


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("images", {"goal": None}, "image 2 needs file_name, and goal"),
        ("images", {"file_name": "../x.jpg"}, "must lie under"),
        ("images", {"id": 0}, "repeats the id 0"),
        ("annotations", {"image_id": 99}, "image 99"),
        ("annotations", {"image_id": 0}, "no caption for images 1"),
    ],
)
def test_bad_annotations(tmp_path, table, change, message):
    content = annotations(range(6))
    content[table][1] |= change
    with pytest.raises(WaywordError, match=message):
        read_frames(write_json(tmp_path / "a.json", content))


@pytest.mark.slow
def test_recipe_trains_a_speaker_that_follows_the_goals(cli, tmp_path):
    folder = tmp_path / "data/urbanwalk"
    write_json(folder / "annotations.json", annotations(range(600)))
    (folder / "Town05/rgb").mkdir(parents=True)
    for number in range(600):
        Image.new("RGB", (96, 54), (90, 90, 90)).save(folder / f"Town05/rgb/{number:012}.jpg")
    speaker = "hidden_size=48 embedding_size=16 angle_size=4 dropout=0"
    speaker += " feature_dropout=0 batch_size=16 learning_rate=1e-2"
    speaker += " iterations=500 validate_every=100 alignment_start=400"
    speaker += " optimizer=muon schedule=cosine standardise=true"
    sets = [f"speaker.{key}" for key in speaker.split()]
    sets += [
        "images.width=32",
        "images.height=18",
        "views.backbone=resnet18.a1_in1k",
        "evaluate.metrics=['bleu_4', 'spice_d']",
    ]
    command = "run", "urbanwalk", "--json", *(part for key in sets for part in ("--set", key))
    report = cli(*command).json
    assert (
        report["build"]["coverage"]["views"]["views"],
        report["build"]["coverage"]["views"]["width"],
    ) == (1, 515)
    scored = report["scores"][-1]
    assert (scored["dataset"], scored["split"]) == (
        "UrbanWalk",
        "test",
    ) and "lexicon:urbanwalk" in scored["signature"]
    said = cli(
        "sql",
        "SELECT DISTINCT direction FROM phrases WHERE side = 'candidate' ORDER BY 1",
        "--json",
    ).json
    assert [row["direction"] for row in said] == ["ten", "two"]
    # Among ten texts, one that never ends would halve the corpus value.
    typical = "SELECT median(bleu_4) AS bleu FROM items WHERE split = 'test'"
    assert cli("sql", typical, "--json").json[0]["bleu"] > 0.7

    Image.new("RGB", (54, 54)).save(folder / "Town05/rgb/000000000002.jpg")
    failed = json.loads(cli(*command).refused("000000000002.jpg is 54 x 54").out)
    assert failed["build"]["failed"] == 1
