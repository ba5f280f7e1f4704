"""The batched navigation environment that users' own agents step."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wayword.features.geometry import COLUMNS, STEP, view_angles
from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError, listing
from wayword.training.data.world import load_world
from wayword.training.policy.environment import STOP, Environment
from wayword.training.policy.settings import TeacherName
from wayword.training.policy.teachers import Teacher
from wayword.workflows.api.narration import narrate

if TYPE_CHECKING:
    from wayword.workflows.api.store import FeatureStore


@dataclass(frozen=True)
class AgentObservation:
    """What B agents know. Each has A candidate actions, of which action 0 is to stop.

    Angles are radians, and a positive turn is to the right. Distances are metres.
    """

    instr_id: list[str]
    """Each instruction's id, as ``<path_id>_<k>``."""
    instruction: list[str]
    scan: list[str]
    step: int
    """How many actions have been taken."""
    viewpoint: NDArray[np.object_]
    """(B,): the id of the viewpoint at which each stands."""
    position: Tensor
    """(B, 3): x, y and z in the scan."""
    heading: Tensor
    """(B,): the way that each faces, which is the centre of a view."""
    view: Tensor
    """(B,): that view, from 0 to 35."""
    done: Tensor
    """(B,): whether each has stopped."""
    valid: Tensor
    """(B, A): which actions each may take. The other candidates are padding."""
    candidate_viewpoint: NDArray[np.object_]
    """(B, A): the id of the viewpoint that each action leads to."""
    candidate_turn: Tensor
    """(B, A): its bearing relative to ``heading``, from -pi to pi."""
    candidate_elevation: Tensor
    """(B, A): its angle above the horizon."""
    candidate_distance: Tensor
    """(B, A): how far away it is."""
    candidate_view: Tensor
    """(B, A): the view that faces it. For the stop, the view that the agent faces."""
    teacher: Tensor
    """(B,): the teacher's action. It is -1 where the split gives no goal."""
    goal_distance: Tensor
    """(B,): the length of the shortest path to the goal, or NaN where there is none."""
    panorama: Tensor | None
    """(B, 36, width), float32: the features of every view, if they were asked for."""
    candidate_features: Tensor | None
    """(B, A, width): those of each ``candidate_view``."""


