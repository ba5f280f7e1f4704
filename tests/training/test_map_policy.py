import math
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra
from toy import DEVICES

from wayword import WaywordError
from wayword.features.support.devices import choose_hardware
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.map import model
from wayword.training.policy.map.inputs import ObjectCount
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.map.topological_map import TopologicalMap, own
from wayword.training.policy.map.walks import along_reference
from wayword.training.policy.navigation import Member, Plan, navigate
from wayword.training.policy.observation import Neighbours, Perturbation
from wayword.training.policy.rollout import greedy, rollout
from wayword.training.policy.task import PolicyTask

SMALL = {"hidden_size": 16, "projection_size": 3, "angle_size": 8, "batch_size": 6, "layers": 2}
TOLERANT = {"teacher": "shortest", "tolerance": 0.5}
FAST = {"multi_query": True, "spare_visits": 1}


@pytest.fixture
def make_task(generated):
    def make(
        precision="fp32", device="cpu", restless=False, counting=False, store=generated, **changes
    ):
        settings = MapSettings(**SMALL | {"max_visits": 7} | changes)
        task = PolicyTask(store, settings, [], choose_hardware(device, precision))
        policy, current = task.model.eval(), task.model.current_scores
        if counting:  # the generated scans have no objects
            policy.object_count = ObjectCount(SMALL["hidden_size"]).to(device)
            task.environment.object_count = torch.randint(4, task.environment.names.shape).to(
                device
            )
        if restless:
            policy.current_scores = lambda *given: current(*given) - 3 * given[1].candidates.stop
        return task

    return make


def routes_of(task, backtrack=False):
    members = {"map": Member(task.model, task.check_examples)}
    walks = navigate(task.environment, members, Plan(80, backtrack), task.hardware)
    return [walk.route for walk in walks]


def observation(places, adjacent, row):
    """What one agent sees at a row of a plain graph."""
    ends = [row, *np.flatnonzero(adjacent[row])]
    valid = torch.arange(len(places))[None] < len(ends)
    target = torch.tensor([ends + [row] * (len(places) - len(ends))])
    beside = Neighbours(target, torch.zeros_like(target), places[target])
    here = target[:, 0]
    where = {"row": here, "position": places[here], "heading": torch.zeros(1), "object_count": None}
    return SimpleNamespace(**where, step=0, done=here < 0, valid=valid, neighbours=beside)


@given(st.integers(2, 9), st.booleans(), st.integers(0, 9999))
def test_the_map_equals_dijkstra_on_the_edges_seen(count, one_way, seed):
    random = np.random.default_rng(seed)
    places = torch.tensor(random.normal(size=(count, 3)), dtype=torch.float32)
    adjacent = (random.random((count, count)) < 0.35) & ~np.eye(count, dtype=bool)
    adjacent |= adjacent.T & (not one_way)
    lengths, row, visited = torch.cdist(places, places).numpy() * adjacent, 0, set()
    drawn = TopologicalMap(observation(places, adjacent, 0), count)
    for _ in range(12):
        drawn.enter(seen := observation(places, adjacent, row))
        visited.add(row)
        known = lengths * np.isin(np.arange(count), list(visited))[:, None]
        true, found = dijkstra(known), np.full(count, np.inf)
        reach, targets = drawn.reach(drawn.here)[0].numpy(), drawn.candidates.target[0].numpy()
        np.minimum.at(found, targets, reach)
        np.testing.assert_allclose(found, true[row], atol=1e-4)
        first = seen.neighbours.row[0, drawn.first_moves(seen)[0]].numpy()
        for end, step in zip(targets[reach < np.inf], first[reach < np.inf], strict=True):
            assert known[row, step] + true[step, end] == pytest.approx(true[row, end], abs=1e-4)
        row = int(random.choice(np.flatnonzero(adjacent[row]))) if adjacent[row].any() else row


@pytest.mark.parametrize(
    ("reference", "walked", "expected"),
    [
        ("0123", "0123", "1233"),
        ("0123", "045", "111"),  # astray, so back to the reference
        ("0123", "0452", "1113"),  # rejoined further on
        ("012345", "0123454", "1234555"),
        ("0121045", "012", "124"),  # out and back, as in R4R
        ("01210", "012", "120"),
    ],
)
def test_the_teacher_points_along_the_reference(reference, walked, expected):
    places, adjacent = torch.randn(6, 3), ~np.eye(6, dtype=bool)
    drawn, said = TopologicalMap(observation(places, adjacent, 0), 8), ""
    for row in walked:
        drawn.enter(observation(places, adjacent, int(row)))
        said += str(along_reference(drawn, torch.tensor([[*map(int, reference)]])).item())
    assert said == expected


