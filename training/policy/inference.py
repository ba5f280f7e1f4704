"""Trained policies, which follow instructions in any store of their kind."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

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
from wayword.features.text import is_english
from wayword.scoring import Result, Scorer
from wayword.scoring.metrics.interface import metric_registry
from wayword.training.data.verbaliser import view_texts
from wayword.training.data.world import load_world
from wayword.training.engine.keys import cache_key, overrides
from wayword.training.loaded import LoadedModel, given_episodes
from wayword.training.policy.environment import Environment, items_of, routes_of
from wayword.training.policy.examples import encode_examples
from wayword.training.policy.navigation import (
    Member,
    Plan,
    Trajectory,
    name_objects,
    navigate,
    trace_row,
)
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.rollout import along_references, greedy, rollout
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings

log = logging.getLogger(__name__)


ITEM = "scan", "start", "heading", "instruction"
"""What is given of each instruction to follow."""
_KEPT_SCANS = 8
"""How many scans are kept loaded between calls."""


class LoadedFollower(LoadedModel[BasePolicySettings]):
    """What ``wayword.load`` gives for a policy."""

    settings_type = BasePolicySettings
    precision = "fp32"
    """In bf16, rounding would let a route depend on what else is in its batch."""

    def environment(
        self, snapshot: Snapshot, scans: Iterable[str], objects: bool = False
    ) -> Environment:
        """Load some scans, with the views that the policy was trained on.

        Objects are counted if the policy reads them, or if ``objects`` says that another does.
        """
        device, dtype = self.hardware.device, self.hardware.dtype
        world = load_world(self.reads(snapshot), scans, device, dtype)
        counted = objects or self.settings.objects != "none"
        counts = count_objects(snapshot) if counted else None
        return Environment(world, counts, partial(view_texts, snapshot))

    def member(self, episodes: Sequence[Episode], environment: Environment) -> Member:
        """Return the policy, ready to follow some episodes' instructions."""
        limit = self.settings.max_length
        examples = encode_examples(episodes, environment, self.vocabulary, limit)
        return Member(self.model, examples.read_by(self.model, episodes))

    @torch.no_grad()
    def log_probabilities(
        self, environment: Environment, episodes: Sequence[Episode], texts: Sequence[Sequence[str]]
    ) -> list[Floats]:
        """Return, for each of each route's texts, log p(its moves and its STOP | text)."""
        told = [replace(e, instructions=tuple(t)) for e, t in zip(episodes, texts, strict=True)]
        policy, examples, _ = self.member(told, environment)
        logs = np.zeros(len(examples))
        for chosen in examples.by_length(self.settings.inference_batch_size):
            batch = to_device(examples.batch(chosen), self.hardware.device)
            walk = along_references(policy, environment, batch)
            each = torch.stack([step.log_probability(step.action) for step in walk])
            logs[chosen] = each.sum(dim=0).cpu().numpy()
        return np.split(logs, np.cumsum([len(group) for group in texts])[:-1])

    @cached_property
    def _in_scan(self) -> Callable[[StoreReader, str], Environment]:
        return lru_cache(_KEPT_SCANS)(lambda store, scan: self.environment(store.snapshot, [scan]))

    def follow(
        self, store: StoreReader, scan: str, start: str, heading: float, instruction: str
    ) -> list[str]:
        """Return the ids of the viewpoints walked, from ``start`` on. The heading is in radians."""
        return self.follow_many(store, [(scan, start, heading, instruction)])[0]

    @torch.no_grad()
    def follow_with_chances(
        self, store: StoreReader, scan: str, start: str, heading: float, instruction: str
    ) -> tuple[list[str], list[float]]:
        """Return what :meth:`follow` does, and the probability that it gave each action it took."""
        episodes = given_episodes(store, [(scan, start, heading, instruction)], ITEM)
        self.check_language(episodes[0].instructions, each=True)
        policy, examples, _ = self.member(episodes, environment := self._in_scan(store, scan))
        batch = to_device(examples.batch(np.arange(1)), self.hardware.device)
        steps = rollout(policy, environment, batch, greedy, self.settings.max_steps)
        (route,) = routes_of([batch.agents, *(step.moved for step in steps)])
        chances = [float(step.log_probability(step.action).exp()) for step in steps]
        return environment.names[route].tolist(), chances

    def follow_many(self, store: StoreReader, items: Iterable[Any]) -> list[list[str]]:
        """Follow many instructions at once, and return their routes in order.

        An item is a tuple of :meth:`follow`'s last four arguments, a mapping with their names, or
        an episode that has one instruction.
        """
        episodes = given_episodes(store, items, ITEM)
        self.check_language([episode.instructions[0] for episode in episodes], each=True)
        by_scan: dict[str, list[int]] = {}
        for number, episode in enumerate(episodes):
            by_scan.setdefault(episode.scan, []).append(number)
        routes, plan = {}, Plan(self.settings.max_steps)
        for scan, numbers in by_scan.items():
            environment = self._in_scan(store, scan)
            members = {self.card.kind: self.member([episodes[n] for n in numbers], environment)}
            walks = navigate(environment, members, plan, self.hardware, quiet=True)
            for number, walk in zip(numbers, walks, strict=True):
                routes[number] = environment.names[walk.route].tolist()
        return [routes[number] for number in range(len(episodes))]


