"""One agent's choices at evaluation: greedy, or with the backtracking of appendix D.2."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from wayword.training.policy.environment import STOP


class Choice(NamedTuple):
    expansion: int
    """Which of the agent's decisions, counted from 0, offered the action."""
    action: int


class _Node(NamedTuple):
    branch: tuple[int, ...]
    """The viewpoints from the start to here."""
    targets: Sequence[int]


class Search:
    """Keeps every viewpoint walked, in ``route``.

    With backtracking, the agent is greedy until its best move would revisit a viewpoint of its
    branch. It then takes the best action left at any earlier decision, where a branch is worth the
    sum of -1 / probability along it, and walks back there over edges that it has travelled.
    """

    def __init__(self, start: int, backtrack: bool) -> None:
        self.route = [start]
        self.done = False
        self._backtrack = backtrack
        self._branch: tuple[int, ...] = (start,)
        self._cost = 0.0
        self._nodes: list[_Node] = []
        self._waiting: list[tuple[float, Choice]] = []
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

    def choose(self, scores: Sequence[float], targets: Sequence[int], last: bool) -> Choice:
        """Take an action, given the log-scores and destinations of those on offer here."""
        expansion, best = len(self._nodes), max(range(len(scores)), key=scores.__getitem__)
        self._nodes.append(_Node(self._branch, targets))
        choice = Choice(expansion, best)
        if self._backtrack:
            offers = {
                Choice(expansion, action): self._cost + math.exp(min(-score, 700))
                for action, score in enumerate(scores)
                if score > -math.inf and (action == STOP or targets[action] not in self._branch)
            }
            greedy = choice in offers and (best == STOP or not last)
            if greedy:
                self._cost = offers.pop(choice)
            for offer, cost in offers.items():
                heapq.heappush(self._waiting, (cost, offer))
            if not greedy:
                # With no decision left, the agent goes to the best STOP that it has seen.
                stops = (entry for entry in self._waiting if entry[1].action == STOP)
                self._cost, choice = min(stops) if last else heapq.heappop(self._waiting)
        node = self._nodes[choice.expansion]
        here, there = node.branch[-1], node.targets[choice.action]
        self._walk_to(here)
        self.done = last or choice.action == STOP
        if choice.action != STOP:
            self.route.append(there)
            self._branch = (*node.branch, there)
            self._travelled[here].append(there)
            self._travelled[there].append(here)
        return choice