@pytest.mark.parametrize("teacher", ["fidelity", "shortest"])
def test_the_teachers_own_walk_ends_at_the_goal(make_task, teacher):
    task = make_task(teacher=teacher)
    (batch,) = task.batch(0)
    walks = task.model.walks(None, task.environment, replace(batch, eta=0))
    last = walks.decided.sum(dim=1) - 1
    assert own(walks.label, last).equal(batch.paths[:, -1])
    assert own(walks.map.rows, last).equal(batch.paths[:, -1])


@pytest.mark.parametrize("own_walks", [0, 1])
def test_the_shared_labels_loss_equals_a_plain_sum_over_viewpoints(make_task, own_walks):
    task = make_task(restless=True, teacher="shortest", tolerance=2, own_walks=own_walks)
    environment, (batch,) = task.environment, task.batch(0)
    walks, scores = task.model._scored_walks(environment, batch)
    task.model._scored_walks = lambda *_: (walks, scores)
    known, total, seen_twice = walks.map.candidates, 0, False
    for agent, visit in walks.decided.nonzero().tolist():
        costs, chances = {}, {}
        offered = walks.reach[agent, visit].isfinite().nonzero()[:, 0]
        for slot, chance in zip(offered, scores[agent, visit, offered].softmax(0), strict=True):
            target = known.target[agent, slot]
            left = environment.distance(target, batch.paths[agent, -1]).item()
            cost = walks.reach[agent, visit, slot] + (1.5 if known.stop[agent, slot] else 1) * left
            costs[target.item()] = min(costs.get(target.item(), math.inf), cost.item())
            chances[target.item()] = chances.get(target.item(), 0) + chance.item()
        seen_twice |= len(costs) < len(offered)
        weights = np.exp(-np.array([*costs.values()]) / 2)
        total -= weights @ np.log([*chances.values()]) / weights.sum()
    assert seen_twice
    found = task.losses(batch)["loss"].value().item()
    assert found == pytest.approx(total / len(batch.view), rel=1e-4)


def test_a_tolerance_is_refused_for_the_teacher_that_follows_the_reference():
    with pytest.raises(ValueError, match='tolerance needs teacher = "shortest"'):
        MapSettings(tolerance=0.5)


def test_spare_visits_shorten_the_walks_of_imitation_and_not_those_of_rewards(make_task):
    task = make_task(restless=True, own_walks=1, spare_visits=1, max_visits=15, batch_size=24)
    policy, (batch,) = task.model, task.batch(0)
    beyond, walk = [], policy.walks

    def measured(*given):
        walks = walk(*given)
        beyond.append((walks.decided.sum(dim=1) - batch.lengths).max())
        return walks

    policy.walks = measured
    policy.losses(task.environment, batch)
    policy.sample(task.environment, batch)
    assert beyond[0] == 1 < beyond[1]


@pytest.mark.parametrize("variant", [{}, {"counting": True}, {"multi_query": True}])
@torch.no_grad()
def test_one_pass_gives_the_scores_of_the_cached_steps(make_task, variant):
    task = make_task(mirror=True, feature_dropout=0.3, batch_size=24, own_walks=1, **variant)
    policy, (batch,) = task.model, task.batch(0)
    steps, current = [], policy.current_scores
    policy.current_scores = lambda *given: steps.append(current(*given)) or steps[-1]
    text, _ = policy.begin(batch.tokens, 0)
    known, reach, _, _, decided = policy.walks(text, task.environment, batch)
    outputs = policy.encode_walks(text, known, task.environment.world.features, batch.perturbation)
    whole = policy.scores(outputs, known.candidates, torch.arange(reach.shape[1])[None], reach)
    assert len(steps) > 3
    for step, scores in enumerate(steps):
        here = decided[:, step]
        torch.testing.assert_close(
            whole[here, step, : scores.shape[1]], scores[here], atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("teaching", [{}, TOLERANT | FAST | {"counting": True}])
@pytest.mark.parametrize("own_walks", [0, 1])
def test_groups_of_walks_equal_one_batch_of_fixed_shapes(
    make_task, monkeypatch, own_walks, teaching
):
    monkeypatch.setattr(model, "_GROUP", 4)
    # The shape of the noise differs, so the samples would too.
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda noise: noise.fill_(1))
    task = make_task(
        restless=True, mirror=True, feature_dropout=0.3, own_walks=own_walks, **teaching
    )

    def gradients():
        torch.manual_seed(0)
        loss = task.losses(*task.batch(0))["loss"].value()
        return loss, *torch.autograd.grad(loss, list(task.model.parameters()))

    exact = gradients()
    with forcing_fixed_shapes():
        torch.testing.assert_close(gradients(), exact, atol=1e-4, rtol=1e-3)


