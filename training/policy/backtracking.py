"""The backtracking of appendix D.2, which is the one part of a walk that runs on the host."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wayword.features.support.devices import upload
from wayword.training.policy.environment import STOP, EnvState
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.rollout import Choice


class _Offer(NamedTuple):
    step: int
    """Which of the agent's decisions, counted from 0, offered the action."""
    action: int


class _SearchNode(NamedTuple):
    branch: tuple[int, ...]
    """The viewpoints from the start to here."""
    targets: Sequence[int]


class FrontierSearch:
    """One agent's choices. It keeps every viewpoint walked, in ``route``.

    The agent is greedy until its best move would revisit a viewpoint of its branch. It then takes
    the best action left at any earlier decision, where a branch is worth the sum of
    -1 / probability along it, and walks back there over edges that it has travelled.
    """

    def __init__(self, start: int) -> None:
        self.route = [start]
        self.done = False
        self._branch: tuple[int, ...] = (start,)
        self._cost = 0.0
        self._nodes: list[_SearchNode] = []
        self._waiting: list[tuple[float, _Offer]] = []
        self._travelled: dict[int, list[int]] = defaultdict(list)

    def _walk_to(self, goal: int) -> None:
        ways: dict[int, list[int]] = {self.route[-1]: []}
        queue = deque(ways)
        while goal not in ways:
            here = queue.popleft()
            for there in self._travelled[here]:
                if there not in ways:
                    ways[there] = [*ways[here], there]
                    queue.append(there)
        self.route += ways[goal]

    def choose(self, scores: Sequence[float], targets: Sequence[int], last: bool) -> _Offer:
        """Take an action, given the log-scores and destinations of those on offer here."""
        step, best = len(self._nodes), max(range(len(scores)), key=scores.__getitem__)
        self._nodes.append(_SearchNode(self._branch, targets))
        offers = {
            _Offer(step, action): self._cost + math.exp(min(-score, 700))
            for action, score in enumerate(scores)
            if score > -math.inf and (action == STOP or targets[action] not in self._branch)
        }
        choice = _Offer(step, best)
        greedy = choice in offers and (best == STOP or not last)
        if greedy:
            self._cost = offers.pop(choice)
        for offer, cost in offers.items():
            heapq.heappush(self._waiting, (cost, offer))
        if not greedy:
            # With no decision left, the agent goes to the best STOP that it has seen.
            stops = (entry for entry in self._waiting if entry[1].action == STOP)
            self._cost, choice = min(stops) if last else heapq.heappop(self._waiting)
        node = self._nodes[choice.step]
        here, there = node.branch[-1], node.targets[choice.action]
        self._walk_to(here)
        self.done = last or choice.action == STOP
        if choice.action != STOP:
            self.route.append(there)
            self._branch = (*node.branch, there)
            self._travelled[here].append(there)
            self._travelled[there].append(here)
        return choice


def _restore(history: Sequence[State], step: Tensor, earlier: set[int]) -> State:
    """Give each agent what it had at its own ``step`` (B,): the last, or one of ``earlier``."""
    restored = history[-1]
    for number in earlier:
        restored = tuple(
            torch.where((step == number).view(-1, *[1] * (part.ndim - 1)), old, part)
            for part, old in zip(restored, history[number], strict=True)
        )
    return restored


class Backtracking:
    """Chooses for the rollout of an ensemble, whose members' decisions are what is pending.

    Args:
        forgets: For each member, whether its state goes back with the agent.
    """

    def __init__(self, starts: Sequence[int], steps: int, forgets: Sequence[bool]) -> None:
        self.searches = [FrontierSearch(start) for start in starts]
        self._steps = steps
        self._agents: list[State] = []
        self._states: dict[int, list[State]] = {i: [] for i, does in enumerate(forgets) if does}

    def __call__(self, seen: Observation, decision: Decision, label: Tensor | None) -> Choice:
        last = seen.step == self._steps - 1
        tables = decision.log_probabilities.tolist(), seen.neighbours.row.tolist()
        offers = [
            _Offer(seen.step, STOP) if search.done else search.choose(scores, targets, last)
            for search, scores, targets in zip(self.searches, *tables, strict=True)
        ]
        step, action = upload(offers, seen.row.device).unbind(dim=1)
        earlier = {offer.step for offer in offers} - {seen.step}
        members: list[Decision] = list(decision.pending)
        for i, history in self._states.items():
            history.append(members[i].pending)
            members[i] = members[i]._replace(pending=_restore(history, step, earlier))
        self._agents.append((seen.row, seen.view, seen.done))
        return Choice(action, EnvState(*_restore(self._agents, step, earlier)), members)
