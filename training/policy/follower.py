"""A trained policy as a judge of instructions: how likely it is to walk the route meant."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import choose_hardware
from wayword.training.data.world import load_world
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.rollout import like_lengths
from wayword.training.policy.trained import TrainedPolicy


class Follower:
    def __init__(
        self, checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
    ) -> None:
        self._policy = TrainedPolicy(checkpoint, snapshot)
        self._hardware = hardware = choose_hardware(device, self._policy.settings.precision)
        self._environment = Environment(
            load_world(snapshot, scans, hardware.device, hardware.dtype)
        )

    def _along(self, batch: Batch) -> Tensor:
        policy, environment = self._policy.model, self._environment
        steps, agents = batch.paths.shape[1], batch.agents
        text, state = policy.begin(batch.tokens, steps)
        total = torch.zeros(len(batch.lengths), device=environment.device)
        for step in range(steps):
            action = environment.toward(agents.row, batch.paths[:, min(step + 1, steps - 1)])
            decision = policy.decide(text, state, environment.observe(agents, step < batch.lengths))
            total += decision.log_probabilities.gather(1, action[:, None])[:, 0]
            state, agents = (
                policy.advance(decision.pending, action),
                environment.move(agents, action),
            )
        return total

    @torch.no_grad()
    def log_probabilities(
        self, episodes: Sequence[Episode], texts: Sequence[Sequence[str]]
    ) -> list[Floats]:
        """Return, for each of each route's texts, log p(its moves and its STOP | text)."""
        told = [replace(e, instructions=tuple(t)) for e, t in zip(episodes, texts, strict=True)]
        examples = self._policy.voter(told, self._environment).examples
        logs = np.zeros(len(examples))
        with self._hardware.autocast():
            for chosen in like_lengths(examples):
                logs[chosen] = self._along(examples.batch(chosen, self._environment)).cpu().numpy()
        return np.split(logs, np.cumsum([len(group) for group in texts])[:-1])
