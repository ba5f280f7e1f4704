import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra
from toy import episode

from wayword import WaywordError
from wayword.features.episodes import parse_episode
from wayword.features.geometry import snap
from wayword.features.navgraph import NavGraph, level_pose
from wayword.features.store.tables import load_split
from wayword.training.data.world import load_world
from wayword.training.engine.shapes import Packing, forcing_fixed_shapes, round_up
from wayword.training.policy.backtracking import FrontierSearch
from wayword.training.policy.environment import STOP, Environment, EnvState
from wayword.training.policy.observation import Observation
from wayword.training.policy.rollout import Teacher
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


def standing(environment, names, headings=0.0):
    row = torch.tensor([list(environment.names).index(name) for name in names])
    view = torch.tensor(snap(np.broadcast_to(headings, len(row))))
    return EnvState(row, view, torch.zeros(len(row), dtype=torch.bool))


def advice(environment, kind, reference, walked):
    """Return where the teacher points at each viewpoint walked, with "." for STOP."""
    paths, lengths = environment.references([parse_episode(episode(1, reference), "")])
    teacher = Teacher(kind, environment, torch.tensor(paths).long(), torch.tensor(lengths))
    said = ""
    for name in walked:
        agents = standing(environment, name)
        moved = environment.move(agents, teacher(agents))
        said += "." if moved.done else environment.names[moved.row.item()]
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
    agents = standing(ladder, "BZA", [math.pi / 2, 0, 0])
    agents.done[2] = True
    seen = Observation(ladder, agents)
    assert seen.valid.sum(dim=1).tolist() == [4, 1, 1] and seen.agent[:5].tolist() == [
        0,
        0,
        0,
        0,
        1,
    ]
    # STOP, back to A, on to C, left to F, and Z's STOP.
    assert seen.image[:5, 0].tolist() == [0, 21, 15, 12, 0]
    np.testing.assert_allclose(
        seen.angles[:4], [[0] * 4, [0, -1, 0, 1], [0, 1, 0, 1], [-1, 0, 0, 1]], atol=1e-6
    )
    moved = ladder.move(agents, torch.tensor([1, STOP, 1]))
    assert "".join(ladder.names[moved.row.numpy()]) == "AZA" and moved.view.tolist() == [21, 12, 12]
    assert moved.done.tolist() == [False, True, True]
    assert agents.done.tolist() == [False, False, True]


@given(st.lists(st.booleans(), min_size=12, max_size=12), st.booleans())
def test_packing_loses_nothing(flags, fixed):
    mask, table = torch.tensor(flags).view(3, 4), torch.arange(24.0).view(3, 4, 2).requires_grad_()
    with forcing_fixed_shapes() if fixed else nullcontext():
        packing = Packing(mask, multiple=8)
    again = packing.spread(packing.take(table), -1)
    assert again.equal(torch.where(mask[..., None], table, -1))
    assert torch.autograd.grad(again.sum(), table)[0][..., 0].equal(mask.float())
    assert len(packing.index) == (12 if fixed else round_up(sum(flags), 8))


def test_features_must_cover_the_whole_graph(cli, line):
    line.write_split(episode(1, "AB"))
    line.write_views(names="ABD")
    cli(*line.command("build"))
    with pytest.raises(WaywordError, match="scan s lack C"):
        Environment(load_world(line.snapshot(), "s", CPU, torch.float32))


@pytest.mark.slow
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
        agents = EnvState(paths[:, 0], torch.zeros_like(lengths), lengths < 0)
        walked = []
        for _ in range(20):
            walked.append(agents.row)
            agents = environment.move(agents, teacher(agents))
        assert (agents.row == paths[:, -1]).all()
        assert kind == "shortest" or (torch.stack(walked[: paths.shape[1]], dim=1) == paths).all()


def search(table, budget=20):
    """``table`` gives each viewpoint's probabilities of stopping (".") and of its neighbours."""
    agent = FrontierSearch("A")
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
    assert search(DEAD_END) == "ABCBAD"


def test_out_of_budget_the_agent_walks_to_the_best_stop():
    assert search(DEAD_END, budget=3) == "ABC"
    assert search(DEAD_END, budget=2) == "ABA"
