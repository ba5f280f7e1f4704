"""The environment with a split's instructions, for users' own agents to step."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from wayword.features.geometry import snap
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import count_objects, load_split, own_ids
from wayword.features.support.devices import choose_hardware, upload
from wayword.features.support.errors import WaywordError, listing
from wayword.training.agent.chat import Chat
from wayword.training.agent.follower import FollowerChats
from wayword.training.agent.prompts import Template
from wayword.training.data.verbaliser import view_texts
from wayword.training.data.world import load_world
from wayword.training.policy.environment import (
    STOP,
    Environment,
    EnvState,
    Item,
    items_of,
    routes_of,
)
from wayword.training.policy.observation import Observation
from wayword.training.policy.rollout import Teacher
from wayword.training.policy.settings import MAX_STEPS, TeacherName

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


class AgentObservation(Observation):
    """An observation, and what a policy is never shown: the ids, the teacher and the goal."""

    def __init__(
        self,
        environment: "NavigationEnvironment",
        agents: EnvState,
        step: int,
        items: Sequence[Item],
        goal: Tensor,
        teacher: Tensor,
        blocked: Tensor | None,
    ) -> None:
        super().__init__(environment, agents, step, None, blocked)
        self._items, self._goal, self._dtype = items, goal, environment.dtype
        self.row, self.view, self.done = (field.clone() for field in agents)
        self.teacher = teacher.masked_fill(goal < 0, -1)
        """(B,): the teacher's action. It is -1 without a goal, or where its edge is blocked."""
        if blocked is not None:
            self.teacher.masked_fill_(~self.valid.gather(1, teacher[:, None])[:, 0], -1)
            self._goal = goal.masked_fill(blocked[:, 0] >= 0, -1)

    @cached_property
    def instr_id(self) -> list[str]:
        """Each instruction's id, as ``<path_id>_<k>``."""
        return [item.id for item in self._items]

    @cached_property
    def instruction(self) -> list[str]:
        return [item.text for item in self._items]

    @cached_property
    def goal_distance(self) -> Tensor:
        """(B,): the shortest path's length to the goal. NaN with no goal, or a blocked edge."""
        row, aimless = self._agents.row, self._goal < 0
        metres = self._environment.distance(row, torch.where(aimless, row, self._goal))
        return metres.masked_fill(aimless, math.nan)