class NavigationEnvironment:
    """Call :meth:`reset`, then :meth:`step` until all are done, and score :meth:`trajectories`."""

    def __init__(
        self,
        store: "FeatureStore",
        split: str,
        device: str,
        features: bool,
        max_steps: int,
        teacher: TeacherName,
    ) -> None:
        if teacher not in get_args(TeacherName) or max_steps < 1:
            raise WaywordError(
                f"Give a teacher among {listing(get_args(TeacherName))}, and max_steps from 1."
            )
        episodes = store.episodes(split)
        self._items = [
            (n, e, k) for n, e in enumerate(episodes) for k in range(len(e.instructions))
        ]
        if not self._items:
            raise WaywordError(f"The routes of {split} have no instruction to follow.")
        self.ids = [f"{episode.path_id}_{k}" for _, episode, k in self._items]
        """The split's instructions, in order."""
        self.device = choose_hardware(device).device
        scans = (episode.scan for episode in episodes)
        world = load_world(store.snapshot, scans, self.device, torch.float16, features)
        self._tables = tables = Environment(world)
        self._names = np.array(tables.names, dtype=object)
        self._metres = (tables.position[tables.target] - tables.position[:, None]).norm(dim=2)
        self._paths, self._lengths = tables.references(episodes)
        self._numbers: dict[Any, int] = {name: number for number, name in enumerate(self.ids)}
        self._store, self._features = store, features
        self._max_steps, self._teacher_name = max_steps, teacher
        self._seen: AgentObservation | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def batches(self, size: int, seed: int | None = None) -> list[list[str]]:
        """Cut the instructions' ids into batches, shuffled if there is a ``seed``."""
        ids = (
            self.ids if seed is None else np.random.default_rng(seed).permutation(self.ids).tolist()
        )
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def reset(self, ids: Iterable[str] | None = None) -> AgentObservation:
        """Start an agent on each of these instructions, or by default on all."""
        names = [ids] if isinstance(ids, str) else list(self.ids if ids is None else ids)
        if (lost := [name for name in names if name not in self._numbers]) or not names:
            raise WaywordError(
                f"Give ids of this split's instructions, such as {self.ids[0]}, not "
                f"{listing(lost, 5) or 'none'}."
            )
        items, tables = [self._items[self._numbers[name]] for name in names], self._tables
        routes = [number for number, _, _ in items]
        paths, lengths = (
            torch.tensor(values[routes], dtype=torch.long, device=self.device)
            for values in (self._paths, self._lengths)
        )
        self._teacher = Teacher(self._teacher_name, tables, paths, lengths)
        self._goal, self._aimless = paths[:, -1], lengths == 1
        self._about = names, [e.instructions[k] for _, e, k in items], [e.scan for _, e, _ in items]
        starts = self._paths[routes, 0].astype(np.int64)
        self._walked = [tables.start(starts, np.array([e.heading for _, e, _ in items]))]
        return self._observe(torch.zeros_like(self._aimless))

    def _observe(self, done: Tensor) -> AgentObservation:
        tables, (row, view) = self._tables, self._walked[-1]
        heading = STEP * (view % COLUMNS)
        target, valid, faced, turn, elevation, metres = (
            table.index_select(0, row)
            for table in (
                tables.target, tables.valid, tables.view, tables.heading, tables.elevation,
                self._metres,
            )
        )  # fmt: skip
        turn = ((turn - heading[:, None] + math.pi) % math.tau - math.pi) * valid
        turn[:, STOP], faced[:, STOP] = 0, view
        valid[:, 1:] &= ~done[:, None]
        panorama = ahead = None
        if self._features:
            panorama = tables.world.features.index_select(0, row).float()
            ahead = panorama.gather(1, faced[..., None].expand(-1, -1, panorama.shape[2]))
        names = self._names[target.cpu().numpy()]
        self._seen = AgentObservation(
            *self._about,
            step=len(self._walked) - 1,
            viewpoint=names[:, STOP],
            position=tables.position.index_select(0, row),
            heading=heading,
            view=view.clone(),
            done=done.clone(),
            valid=valid.clone(),
            candidate_viewpoint=names,
            candidate_turn=turn,
            candidate_elevation=elevation,
            candidate_distance=metres,
            candidate_view=faced,
            teacher=self._teacher(row).masked_fill(done, STOP).masked_fill(self._aimless, -1),
            goal_distance=tables.distance(row, self._goal).masked_fill(self._aimless, math.nan),
            panorama=panorama,
            candidate_features=ahead,
        )
        self._done, self._valid = done, valid
        return self._seen

    def _latest(self) -> AgentObservation:
        if self._seen is None:
            raise WaywordError("No episode has begun. Call reset first.")
        return self._seen

    def step(self, actions: Tensor | Sequence[int]) -> AgentObservation:
        """Take an action (B,) for each agent. Those of agents that are done are not read."""
        seen, action = self._latest(), torch.as_tensor(actions, device=self.device)
        done, width = self._done, self._valid.shape[1]
        if action.shape != done.shape or action.is_floating_point() or action.dtype == torch.bool:
            raise WaywordError(
                f"Give {len(done)} whole numbers as actions, not {action.dtype} of shape "
                f"{tuple(action.shape)}."
            )
        action = action.long().masked_fill(done, STOP)
        within = action.clamp(0, width - 1)
        allowed = self._valid.gather(1, within[:, None])[:, 0] & (within == action)
        if not allowed.all():
            agent = int((~allowed).nonzero()[0])
            raise WaywordError(
                f"Action {int(action[agent])} is not valid for {seen.instr_id[agent]}, whose "
                f"actions at {seen.viewpoint[agent]} are 0 to {int(self._valid[agent].sum()) - 1}."
            )
        self._walked.append(self._tables.move(self._walked[-1], action))
        return self._observe((action == STOP) | (len(self._walked) > self._max_steps))

    def describe(self) -> list[str]:
        """Return each agent's latest observation as text, with its actions numbered."""
        return narrate(self._store, self._latest())

    def trajectories(self) -> list[dict[str, Any]]:
        """Return the agents' walks so far in the leaderboard's layout, which the scorer takes."""
        ids, found = self._latest().instr_id, []
        rows, views = (torch.stack(p, dim=1).cpu().numpy() for p in zip(*self._walked, strict=True))
        angles = np.stack(view_angles(views), axis=2).tolist()
        for name, places, facing in zip(ids, self._names[rows].tolist(), angles, strict=True):
            moved = [i for i, place in enumerate(places) if not i or place != places[i - 1]]
            found.append({"instr_id": name, "trajectory": [[places[i], *facing[i]] for i in moved]})
        return found
