"""The chat in which a language model follows an instruction, and the reader of its replies."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, STEP, wrap
from wayword.features.store.candidates import candidate_objects
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import own_ids, read_table
from wayword.features.support.errors import WaywordError
from wayword.features.text import wording
from wayword.training.agent.chat import Chat, Chats
from wayword.training.agent.prompts import CaptionedView, Template, without_thinking
from wayword.training.agent.walk import Neighbour, Place, Walk, WordedScan
from wayword.training.data.verbaliser import direction_text

# Models dress the line up, as in "**Action:** 3" or "action: [3]".
_LABEL = r"\baction[\s*_`\"']*[:：]"  # noqa: RUF001
_ACTION = re.compile(rf"{_LABEL}[\s*_`\"'(\[<]*(-?\d{{1,9}})(\.\d)?", re.IGNORECASE)
_STOP_NUMBER, _STOP_NAME = 0, "stop"


def chosen_action(reply: str, allowed: Collection[int | str]) -> int | str | None:
    """Return the number in a reply's last ``Action: N``, unless that is not allowed.

    Where actions have names, the reply is one of them, alone or after its last ``Action:``.
    """
    answer = without_thinking(reply)
    if _STOP_NAME in allowed:
        if answer in allowed:
            return answer
        said = wording(re.split(_LABEL, answer, flags=re.IGNORECASE)[-1])
        return next((name for name in allowed if wording(str(name)) == said), None)
    found = _ACTION.findall(answer)
    if not found or found[-1][1] or int(found[-1][0]) not in allowed:
        return None
    return int(found[-1][0])


class SeenObject(NamedTuple):
    """One of REVERIE's candidates. Its true name is not told."""

    number: int
    id: str
    direction: str
    label: str
    """What was detected over its box, if anything was."""
    sight: CaptionedView


class FollowerChat(Chat):
    """One instruction to follow. On REVERIE, a last question asks which object is meant."""

    _chats: "FollowerChats"

    def __init__(self, chats: "FollowerChats", item: str) -> None:
        super().__init__(chats, item)
        self.instruction = " ".join(self.route.instructions[chats.places[item]].split())
        self.walk = Walk(chats.scans[self.route.scan], self.route)
        self._replies: list[str] = []
        self._choices: dict[int | str, Any] = {}
        """By each number or name that may be chosen, its place or object. None stops."""
        self._stopped = False
        self._object: str | None = None
        self._ask_the_way()

    def _ask_the_way(self) -> None:
        walk, template = self.walk, self._chats.template
        prompt = template(
            "instruction",
            instruction=self.instruction,
            step=len(self._replies),
            max_steps=self._chats.max_steps,
            here=walk.here,
            around=walk.around,
            neighbours=walk.neighbours,
            moves=walk.named_moves() if "moves" in template.reads else None,
            places=list(walk.places.values()),
            history=walk.history,
            replies=self._replies,
        )
        self._ask(prompt)
        if (actions := prompt.actions) is None:
            self.terse, self._choices = False, {_STOP_NUMBER: None}
            self._choices |= {each.number: each.place for each in walk.neighbours}
            return
        self.terse = isinstance(actions, Mapping)
        self._choices = {_STOP_NAME if self.terse else _STOP_NUMBER: None}
        reachable = cache(walk.ways)
        for name, choice in actions.items() if self.terse else enumerate(actions):
            if not isinstance(choice, Neighbour | Place):
                raise WaywordError(
                    f"The template {template.name} must set actions to neighbours or places: a "
                    "list of them, or a mapping from their names."
                )
            if isinstance(choice, Neighbour) or choice.number in reachable():
                place = choice.place if isinstance(choice, Neighbour) else choice
                self._choices[str(name) if self.terse else choice.number] = place

    def _ask_for_the_object(self) -> None:
        self._stopped = True
        if not (objects := self._chats.objects_at(self.route.scan, self.walk)):
            self.done = True
            return
        self._ask(
            self._chats.question("instruction", instruction=self.instruction, objects=objects)
        )
        self.terse, self._choices = False, {_STOP_NUMBER: None, **{o.number: o.id for o in objects}}

    def _as_reply(self, choice: int | str) -> str:
        return choice if isinstance(choice, str) else f"Action: {choice}"

    @property
    def options(self) -> list[str]:
        return list(map(self._as_reply, self._choices))

    @property
    def wrong_moves(self) -> list[str]:
        """The replies that lead to another neighbour than the teacher's does."""
        near, right = [] if self._stopped else self.walk.here.links, self.teacher
        moves = (c for c, place in self._choices.items() if near and place and place.number in near)
        return [reply for reply in map(self._as_reply, moves) if reply != right]

    @property
    def teacher(self) -> str | None:
        if self.done or not self._chats.has_goals:
            return None
        if self._stopped:
            if (target := self._chats.targets.get(self.route.path_id)) is None:
                return None
            wanted: Sequence[Any] = [target]
        else:
            wanted = [self.walk.places.get(node) for node in self.walk.way_on()]
        for right in filter(None, wanted):
            for choice, own in self._choices.items():
                if own is right or (self._stopped and own == right):
                    return self._as_reply(choice)
        return self._as_reply(_STOP_NAME if self.terse else _STOP_NUMBER)

    @property
    def prediction(self) -> dict[str, Any]:
        entry = {"instr_id": self.id, "trajectory": self.walk.trajectory()}
        return entry | {"predObjId": self._object} if self._chats.names_objects else entry

    @property
    def position(self) -> dict[str, Any]:
        viewpoint = self.walk.around["Ahead"].viewpoint
        return {"step": len(self._replies), "viewpoint": viewpoint}

    def _read(self, reply: str) -> int | str | None:
        return chosen_action(reply, self._choices)

    def _act(self, found: int | str, reply: str) -> None:
        chosen = self._choices[found]
        if self._stopped:
            self._object, self.done = chosen, True
            return
        self._replies.append(reply)
        # Choosing the place where it stands is a way to say stop.
        if moves := chosen is not None and chosen is not self.walk.here:
            self.walk.go(chosen)
        if moves and len(self._replies) < self._chats.max_steps:
            self._ask_the_way()
        else:
            self._ask_for_the_object()

    def _reminder(self) -> str:
        allowed = ", ".join(map(str, self._choices))
        if self.terse:
            return f"Answer only with one of these: {allowed}."
        return f'Answer only "Action: N", with N among {allowed}.'