class NavigationEnvironment(Environment):
    """Call :meth:`reset`, then :meth:`step` until all are done, and score :meth:`trajectories`.

    ``FeatureStore.environment`` describes the arguments.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        split: str,
        device: str,
        features: bool,
        max_steps: int | None,
        teacher: TeacherName,
        dtype: str | torch.dtype,
    ) -> None:
        if teacher not in get_args(TeacherName):
            raise WaywordError(f"Give a teacher among {listing(get_args(TeacherName))}.")
        if (precision := str(dtype).removeprefix("torch.")) not in _DTYPES:
            raise WaywordError(f"Give a dtype among {listing(_DTYPES)}, not {dtype}.")
        episodes = load_split(snapshot, split)
        self._items = {item.id: item for item in items_of(episodes, own_ids(snapshot, split))}
        scans, place = (episode.scan for episode in episodes), choose_hardware(device).device
        world = load_world(snapshot, scans, place, torch.float16, features)
        super().__init__(world, count_objects(snapshot), partial(view_texts, snapshot))
        self._paths, self._lengths = self.references(episodes)
        self._routes = {episode.path_id: number for number, episode in enumerate(episodes)}
        if max_steps is None:
            max_steps = max(MAX_STEPS, int(self._lengths.max()))
        self.max_steps = _at_least(1, max_steps, "max_steps")
        self.dtype, self._teacher_name, self._snapshot = _DTYPES[precision], teacher, snapshot
        self._split = split
        self._history: list[EnvState] = []

    @property
    def ids(self) -> list[str]:
        """The split's instructions, in order."""
        return list(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def batches(self, size: int, seed: int | None = None) -> list[list[str]]:
        """Cut the instructions' ids into batches, shuffled if there is a ``seed``."""
        ids, size = self.ids, _at_least(1, size, "The size of a batch")
        if seed is not None:
            ids = np.random.default_rng(_at_least(0, seed, "The seed")).permutation(ids).tolist()
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def reset(self, ids: Iterable[str] | None = None) -> AgentObservation:
        """Start an agent on each of these instructions, or by default on all."""
        given: Any = self._items if ids is None else ids
        names = list(given) if isinstance(given, Iterable) and not isinstance(ids, str) else [ids]
        lost = [name for name in names if not isinstance(name, str) or name not in self._items]
        if lost or not names:
            raise WaywordError(
                f"Give ids of this split's instructions, such as {self.ids[0]}, not "
                f"{listing(lost, 5) or 'none'}."
            )
        self._walking = [self._items[str(name)] for name in names]
        routes = [self._routes[item.episode.path_id] for item in self._walking]
        views = snap(np.array([item.episode.heading for item in self._walking]))
        paths, lengths, view = (
            upload(values, self.device, torch.long)
            for values in (self._paths[routes], self._lengths[routes], views)
        )
        self._teacher = Teacher(self._teacher_name, self, paths, lengths)
        self._goal = paths[:, -1].masked_fill(lengths == 1, -1)
        self._blocked = None
        if (ends := self.blocked_edges([item.episode for item in self._walking])) is not None:
            self._blocked = upload(ends, self.device, torch.long)
        self._history = []
        self._described: list[Chat] = []
        self._unsaid: list[Tensor] = []
        """The actions that those chats have not been told of."""
        return self._arrive(EnvState(paths[:, 0], view, torch.zeros_like(view, dtype=torch.bool)))

    def _arrive(self, agents: EnvState) -> AgentObservation:
        step, teacher = len(self._history), self._teacher(agents)
        self._history.append(agents)
        return AgentObservation(
            self, agents, step, self._walking, self._goal, teacher, self._blocked
        )

    def _latest(self) -> Observation:
        """Return an observation that the user has had no chance to change."""
        if not self._history:
            raise WaywordError("No episode has begun. Call reset first.")
        return Observation(self, self._history[-1], len(self._history) - 1, None, self._blocked)

    def step(self, actions: Tensor | Sequence[int]) -> AgentObservation:
        """Take an action (B,) for each agent. Those of agents that are done are not read."""
        seen = self._latest()
        action = _whole_numbers(actions, seen.done).masked_fill(seen.done, STOP)
        every = torch.arange(seen.valid.shape[1], device=self.device)
        if (wrong := ~(seen.valid & (action[:, None] == every)).any(dim=1)).any():
            i = int(wrong.nonzero()[0])
            raise WaywordError(
                f"Action {int(action[i])} is not valid for {self._walking[i].id}, whose "
                f"actions at {seen.viewpoint[i]} are {listing(every[seen.valid[i]].tolist(), 20)}."
            )
        self._unsaid.append(action)
        agents = self.move(self._history[-1], action)
        if len(self._history) >= self.max_steps:
            agents.done.fill_(True)
        return self._arrive(agents)

    @cached_property
    def _chats(self) -> FollowerChats:
        episodes = load_split(self._snapshot, self._split)
        chats = FollowerChats(self._snapshot, self._split, episodes, Template("steps"), sys.maxsize)
        chats.names_objects = False
        return chats

    def describe(self) -> list[str]:
        """Return each agent's prompt as an LLM agent is sent it, under the template ``steps``."""
        self._latest()
        self._described = self._described or [self._chats.episode(i.id) for i in self._walking]
        while self._unsaid:
            for chat, action in zip(self._described, self._unsaid.pop(0).tolist(), strict=True):
                if not chat.done:
                    chat.step(f"Action: {action}")
        return [chat.prompt for chat in self._described]

    def trajectories(self) -> list[dict[str, Any]]:
        """Return the agents' walks so far in the leaderboard's layout, which the scorer takes."""
        self._latest()
        return self.submission(self._walking, routes_of(self._history))


def _at_least(least: int, value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise WaywordError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


def _whole_numbers(actions: Any, done: Tensor) -> Tensor:
    """Return a user's actions as a tensor like ``done`` (B,), or refuse them."""
    if isinstance(actions, list | tuple) and len(actions) == len(done):
        actions = [STOP if over else a for a, over in zip(actions, done.tolist(), strict=True)]
    try:
        action = torch.as_tensor(actions, device=done.device)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        given = repr(actions)[:100]
    else:
        is_whole = not (action.is_floating_point() or action.is_complex())
        if is_whole and action.dtype != torch.bool and action.shape == done.shape:
            return action.long()
        given = f"{action.dtype} of shape {tuple(action.shape)}"
    raise WaywordError(f"Give {len(done)} whole numbers as actions, not {given}.")
