"""A policy's second stage: reinforcement of its own walks, by one of the scorer's metrics.

Each instruction is walked several times, and a walk is held against the mean of its own group.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wayword.features.support.devices import upload
from wayword.scoring.metrics.interface import families
from wayword.training.engine.losses import Losses, Mean
from wayword.training.engine.task import Task
from wayword.training.policy.environment import items_of
from wayword.training.policy.examples import Batch
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.rules import Rules
from wayword.training.policy.task import PolicyTask


class RewardTask(Task):
    """Goes on with a task's policy, on its training split, which ``rules`` judge."""

    def __init__(self, task: PolicyTask, rules: Rules) -> None:
        assert task.settings.reward is not None
        self._task, self.settings, self.hardware = task, task.settings, task.hardware
        self.model, self.card = task.model, task.card
        self._stage, self._metric = task.settings.reward, task.settings.reward.metric
        self._ids = [item.id for item in items_of(task.training)]
        self._scorer = rules.scorer(task.training, task.environment.world.graphs, [self._metric])
        self._sign = -1 if self._metric in families()[self._metric].lower_is_better else 1

    def batch(self, iteration: int) -> tuple[Batch, tuple[str, ...]]:
        chosen, samples = self._task.batches[iteration], self._stage.samples
        # A group's walks share their perturbation, so that only their choices tell them apart.
        batch = self._task.perturbed(chosen, len(chosen)).repeated(samples)
        return replace(batch, eta=1), tuple(self._ids[i] for i in np.repeat(chosen, samples))

    def losses(self, batch: Batch, ids: tuple[str, ...]) -> Losses:
        environment = self._task.environment
        routes, log_probability, imitation = self.model.sample(environment, batch)
        named = [environment.names[route].tolist() for route in routes]
        values = self._scorer.rewards(ids, named)[self._metric]
        rewards = upload(values, environment.device, torch.float32).view(-1, self._stage.samples)
        # A group in which some walk has no value teaches nothing.
        advantage = self._sign * (rewards - rewards.mean(dim=1, keepdim=True)).nan_to_num()
        walks = log_probability.new_full((), len(ids))
        loss = Mean(-(advantage.flatten() * log_probability).sum(), walks)
        loss += self._stage.imitation * imitation
        return self._task.with_naming({"loss": loss, "reward": rewards.nanmean()}, batch)

    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        return self._task.validate(model)
