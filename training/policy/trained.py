"""Routes from trained policies, in the leaderboard's layout."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.view_source import view_source
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, fingerprint
from wayword.scoring.metrics.interface import families
from wayword.training.engine.archives import checkpoint_file
from wayword.training.policy.environment import items_of
from wayword.training.policy.loaded import LoadedFollower
from wayword.training.policy.naming import name_objects
from wayword.training.policy.navigation import Member, Plan, Walk, navigate
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.rules import Rules
from wayword.training.policy.traces import trace_row

log = logging.getLogger(__name__)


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
