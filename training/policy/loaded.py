"""A trained policy, which follows instructions in any store of its kind."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import count_objects
from wayword.training.data.world import load_world
from wayword.training.loaded import LoadedModel, given_episodes
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import encode_examples
from wayword.training.policy.navigation import Member, Plan, navigate
from wayword.training.policy.settings import BasePolicySettings

ITEM = "scan", "start", "heading", "instruction"
"""What is given of each instruction to follow."""
_KEPT_SCANS = 8
"""How many scans are kept loaded between calls."""


class LoadedFollower(LoadedModel[BasePolicySettings]):
    """What ``wayword.load`` gives for a policy."""

    family = BasePolicySettings

    def __init__(self, path: Path, device: str = "auto") -> None:
        super().__init__(path, device)
        self._kept: dict[tuple[str, str, str], Environment] = {}

    def environment(self, snapshot: Snapshot, scans: Iterable[str]) -> Environment:
        """Load some scans, with the views that the policy was trained on."""
        device, dtype = self.hardware.device, self.hardware.dtype
        world = load_world(self.reads(snapshot), scans, device, dtype)
        return Environment(world, count_objects(snapshot))

    def member(self, episodes: Sequence[Episode], environment: Environment) -> Member:
        """Return the policy, ready to follow some episodes' instructions."""
        limit = self.settings.max_length
        return Member(self.model, encode_examples(episodes, environment, self.vocabulary, limit))

    def _in_scan(self, snapshot: Snapshot, scan: str) -> Environment:
        key = str(snapshot.store.root), snapshot.id, scan
        kept = self._kept.pop(key) if key in self._kept else self.environment(snapshot, [scan])
        self._kept[key] = kept
        if len(self._kept) > _KEPT_SCANS:
            del self._kept[next(iter(self._kept))]
        return kept

    def follow(
        self, store: StoreReader, scan: str, start: str, heading: float, instruction: str
    ) -> list[str]:
        """Return the ids of the viewpoints walked, from ``start`` on. The heading is in radians."""
        return self.follow_many(store, [(scan, start, heading, instruction)])[0]

    def follow_many(self, store: StoreReader, items: Iterable[Any]) -> list[list[str]]:
        """Follow many instructions at once, and return their routes in order.

        An item is a tuple of :meth:`follow`'s last four arguments, a mapping with their names, or
        an episode that has one instruction.
        """
        episodes = given_episodes(store, items, ITEM)
        by_scan: dict[str, list[int]] = {}
        for number, episode in enumerate(episodes):
            by_scan.setdefault(episode.scan, []).append(number)
        routes, plan = {}, Plan(self.settings.max_steps)
        for scan, numbers in by_scan.items():
            environment = self._in_scan(store.snapshot, scan)
            members = {self.card.kind: self.member([episodes[n] for n in numbers], environment)}
            walks = navigate(environment, members, plan, self.hardware, quiet=True)
            for number, walk in zip(numbers, walks, strict=True):
                routes[number] = environment.names[walk.route].tolist()
        return [routes[number] for number in range(len(episodes))]