def test_a_splits_own_teacher_leads_its_batches(make_task):
    """The shortest teacher stops at once on a round trip, and the other walks it."""
    task = make_task(own_walks=0, **TOLERANT)
    (batch,) = task.batch(0)
    there_and_back = replace(batch, paths=batch.paths[:, [0, 1, 0]], lengths=batch.lengths * 0 + 3)
    steps = [
        task.losses(replace(there_and_back, teacher=teacher))["steps"].value()
        for teacher in (None, "fidelity")
    ]
    assert steps == [1, 2]


def test_it_sees_nothing_that_the_agent_has_not_seen(make_task):
    """Views, objects, edges and places never in sight may be anything, and so may the goal."""
    task = make_task(restless=True, counting=True, max_visits=3)
    environment, policy = task.environment, task.model
    batch = task.examples.batch(np.array([0]))

    @torch.no_grad()
    def follow():
        walk = rollout(policy, environment, batch, greedy, 8)
        logs = [step.decision.log_probabilities for step in walk]
        return [step.seen.row.item() for step in walk], torch.cat(logs)

    rows, logs = follow()
    unvisited = torch.ones(len(environment.names), dtype=torch.bool)
    unvisited[rows] = False
    unseen = unvisited.index_fill(0, environment.target[rows].flatten(), False)
    assert len(set(rows)) == 3 and (unvisited & ~unseen).any()
    features = environment.world.features.clone()
    features[unvisited] = math.nan
    environment.world = replace(environment.world, features=features, graphs={})
    environment.position[unseen], environment.target[unvisited] = math.nan, 0
    environment.valid[unvisited], environment._distances = False, None
    environment.object_count[unvisited] = 99
    assert follow()[1].equal(logs)
    environment.object_count[rows[1]] += 5
    assert not follow()[1].equal(logs)
    environment.object_count[rows[1]] -= 5
    features[rows[1]] = features[rows[1]].flip(0)
    assert not follow()[1].equal(logs)


def test_a_map_that_counts_objects_refuses_a_store_without_any(make_task):
    task = make_task(counting=True)
    task.environment.object_count = None
    with pytest.raises(WaywordError, match=r"Add \[objects\]"):
        routes_of(task)


@pytest.mark.parametrize("backtrack", [False, True])
def test_routes_are_walks_that_do_not_depend_on_their_batch(make_task, backtrack):
    task = make_task(restless=True)
    routes = routes_of(task, backtrack)
    assert all(b in task.environment.target[a, 1:] for r in routes for a, b in pairwise(r))
    assert any(len(set(route)) < len(route) for route in routes)
    task.model.settings = task.settings.model_copy(update={"inference_batch_size": 1})
    assert routes_of(task, backtrack) == routes


def test_after_its_last_visit_it_walks_back_to_its_best_stop(make_task, monkeypatch):
    task = make_task(max_visits=4)

    def second_visit_is_best(memory, known, seen, fresh, reach):
        scores = torch.where(known.candidates.visit == 1, 1.0, 0)
        scores[known.candidates.stop] -= 9
        return scores.masked_fill(reach.isinf(), -1e9)

    monkeypatch.setattr(task.model, "current_scores", second_visit_is_best)
    for route in routes_of(task):
        assert len(set(route)) == 4 and route[-1] == route[1]


def test_a_mirrored_episode_equals_a_mirrored_scan(make_task):
    task = make_task(mirror=True, own_walks=0)
    environment = task.environment
    batch = task.examples.batch(np.arange(0, 40, 5))
    plain = task.losses(batch)["loss"].value()
    mirror = Perturbation(torch.ones(8, task.card.features["width"]), -torch.ones(8))
    mirrored = task.losses(replace(batch, perturbation=mirror))["loss"].value()
    views = torch.arange(36) // 12 * 12 + -torch.arange(36) % 12
    environment.world = replace(environment.world, features=environment.world.features[:, views])
    environment.view, environment.position[:, 0] = (
        views[environment.view],
        -environment.position[:, 0],
    )
    turned = replace(batch, view=views[batch.view])
    torch.testing.assert_close(task.losses(turned)["loss"].value(), mirrored)
    assert abs(plain - mirrored) > 1e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "teaching", [{"own_walks": 0}, {"own_walks": 1}, TOLERANT | {"counting": True}]
)
def test_training_reaches_every_weight(make_task, teaching, precision, device):
    task = make_task(precision, device, mirror=True, word_dropout=0.1, **teaching)
    Trainer(task, task.settings, task.hardware).step()
    for name, parameter in task.model.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name
    assert 0 <= task.validate(task.model.eval())["sr"] <= 1
