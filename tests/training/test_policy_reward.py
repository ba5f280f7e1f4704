"""Reinforcement on the one rollout."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from wayword.features.support.devices import choose_hardware
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.navigation import Member, Plan, navigate
from wayword.training.policy.rollout import student_or_teacher
from wayword.training.policy.rules import Rules
from wayword.training.policy.task import PolicyTask, ReinforceTask
from wayword.training.registry import MODELS

SMALL = {"hidden_size": 8, "projection_size": 2, "angle_size": 4, "embedding_size": 4}
SMALL |= {"dropout": 0, "max_length": 4, "weight_decay": 0, "batch_size": 2}
LIMITS = {"discriminative": {"max_steps": 3}, "map": {"max_visits": 3, "layers": 1}}


def make_task(snapshot, kind, **changes):
    settings = MODELS.get(kind)(**SMALL | LIMITS[kind] | changes)
    return PolicyTask(snapshot, settings, [], choose_hardware("cpu", "fp32"))


@pytest.mark.parametrize("kind", LIMITS)
@torch.no_grad()
def test_samples_are_walks_that_are_drawn_as_often_as_their_probabilities_say(generated, kind):
    task, count = make_task(generated, kind), 1500
    batch = replace(task.examples.batch(np.array([0])).repeated(count), eta=1)
    torch.manual_seed(0)
    routes, logs, _ = task.model.sample(task.environment, batch)
    assert all(
        b in task.environment.target[a, 1:] for r in set(map(tuple, routes)) for a, b in pairwise(r)
    )
    assert any(len(set(route)) < len(route) for route in routes)
    # Two different sequences of choices never have quite one probability.
    drawn, counts = np.unique(logs.numpy().round(4), return_counts=True)
    np.testing.assert_allclose(counts / count, np.exp(drawn), atol=0.03)
    assert 0.9 < np.exp(drawn).sum() < 1.1


@pytest.mark.parametrize("kind", [*LIMITS, "generative"])
def test_a_walk_is_credited_with_the_chance_that_it_was_drawn_by(generated, kind, monkeypatch):
    drawn = []

    def draw(scores, label, eta):
        choice = student_or_teacher(scores, label, eta)
        drawn.append((scores.detach().log_softmax(dim=1), choice))
        return choice

    for module in ("interface", "map.walks"):
        monkeypatch.setattr(f"wayword.training.policy.{module}.student_or_teacher", draw)
    # With two visits, the map has one choice to make, and no two candidates of it are one place.
    sizes = {key: value for key, value in SMALL.items() if key != "dropout"}
    settings = MODELS.get(kind)(**sizes, **{"max_visits" if kind == "map" else "max_steps": 2})
    task = PolicyTask(generated, settings, [], choose_hardware("cpu", "fp32"))
    batch = replace(task.examples.batch(np.arange(8)), eta=1)
    torch.manual_seed(0)
    routes, logs, _ = task.model.train().sample(task.environment, batch)
    first, second = (table.gather(1, choice[:, None])[:, 0] for table, choice in drawn)
    went_on = torch.tensor([len(route) > 1 for route in routes])
    assert settings.dropout > 0 and all(layer.training for layer in task.model.modules())
    torch.testing.assert_close(logs, first + second.where(went_on, 0), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", LIMITS)
def test_a_reward_for_short_walks_teaches_it_to_stop(generated, kind):
    reward = {"metric": "pl", "imitation": 0}
    task = make_task(generated, kind, reward=reward, learning_rate=0.05, mirror=True)
    trainer = Trainer(ReinforceTask(task, Rules()), task.settings, task.hardware)
    metres = [trainer.step()["reward"].item() for _ in range(16)]
    assert metres[0] > 2 and np.mean(metres[-3:]) < 0.5


def test_a_cost_for_travel_shortens_the_maps_routes(generated):
    def steps(cost):
        task = make_task(generated, "map", travel_cost=cost, max_visits=6)
        current = task.model.eval().current_scores
        task.model.current_scores = lambda *given: current(*given) - 20 * given[1].candidates.stop
        members = {"map": Member(task.model, task.check_examples)}
        walks = navigate(task.environment, members, Plan(80), task.hardware)
        return sum(len(walk.route) for walk in walks)

    assert steps(2) < 0.8 * steps(0)
