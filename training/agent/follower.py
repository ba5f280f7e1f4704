"""A language model that follows instructions, one episode at a time."""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, snap
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.training.agent.prompts import CaptionedView, Conversation, Template, without_thinking
from wayword.training.data.verbaliser import SIDES, move_text, view_texts
from wayword.training.data.world import load_world
from wayword.training.policy.environment import STOP, Environment, EnvState, Item, items_of
from wayword.training.policy.observation import Observation

# Models dress the line up, as in "**Action:** 3" or "action: [3]".
_ACTION = re.compile(r"\baction[\s*_`\"']*[:：][\s*_`\"'(\[<]*(-?\d{1,9})(\.\d)?", re.IGNORECASE)  # noqa: RUF001


@dataclass
class Place:
    """A viewpoint that the agent has seen."""

    number: int
    """From 1, in the order in which places were first seen."""
    row: int
    sight: CaptionedView
    """The view in which it was first seen."""
    visited: bool = False
    links: list[int] = field(default_factory=list)
    """The numbers of its neighbours, in the order of its actions, once it has been visited."""


class Neighbour(NamedTuple):
    number: int
    """Its action in the environment, from 1."""
    move: str
    """Such as "Turn left 120 degrees and walk 1.4 m"."""
    sight: CaptionedView
    place: Place


def chosen_action(reply: str, allowed: Collection[int]) -> int | None:
    """Return the number in a reply's last ``Action: N``, unless that is not allowed."""
    found = _ACTION.findall(without_thinking(reply))
    if not found or found[-1][1] or int(found[-1][0]) not in allowed:
        return None
    return int(found[-1][0])


class _Walk:
    """One agent in the environment, and what it has seen."""

    def __init__(self, follower: "LlmFollower", episode: Episode) -> None:
        self._environment = follower.environment
        self._scan = episode.scan
        self._captions = follower.captions[episode.scan]
        start = self._environment.world.rows[episode.scan, episode.path[0]]
        view = int(snap(episode.heading))
        self._agent = EnvState(torch.tensor([start]), torch.tensor([view]), torch.tensor([False]))
        self.places = {start: Place(1, start, self._sight(start, view))}
        self.route = [start]
        self.history: list[Neighbour] = []
        self._look()

    def _sight(self, row: int, view: int) -> CaptionedView:
        viewpoint = self._environment.names[row]
        return CaptionedView(self._scan, viewpoint, view, self._captions[viewpoint][view])

    def _look(self) -> None:
        seen, row = Observation(self._environment, self._agent), self.route[-1]
        self.here = self.places[row]
        self.around = {
            side: self._sight(row, COLUMNS + (int(seen.column) + turn) % COLUMNS)
            for side, turn in SIDES.items()
        }
        tables = seen.neighbours.row, seen.candidate_view, seen.candidate_turn
        tables += seen.candidate_elevation, seen.candidate_distance  # type: ignore[assignment]
        targets, views, turns, elevations, metres = (table[0].tolist() for table in tables)
        self.neighbours = []
        for action in range(1, int(seen.valid.sum())):
            sight, target = self._sight(row, views[action]), targets[action]
            place = self.places.setdefault(target, Place(len(self.places) + 1, target, sight))
            move = move_text(turns[action], elevations[action], metres[action])
            self.neighbours.append(Neighbour(action, move, sight, place))
        self.here.visited = True
        self.here.links = [neighbour.place.number for neighbour in self.neighbours]

    def ways(self) -> dict[int, list[int]]:
        """Map each place's number to the fewest actions that lead there through visited ones."""
        by_number = {place.number: place for place in self.places.values()}
        ways: dict[int, list[int]] = {self.here.number: []}
        waiting = deque([self.here])
        while waiting:
            place = waiting.popleft()
            for action, number in enumerate(place.links, 1):
                if number not in ways:
                    ways[number] = [*ways[place.number], action]
                    waiting.append(by_number[number])
        return ways

    def move(self, action: int) -> None:
        self.history.append(self.neighbours[action - 1])
        self._agent = self._environment.move(self._agent, torch.tensor([action]))
        self.route.append(int(self._agent.row))
        self._look()


class LlmFollower:
    """Walks each instruction of some episodes by a model's replies."""

    def __init__(self, snapshot: Snapshot, episodes: Sequence[Episode], template: Template) -> None:
        scans = {episode.scan for episode in episodes}
        world = load_world(snapshot, scans, torch.device("cpu"), torch.float32, views=False)
        self.environment = Environment(world)
        self.captions = {scan: view_texts(snapshot, scan) for scan in scans}
        self.items = {item.id: item for item in items_of(episodes)}
        self._template = template

    def _choices(self, walk: _Walk, actions: Any) -> dict[int, tuple[int, list[int]]]:
        """Map each number that may be chosen to the row that it leads to, and the actions."""
        ways, choices = walk.ways(), {}
        for choice in walk.neighbours if actions is None else actions:
            if isinstance(choice, Neighbour):
                choices[choice.number] = choice.place.row, [choice.number]
            elif not isinstance(choice, Place):
                raise WaywordError(
                    f"The template {self._template.name} must set actions to a list of neighbours "
                    "or places."
                )
            elif choice.number in ways:
                choices[choice.number] = choice.row, ways[choice.number]
        return choices

    def _right_reply(self, item: Item, step: int, choices: dict[int, tuple[int, list[int]]]) -> str:
        """Return what an agent that walks the reference would say. No model is ever shown it."""
        rows = self.environment.world.path_rows(item.episode)[step + 1 : step + 2]
        return f"Action: {next((n for n, (row, _) in choices.items() if row in rows), STOP)}"

    def __call__(self, conversation: Conversation) -> dict[str, Any]:
        """Walk the conversation's item, and return the route in the leaderboard's layout."""
        item = self.items[conversation.item]
        walk = _Walk(self, item.episode)
        replies: list[str] = []
        for step in range(conversation.settings.max_steps):
            prompt = self._template(
                "instruction",
                instruction=" ".join(item.text.split()),
                step=step,
                max_steps=conversation.settings.max_steps,
                here=walk.here,
                around=walk.around,
                neighbours=walk.neighbours,
                places=list(walk.places.values()),
                history=walk.history,
                replies=replies,
            )
            choices = self._choices(walk, prompt.actions)
            allowed = [STOP, *choices]
            number = conversation.answer(
                prompt,
                partial(chosen_action, allowed=allowed),
                reminder=f'Answer only "Action: N", with N among {", ".join(map(str, allowed))}.',
                right=self._right_reply(item, step, choices),
                step=step,
                viewpoint=self.environment.names[walk.here.row],
            )
            # Choosing the place where it stands is a way to say stop.
            if number is None or number == STOP or not choices[number][1]:
                break
            replies.append(conversation.transcript[-1]["reply"])
            for action in choices[number][1]:
                walk.move(action)
        return self.environment.submission([item], [walk.route])[0]
