import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from toy import episode, write_json

import wayword
from wayword import WaywordError
from wayword.features.geometry import snap, wrap
from wayword.scoring import Scorer


@pytest.fixture(scope="module")
def store(demo_build):
    return wayword.open_store(demo_build[2], "demo")


def test_importing_loads_no_torch_and_every_name_exists(demo_build):
    code = (
        "import sys, wayword; store = wayword.open_store(sys.argv[1], 'demo');"
        "route = store.episodes('train')[0]; store.views(route.scan, route.path[0]);"
        "assert not {'torch', 'apache_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, demo_build[2]], check=True)
    assert all(getattr(wayword, name).__doc__ for name in wayword.__all__)


def test_the_store_answers_by_the_fields_ids(store, demo_build):
    row = json.loads((demo_build[1] / "detections.jsonl").read_text().splitlines()[0])
    place = row["scan"], row["viewpoint"]
    assert (row["view"], row["label"]) in [d[:2] for d in store.detections(*place, 0.9)]
    assert store.detections(*place, 0.95) == []
    assert [fact.relation for fact in store.facts(row["label"])] == ["at_location", "is_a"]
    assert store.views(*place).shape == (36, store.feature_width)
    for ask in (store.views, store.detections):
        with pytest.raises(WaywordError, match="nowhere"):
            ask(row["scan"], "nowhere")
    with pytest.raises(WaywordError, match="no captions table"):
        store.captions(*place)


def test_several_builds_are_listed_and_not_guessed(cli, line):
    assert cli(*line.command("build")).status == 0
    assert wayword.open_store(line.work).feature_width == 4
    assert cli(*line.command("build", "views.columns=[0,2]")).status == 0
    with pytest.raises(WaywordError, match=r"2 builds(.|\n)*line.toml(.|\n)*") as refusal:
        wayword.open_store(line.work)
    assert "views.columns=[0,2]" in str(refusal.value)
    assert wayword.open_store(line.work, line.recipe, ["views.columns=[0,2]"]).feature_width == 2


def test_the_dataset_loads_in_workers(store):
    dataset = store.dataset("val_unseen")
    batches = list(DataLoader(dataset, 5, num_workers=2, collate_fn=dataset.collate))
    assert [e for batch in batches for e in batch.episodes] == store.episodes("val_unseen")
    batch = batches[-1]
    for i, route in enumerate(batch.episodes):
        expected = np.stack([store.views(route.scan, name) for name in route.path])
        assert np.array_equal(batch.panoramas[i][batch.mask[i]], expected)
        assert batch.heading[i, 0] == pytest.approx(route.heading)
    assert pickle.loads(pickle.dumps(dataset))[-1].episode == dataset[-1].episode


def test_observations_equal_a_plain_reading_of_the_graph(store):
    environment, random = (
        store.environment("val_unseen", max_steps=5, teacher="shortest"),
        np.random.default_rng(0),
    )
    goals = {e.path_id: e.path[-1] for e in store.episodes("val_unseen")}
    seen = environment.reset(environment.batches(9, seed=1)[0])
    while not seen.done.all():
        for i in (~seen.done).nonzero()[:, 0].tolist():
            graph, count = store.graph(seen.scan[i]), int(seen.valid[i].sum())
            here, goal = graph.index[seen.viewpoint[i]], graph.index[goals[seen.instr_id[i][:-2]]]
            others = np.array([graph.index[name] for name in seen.candidate_viewpoint[i, 1:count]])
            assert others.tolist() == np.flatnonzero(graph.adjacent[here]).tolist()
            heading, _ = graph.bearings(np.full_like(others, here), others)
            turns = seen.candidate_turn[i, 1:count].numpy() + float(seen.heading[i])
            assert wrap(turns - heading) == pytest.approx(0, abs=1e-5)
            views = store.views(seen.scan[i], seen.viewpoint[i])
            assert np.array_equal(seen.candidate_features[i, 1:count], views[snap(heading)])
            assert seen.position[i].tolist() == graph.positions[here].tolist()
            assert seen.goal_distance[i] == graph.distances[here, goal]
            taught = graph.index[seen.candidate_viewpoint[i, seen.teacher[i]]]
            assert graph.distances[taught, goal] == max(graph.distances[here, goal] - 4, 0)
        seen = environment.step(random.integers(1, seen.valid.sum(dim=1).clamp(min=2)))
    assert seen.step == 5


def test_the_teachers_walks_score_full_marks(store, demo_build):
    environment, walks = store.environment("val_seen", features=False), []
    for ids in environment.batches(7):
        seen = environment.reset(ids)
        assert seen.panorama is None
        while not seen.done.all():
            seen = environment.step(seen.teacher)
        walks += environment.trajectories()
    scorer = Scorer(demo_build[1] / "Demo_val_seen.json", graphs=demo_build[1] / "connectivity")
    assert scorer(walks).metrics["sdtw"] == 1


@pytest.mark.parametrize(
    "actions",
    [
        [0, 99],
        [0, -1],
        [0],
        [0.0, 1.0],
        [[0, 0]],
        [True, False],
        ["1", "1"],
        [None, 0],
        None,
        "01",
        [0, 2**70],
        [0, [1]],
        {0: 1},
    ],
)
def test_an_invalid_action_is_an_error_and_moves_nobody(store, actions):
    environment = store.environment("val_seen", features=False)
    with pytest.raises(WaywordError, match="reset"):
        environment.step(actions)
    environment.reset(environment.ids[:2])
    with pytest.raises(WaywordError, match=r"not valid for|whole numbers"):
        environment.step(actions)
    assert environment.step(torch.tensor([0, 1])).step == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda store, environment: environment.batches(0),
        lambda store, environment: environment.batches(2.5),
        lambda store, environment: environment.batches(2, seed=-1),
        lambda store, environment: environment.reset(7),
        lambda store, environment: environment.reset([["1_0"]]),
        lambda store, environment: store.environment("val_seen", max_steps=0),
        lambda store, environment: store.environment("val_seen", teacher="best"),
        lambda store, environment: store.environment("val_seen", dtype="int8"),
    ],
)
def test_other_bad_arguments_are_errors(store, call):
    with pytest.raises(WaywordError):
        call(store, store.environment("val_seen", features=False))


