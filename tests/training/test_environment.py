import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra
from toy import episode

from wayword import WaywordError
from wayword.features.episodes import parse_episode
from wayword.features.navgraph import NavGraph, level_pose
from wayword.features.store.tables import load_split
from wayword.training.data.world import load_world
from wayword.training.policy.environment import STOP, Environment
from wayword.training.policy.search import Search
from wayword.training.policy.teachers import Teacher
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps

CPU = torch.device("cpu")


@given(st.integers(1, 25), st.integers(0, 999))
def test_shortest_paths_equal_dijkstra(count, seed):
    random = np.random.default_rng(seed)
    places = random.normal(size=(count, 3))
    adjacent = (random.random((count, count)) < 0.15) & ~np.eye(count, dtype=bool)
    poses = np.stack([level_pose(place, 0) for place in places])
    graph = NavGraph("s", tuple(map(str, range(count))), poses, np.ones(count, bool), adjacent)
    np.testing.assert_allclose(
        graph.distances, dijkstra(np.linalg.norm(places[:, None] - places, axis=2) * adjacent)
    )
    for start, goal in np.argwhere(np.isfinite(graph.distances))[::7]:
        nodes = graph.walk([str(node) for node in graph.shortest_path(start, goal)], "")
        assert graph.length(nodes) == pytest.approx(graph.distances[start, goal])


@pytest.fixture
def ladder(cli, line):
    """A-B-C-D along +x and E-F-G-H beside them, with rungs, and Z alone."""
    places = {name: (2 * (i % 4), 3 * (i // 4), 0) for i, name in enumerate("ABCDEFGH")} | {
        "Z": (9, 9, 0)
    }
    line.write_graph("s", places, ["AB", "BC", "CD", "EF", "FG", "GH", "AE", "BF", "CG", "DH"])
    line.write_views(names="ABCDEFGHZ")
    cli(*line.command("build"))
    return Environment(load_world(line.snapshot(), "s", CPU, torch.float32))


def advice(environment, kind, reference, walked):
    """Return where the teacher points at each viewpoint walked, with "." for STOP."""
    paths, lengths = environment.references([parse_episode(episode(1, reference), "")])
    teacher = Teacher(kind, environment, torch.tensor(paths).long(), torch.tensor(lengths))
    said = ""
    for name in walked:
        row = torch.tensor([environment.names.index(name)])
        action = teacher(row)
        said += "." if action == STOP else environment.names[environment.target[row, action]]
    return said


@pytest.mark.parametrize(
    ("kind", "reference", "walked", "expected"),
    [
        ("shortest", "ABCD", "ABCD", "BCD."),
        ("shortest", "ABA", "A", "."),
        ("shortest", "Z", "Z", "."),
        ("supervised", "ABFBA", "ABFBA", "BFBA."),
        ("supervised", "ABCD", "ABAB", "BCBC"),
        ("fidelity", "ABFBA", "ABFBA", "BFBA."),
        ("fidelity", "ABFBC", "ABABFB", "BFBCBC"),
        ("fidelity", "ABCD", "AEFGH", "BABCD"),
        ("fidelity", "AEFGHDC", "ABC", "EA."),
        ("fidelity", "Z", "Z", "."),
    ],
)
def test_teachers(ladder, kind, reference, walked, expected):
    assert advice(ladder, kind, reference, walked) == expected


def test_observations_and_moves(ladder):
    agents = ladder.start(
        np.array([ladder.names.index(name) for name in "BZA"]), np.array([math.pi / 2, 0, 0])
    )
    seen = ladder.observe(agents, torch.tensor([True, True, False]))
    assert seen.valid.sum(dim=1).tolist() == [4, 1, 0] and seen.real == 5
    # STOP, back to A, on to C, left to F, and Z's STOP.
    assert seen.image[:5, 0].tolist() == [0, 21, 15, 12, 0]
    np.testing.assert_allclose(
        seen.angles[:4], [[0] * 4, [0, -1, 0, 1], [0, 1, 0, 1], [-1, 0, 0, 1]], atol=1e-6
    )
    moved = ladder.move(agents, torch.tensor([1, STOP, STOP]))
    assert ([ladder.names[row] for row in moved.row], moved.view.tolist()) == (
        list("AZA"),
        [21, 12, 12],
    )


def test_features_must_cover_the_whole_graph(cli, line):
    line.write_split(episode(1, "AB"))
    line.write_views(names="ABD")
    cli(*line.command("build"))
    with pytest.raises(WaywordError, match="scan s lack C"):
        Environment(load_world(line.snapshot(), "s", CPU, torch.float32))


def test_replaying_each_teacher_on_real_r2r(data, tmp_path):
    unused = ("speaker", "subinstructions", "knowledge", "detections")
    snapshot = steps.build(
        load_recipe("r2r-captions", [*(f"{s}=null" for s in unused), "views.words=1"]),
        data,
        tmp_path,
    ).snapshot
    episodes = [
        e for split in ("train", "val_seen", "val_unseen") for e in load_split(snapshot, split)
    ]
    environment = Environment(load_world(snapshot, (e.scan for e in episodes), CPU, torch.float16))
    paths, lengths = (torch.tensor(array).long() for array in environment.references(episodes))
    for kind in ("shortest", "supervised", "fidelity"):
        teacher = Teacher(kind, environment, paths, lengths)
        agents = environment.start(paths[:, 0].numpy(), np.array([e.heading for e in episodes]))
        walked = []
        for _ in range(20):
            walked.append(agents.row)
            agents = environment.move(agents, teacher(agents.row))
        assert (agents.row == paths[:, -1]).all()
        assert kind == "shortest" or (torch.stack(walked[: paths.shape[1]], dim=1) == paths).all()


def search(table, backtrack, budget=20):
    """``table`` gives each viewpoint's probabilities of stopping (".") and of its neighbours."""
    agent = Search("A", backtrack)
    for step in range(budget):
        if not agent.done:
            here = agent.route[-1]
            targets = [here if name == "." else name for name in table[here]]
            agent.choose(
                [math.log(p) for p in table[here].values()], targets, last=step == budget - 1
            )
    return "".join(agent.route)


DEAD_END = {
    "A": {".": 0.05, "B": 0.55, "D": 0.4},
    "B": {".": 0.05, "A": 0.05, "C": 0.9},
    "C": {".": 0.2, "B": 0.8},
    "D": {".": 0.9, "A": 0.1},
}


def test_backtracking_counts_every_step_walked():
    assert search(DEAD_END, backtrack=False, budget=5) == "ABCBCB"
    assert search(DEAD_END, backtrack=True) == "ABCBAD"


def test_out_of_budget_the_agent_walks_to_the_best_stop():
    assert search(DEAD_END, backtrack=True, budget=3) == "ABC"
    assert search(DEAD_END, backtrack=True, budget=2) == "ABA"
