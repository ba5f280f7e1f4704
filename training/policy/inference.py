"""Trained policies, which follow instructions in any store of their kind."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import count_objects
from wayword.features.store.view_source import view_source
from wayword.features.support.devices import to_device
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, fingerprint
from wayword.scoring.metrics.interface import families
from wayword.training.data.world import load_world
from wayword.training.engine.record import checkpoint_file
from wayword.training.loaded import LoadedModel, given_episodes
from wayword.training.policy.environment import Environment, items_of
from wayword.training.policy.examples import encode_examples
from wayword.training.policy.naming import name_objects
from wayword.training.policy.navigation import BATCH, Member, Plan, Walk, navigate
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.rollout import along_references
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings
from wayword.training.policy.traces import trace_row

if TYPE_CHECKING:
    from wayword.scoring import Result, Scorer

log = logging.getLogger(__name__)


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


class Navigator:
    """One checkpoint, or two of different kinds, ready to follow some episodes' instructions."""

    def __init__(
        self,
        checkpoints: Sequence[Path],
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        device: str = "auto",
        ids: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.policies = [LoadedFollower(path, device) for path in checkpoints]
        kinds, first = [policy.card.kind for policy in self.policies], self.policies[0]
        if len(set(kinds)) < len(kinds) or len(kinds) > 2:
            raise WaywordError(
                f"These checkpoints hold: {', '.join(kinds)}. Give one policy, or two of different "
                "kinds, such as one of each of Wayword's."
            )
        self._snapshot, *others = (policy.reads(snapshot) for policy in self.policies)
        if any(view_source(other) != view_source(self._snapshot) for other in others):
            raise WaywordError(
                f"{checkpoints[0]} and {checkpoints[1]} were trained on different view features. "
                "To be combined, they must be trained on one store."
            )
        self._episodes, self.items = episodes, items_of(episodes, ids)
        self.environment = first.environment(snapshot, (episode.scan for episode in episodes))
        self._members = {p.card.kind: p.member(episodes, self.environment) for p in self.policies}

    @property
    def identity(self) -> str:
        """A digest of all that decides its routes, apart from the instructions."""
        seen = self._snapshot.of_scans(self.environment.world.graphs, ("graphs", "views"))
        return fingerprint(
            sorted(file_digest(checkpoint_file(policy.path)) for policy in self.policies),
            [partition.digest for partition in seen],
            sorted((episode.path_id, episode.heading) for episode in self._episodes),
        )

    def by_rank(self, beta: float) -> float:
        """Turn the weight of the policy that is listed last, by its kind, into the second's."""
        first, last = self.policies[0].settings, self.policies[-1].settings
        return 1 - beta if first.rank > last.rank else beta

    def walk(
        self,
        beta: float = 0.5,
        backtrack: bool = False,
        traced: bool = False,
        on_reference: bool = False,
    ) -> list[Walk]:
        """Follow each instruction. Of two policies, ``beta`` is the weight of the second."""
        members = self._members
        if len(members) > 1:
            weighted = zip(members.items(), (1 - beta, beta), strict=True)
            members = {kind: m._replace(weight=w) for (kind, m), w in weighted if w or traced}
        steps = max(policy.settings.max_steps for policy in self.policies)
        teacher = self.policies[0].settings.teacher if traced else None
        plan = Plan(steps, backtrack, teacher, on_reference)
        return navigate(self.environment, members, plan, self.policies[0].hardware)

    def try_betas(self, betas: Sequence[float], rules: Rules, metric: str) -> dict[float, float]:
        """Return a metric's value under each beta, best first."""
        graphs = self.environment.world.graphs
        judge = rules.judge(self._episodes, graphs, metric, self._namer is not None)
        values = {beta: judge(self.submission(self.walk(beta)))[metric] for beta in betas}
        more_is_better = metric not in families()[metric].lower_is_better
        ranked = sorted(values, key=values.__getitem__, reverse=more_is_better)
        return {beta: values[beta] for beta in ranked}

    @cached_property
    def _namer(self) -> tuple[Member, ObjectTable] | None:
        """The last policy that names objects, with them, if there is one and the store has any."""
        naming = [policy for policy in self.policies if policy.settings.objects != "none"]
        if not naming or "objects" not in self._snapshot.tables:
            return None
        policy, inputs = naming[-1], naming[-1].settings.objects
        if inputs == "names":
            log.warning("%s reads the objects' true names. Say so with its scores.", policy.path)
        table = ObjectTable(self._snapshot, self.environment, policy.vocabulary, inputs)
        return self._members[policy.card.kind], table

    def submission(self, walks: Sequence[Walk]) -> list[dict[str, Any]]:
        entries = self.environment.submission(self.items, [walk.route for walk in walks])
        if self._namer:
            name_objects(entries, *self._namer, walks, self.policies[0].hardware)
        return entries

    def traces(self, own: Sequence[Walk], beta: float = 0.5) -> list[dict[str, Any]]:
        """Return the trace of walks that were ``traced``, and of any references."""
        walks = {"own": own}
        if any(len(episode.path) > 1 for episode in self._episodes):
            walks["reference"] = self.walk(beta, traced=True, on_reference=True)
        limits = [p.settings.max_length for p in self.policies if p.model.scores_tokens]
        limit = limits[-1] if limits else None
        return [
            trace_row(self.environment, item, {key: w[i] for key, w in walks.items()}, limit)
            for i, item in enumerate(self.items)
        ]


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