def test_editing_what_it_returns_leaves_the_environment_alone(store):
    def walk(spoil):
        environment = store.environment("val_seen", dtype="float16")
        seen, texts = environment.reset(environment.ids[:4]), []
        while not seen.done.all():
            assert seen.panorama.dtype == seen.candidate_features.dtype == torch.float16
            action = [
                None if d else a for a, d in zip(seen.teacher.tolist(), seen.done, strict=True)
            ]
            names = (name for name in dir(seen) if name[0] != "_" and name != "features")
            fields = [getattr(seen, name) for name in names]
            for value in [*fields, environment.ids] if spoil else []:
                if isinstance(value, list):
                    value.reverse()
                elif isinstance(value, torch.Tensor | np.ndarray):
                    value[...] = 0
            texts.append((environment.ids, environment.describe(), environment.trajectories()))
            seen = environment.step(action)
            texts.append(seen.panorama.sum().item())
        return texts

    assert walk(spoil=True) == walk(spoil=False)


def test_the_teacher_keeps_to_a_long_route_that_comes_back(cli, line):
    path = "ABCB" * 6 + "A"
    line.write_split(episode(1, path, "Pace up and down."))
    assert cli(*line.command("build")).status == 0
    environment = wayword.open_store(line.work).environment("train")
    seen = environment.reset()
    while not seen.done.all():
        seen = environment.step(seen.teacher)
    assert "".join(name for name, _, _ in environment.trajectories()[0]["trajectory"]) == path


def test_text_tells_the_captions_and_a_split_without_goals_has_no_teacher(cli, line):
    line.write_split(episode(1, "B", "Find the sofa.") | {"heading": math.pi / 2})
    for scan in "st":
        views = {v: {str(i): {"global_cap": f"view {i} of {v}"} for i in range(36)} for v in "ABCD"}
        write_json(line.folder / f"captions/{scan}.json", views)
    assert cli(*line.command("build", "views=null", "captions={}")).json["failed"] == 0
    environment = wayword.open_store(line.work).environment("train", features=False)
    seen = environment.reset()
    assert seen.teacher.tolist() == [-1] and seen.goal_distance.isnan().all()
    text = environment.describe()[0].splitlines()
    assert {"Ahead: view 15 of B", "To the right: view 18 of B"} < set(text)
    assert "2. Walk ahead 2.0 m, towards: view 15 of B" in text
    with pytest.raises(WaywordError, match="1_0"):
        environment.reset([1])
