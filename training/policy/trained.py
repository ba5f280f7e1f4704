"""Routes from trained policies, in the leaderboard's layout."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import snap, view_angles
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, fingerprint
from wayword.features.text import Vocabulary, tokenize
from wayword.training.data.world import load_world
from wayword.training.engine.archives import checkpoint_file
from wayword.training.engine.checkpoints import check_inputs, load_checkpoint, load_state
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import encode_examples
from wayword.training.policy.interface import Policy
from wayword.training.policy.rollout import Plan, Voter, Walk, navigate, walk_metrics
from wayword.training.policy.settings import PolicySettings
from wayword.training.registry import stored_model


class TrainedPolicy:
    """A policy's checkpoint, checked against a snapshot's features."""

    def __init__(self, checkpoint: Path, snapshot: Snapshot) -> None:
        card, state = load_checkpoint(checkpoint)
        self.settings = stored_model(card.kind, card.settings, PolicySettings, checkpoint)
        # A policy carries its word vectors with it.
        check_inputs(checkpoint, card, snapshot.feature_kind(), card.glove_width)
        self.kind, self._vocabulary = card.kind, Vocabulary(tuple(card.vocabulary))
        sizes = len(self._vocabulary), card.features["width"], card.glove_width
        self.model: Policy = self.settings.build(*sizes)
        load_state(checkpoint, self.model, state)

    def voter(self, episodes: Sequence[Episode], environment: Environment) -> Voter:
        examples = encode_examples(
            episodes, environment, self._vocabulary, self.settings.max_length
        )
        return Voter(self.model.to(environment.device).eval(), examples, 1)


class Navigator:
    """One checkpoint, or two of different kinds, ready to follow some episodes' instructions."""

    def __init__(
        self,
        checkpoints: Sequence[Path],
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        device: str = "auto",
    ) -> None:
        policies = [TrainedPolicy(path, snapshot) for path in checkpoints]
        kinds = [policy.kind for policy in policies]
        if len(set(kinds)) < len(kinds) or len(kinds) > 2:
            raise WaywordError(
                f"These checkpoints hold: {', '.join(kinds)}. Give one policy, or two of different "
                "kinds, such as one of each of Wayword's."
            )
        self._items = [
            (episode, k) for episode in episodes for k in range(len(episode.instructions))
        ]
        if not self._items:
            raise WaywordError("These routes have no instruction to follow.")
        self._settings = {policy.kind: policy.settings for policy in policies}
        self._first = self._settings[kinds[0]]
        self._hardware = choose_hardware(device, self._first.precision)
        world = load_world(
            snapshot, (e.scan for e in episodes), self._hardware.device, self._hardware.dtype
        )
        self._environment = Environment(world)
        self.identity = fingerprint(
            sorted(file_digest(checkpoint_file(path)) for path in checkpoints),
            [snapshot.partition(t, s).digest for t in ("graphs", "views") for s in world.graphs],
            sorted((episode.path_id, episode.heading) for episode in episodes),
        )
        """Of all that decides its routes, apart from the instructions."""
        self._voters = {p.kind: p.voter(episodes, self._environment) for p in policies}

    def walk(
        self,
        beta: float = 0.5,
        backtrack: bool = False,
        traced: bool = False,
        on_reference: bool = False,
    ) -> list[Walk]:
        """Of two policies, ``beta`` is the weight of the one that is listed last by rank."""
        voters = self._voters
        if len(voters) > 1:
            kinds = sorted(voters, key=lambda kind: self._settings[kind].rank)
            weights = dict(zip(kinds, (1 - beta, beta), strict=True))
            voters = {
                kind: v._replace(weight=weights[kind])
                for kind, v in voters.items()
                if traced or weights[kind]
            }
        steps = max(settings.max_steps for settings in self._settings.values())
        plan = Plan(steps, backtrack, self._first.teacher if traced else None, on_reference)
        return navigate(self._environment, voters, plan, self._hardware)

    def metrics(self, walks: Sequence[Walk]) -> dict[str, float]:
        return walk_metrics(self._environment, next(iter(self._voters.values())).examples, walks)

    def submission(self, walks: Sequence[Walk]) -> list[dict[str, Any]]:
        world, entries = self._environment.world, []
        for (episode, k), walk in zip(self._items, walks, strict=True):
            moves = (world.view[a][world.neighbour[a] == b] for a, b in pairwise(walk.route))
            # A step back along a one-way edge has no view of its own.
            views = [int(snap(episode.heading))]
            views += [int(view[0]) if len(view) else views[0] for view in moves]
            headings, elevations = (angles.tolist() for angles in view_angles(np.array(views)))
            names = [self._environment.names[row] for row in walk.route]
            entries.append(
                {
                    "instr_id": f"{episode.path_id}_{k}",
                    "trajectory": list(zip(names, headings, elevations, strict=True)),
                }
            )
        return entries

    def traces(self, own: Sequence[Walk], reference: Sequence[Walk] | None) -> list[dict[str, Any]]:
        """Return rows for ``scoring.traces.write_traces``, from walks that were traced."""
        names, rows = self._environment.names, []
        scoring = [kind for kind, voter in self._voters.items() if voter.policy.scores_tokens]
        settings = self._settings[scoring[-1]] if scoring else None
        for i, (episode, k) in enumerate(self._items):
            decisions, tent = [], []
            followed = {"own": own[i]} | ({"reference": reference[i]} if reference else {})
            for route, walk in followed.items():
                for step, made in enumerate(walk.decisions):
                    here = made["viewpoint"]
                    # A split without goals has no teacher.
                    picks = {
                        key: row
                        for key, row in made.items()
                        if key != "tent" and (reference or key != "teacher")
                    }
                    named = {
                        key: "STOP" if row == here else names[row] for key, row in picks.items()
                    }
                    decisions.append(
                        named | {"followed": route, "step": step, "viewpoint": names[here]}
                    )
            if settings:
                tokens = [*tokenize(episode.instructions[k])[: settings.max_length - 1], "<EOS>"]
                tent = [made["tent"][: len(tokens)] for made in own[i].decisions]
            rows.append(
                {
                    "item": f"{episode.path_id}_{k}",
                    "route": [names[row] for row in own[i].route],
                    "decisions": decisions,
                    "tent": tent,
                    "tent_tokens": tokens if settings else [],
                }
            )
        return rows