def _report_limits(settings: BasePolicySettings, episodes: Sequence[Episode]) -> None:
    """Say how many reference routes are longer than a policy may walk."""
    for key in settings.limits_for(1):
        limit = getattr(settings, key)
        if cut := [len(episode.path) for episode in episodes if len(episode.path) > limit]:
            log.warning(
                "%s.%s is %d, and %d reference routes are longer. `wayword navigate` and "
                "`evaluate` take --set %s.%s=%d.",
                settings.kind, key, limit, len(cut), settings.kind, key, max(cut),
            )  # fmt: skip


class Navigator:
    """One policy, or two of different kinds, ready to follow some episodes' instructions."""

    def __init__(
        self,
        policies: Sequence[LoadedFollower],
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        ids: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.policies = policies
        kinds, first = [policy.card.kind for policy in self.policies], self.policies[0]
        if len(set(kinds)) < len(kinds) or len(kinds) > 2:
            raise WaywordError(
                f"These checkpoints hold: {', '.join(kinds)}. Give one policy, or two of different "
                "kinds, such as one of each of Wayword's."
            )
        self._snapshot, *others = (policy.reads(snapshot) for policy in self.policies)
        if any(view_source(other) != view_source(self._snapshot) for other in others):
            raise WaywordError(
                f"{first.path} and {policies[1].path} were trained on different view features. "
                "To be combined, they must be trained on one store."
            )
        self._episodes, self.items = episodes, items_of(episodes, ids)
        texts = [item.text for item in self.items]
        # How a model fares with another benchmark's words is what is being measured.
        is_tried = bool(snapshot.held) and is_english(texts)
        for policy in policies:
            if not snapshot.perturbation:  # which may spoil words, or lengthen routes, on purpose
                policy.check_language(texts, refuse=not is_tried)
                _report_limits(policy.settings, episodes)
        objects = any(policy.settings.objects != "none" for policy in policies)
        self.environment = first.environment(snapshot, {e.scan for e in episodes}, objects)
        self._members = {p.card.kind: p.member(episodes, self.environment) for p in self.policies}

    @property
    def identity(self) -> str:
        """A digest of all that decides its routes, apart from the instructions."""
        scans = sorted(self.environment.world.graphs)
        return cache_key(
            policies=sorted(policy.identity(self._snapshot, scans) for policy in self.policies),
            settings=sorted(str(overrides(policy.settings)) for policy in self.policies),
            headings=sorted((episode.path_id, episode.heading) for episode in self._episodes),
        )

    def walk(
        self,
        beta: float = 0.5,
        backtrack: bool = False,
        traced: bool = False,
        on_reference: bool = False,
    ) -> list[Trajectory]:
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
        evaluate = rules.evaluator(self._episodes, graphs, metric, self._namer is not None)
        values = {beta: evaluate(self.submission(self.walk(beta)))[metric] for beta in betas}
        more_is_better = metric not in metric_registry()[metric].lower_is_better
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

    def submission(self, walks: Sequence[Trajectory]) -> list[dict[str, Any]]:
        entries = self.environment.submission(self.items, [walk.route for walk in walks])
        if self._namer:
            name_objects(entries, *self._namer, walks, self.policies[0].hardware)
        return entries

    def traces(self, own: Sequence[Trajectory], beta: float = 0.5) -> list[dict[str, Any]]:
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


def score_by_following(
    scorer: Scorer, policies: Sequence[LoadedFollower], snapshot: Snapshot
) -> Result:
    """Score the routes that policies walk by the instructions of ``Scorer.following``.

    The result's signature names those policies and what they saw.
    """
    navigator = Navigator(policies, snapshot, [*scorer.references.episodes.values()])
    result = scorer(navigator.submission(navigator.walk()))
    return replace(result, signature=f"{result.signature}|judge:{navigator.identity}")