def names_objects(snapshot: Snapshot, split: str) -> bool:
    """Say whether a split's followers must also name an object, and the store has those."""
    benchmark = snapshot.partition("episodes", split).meta.get("benchmark")
    return benchmark == "REVERIE" and "objects" in snapshot.tables


class FollowerChats(Chats):
    """The instructions of some episodes of a split."""

    chat = FollowerChat

    def __init__(
        self,
        snapshot: Snapshot,
        split: str,
        episodes: Sequence[Episode],
        template: Template,
        max_steps: int,
    ) -> None:
        ids, items = own_ids(snapshot, split) or {}, {}
        self.places: dict[str, int] = {}
        """Which of its route's instructions each id stands for."""
        for episode in episodes:
            for k in range(len(episode.instructions)):
                item = ids[episode.path_id][k] if ids else f"{episode.path_id}_{k}"
                items[item], self.places[item] = episode, k
        if not items:
            raise WaywordError("These routes have no instruction to follow.")
        super().__init__(items)
        self.template, self.max_steps = template, max_steps
        self.scans = {scan: WordedScan(snapshot, scan) for scan in {e.scan for e in episodes}}
        # A test split gives only each path's start.
        self.has_goals = any(len(episode.path) > 1 for episode in episodes)
        self.names_objects, self.targets = names_objects(snapshot, split), {}
        self.question = Template("objects")
        if self.names_objects and split in snapshot.tables.get("targets", ()):
            table = read_table(snapshot.open("targets", split), "targets").to_pydict()
            self.targets = dict(zip(table["path_id"], table["object"], strict=True))
        detected = "detections" in snapshot.tables
        self._candidates = cache(partial(candidate_objects, snapshot, detections=detected))

    def objects_at(self, scan: str, walk: Walk) -> list[SeenObject]:
        if not self.names_objects:
            return []
        ahead, objects = walk.around["Ahead"], list[SeenObject]()
        for name, box, _, labels in self._candidates((scan,)).get((scan, ahead.viewpoint), ()):
            turn = float(wrap(STEP * (box["view"] - ahead.view % COLUMNS)))
            label, weight = max(labels, key=lambda pair: pair[1], default=("", 0))
            sight = self.scans[scan].sight(walk.here.node, box["view"])
            words = direction_text(turn, 0, 0), label.partition(",")[0] if weight else ""
            objects.append(SeenObject(len(objects) + 1, name, *words, sight))
        return objects
