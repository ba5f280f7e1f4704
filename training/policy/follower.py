"""A trained policy as a judge of instructions: whether they lead it along the route meant."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import to_device
from wayword.training.policy.loaded import LoadedFollower
from wayword.training.policy.navigation import BATCH
from wayword.training.policy.rollout import along_references
from wayword.training.policy.trained import Navigator

if TYPE_CHECKING:
    from wayword.scoring import Result, Scorer


class Follower:
    """Says how likely a policy is to walk a route, given each of some texts."""

    def __init__(
        self, checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
    ) -> None:
        self._policy = LoadedFollower(checkpoint, device)
        self._environment = self._policy.environment(snapshot, scans)

    @torch.no_grad()
    def log_probabilities(
        self, episodes: Sequence[Episode], texts: Sequence[Sequence[str]]
    ) -> list[Floats]:
        """Return, for each of each route's texts, log p(its moves and its STOP | text)."""
        told = [replace(e, instructions=tuple(t)) for e, t in zip(episodes, texts, strict=True)]
        policy, examples, _ = self._policy.member(told, self._environment)
        logs = np.zeros(len(examples))
        with self._policy.hardware.autocast():
            for chosen in examples.by_length(BATCH):
                batch = to_device(examples.batch(chosen), self._policy.hardware.device)
                walk = along_references(policy, self._environment, batch)
                each = torch.stack([step.log_probability(step.action) for step in walk])
                logs[chosen] = each.sum(dim=0).cpu().numpy()
        return np.split(logs, np.cumsum([len(group) for group in texts])[:-1])


def score_by_following(
    scorer: "Scorer", checkpoints: Sequence[Path], snapshot: Snapshot, device: str = "auto"
) -> "Result":
    """Score the routes that policies walk by the instructions of ``Scorer.following``.

    The result's signature names those policies and what they saw.
    """
    navigator = Navigator(checkpoints, snapshot, [*scorer.references.episodes.values()], device)
    result = scorer(navigator.submission(navigator.walk()))
    signature = f"{result.signature}|judge:{navigator.identity[:12]}"
    return replace(result, signature=signature, fields={})
