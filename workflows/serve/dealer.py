"""A study in progress. It deals walks, and tells a participant only what an agent is told."""

import logging
import random
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.features.text import tokenize
from wayword.workflows.serve.scenery import Scenery
from wayword.workflows.serve.study import (
    DealtWalk,
    Participant,
    StudyPlan,
    read_participants,
    read_plan,
    save_participant,
    scenery_digest,
)

log = logging.getLogger(__name__)

MAX_PARTICIPANTS = 5_000
MAX_MOVES = 500
"""After this many, a walk is stopped where it stands."""
LONGEST_PAUSE = 120
"""Seconds. More than this between two actions is a break, and counts as this much."""
ABANDONED = 900
"""Seconds without an action, after which an unfinished participant's seat is given again."""
_JOINING = re.compile(r" ['\u2019/-] |(?<=\d) \. (?=\d)| [.,;:!?)]|\( ")
"""Punctuation, with the spaces that a tokeniser put around it."""


class Action(BaseModel):
    turn: int
    """The turn that the page showed. An action that is sent twice is thus done once."""
    kind: Literal["move", "stop", "rate"]
    exit: int = Field(0, ge=0)
    rating: int | None = Field(None, ge=1, le=7)


def blinded(text: str) -> str:
    """Space and capitalise all instructions alike, since a speaker's are known by their looks."""
    text = _JOINING.sub(lambda found: found[0].strip(), " ".join(tokenize(text))).rstrip(". ")
    text += "" if text.endswith(("!", "?")) else "."
    return re.sub(r"(^|[.!?] )(\w)", lambda found: found[0].upper(), text)


def deal(plan: StudyPlan, to: Participant) -> list[tuple[int, str]]:
    """Return a participant's routes, each with a system, in an order of their own.

    With S systems, each S seats share some routes and make a Latin square of them. So even a study
    that ends early has its systems on the same routes.
    """
    systems = list(plan.systems)
    block, shift = divmod(to.seat, len(systems))
    places = range(block * plan.each, (block + 1) * plan.each)
    hand = [(n % len(plan.routes), systems[(n + shift) % len(systems)]) for n in places]
    return random.Random(f"{plan.seed} {to.number}").sample(hand, len(hand))


class Dealer:
    """Every action is on disk before it is answered."""

    def __init__(self, folder: Path, scenery: Scenery) -> None:
        self._folder, self._scenery, self.plan = folder, scenery, read_plan(folder)
        if scenery_digest(scenery, self.plan.scans) != self.plan.scenery:
            raise WaywordError(
                f"The study in {folder} began with other graphs, or with other pictures or none. "
                "Name the work folder and the recipe that it began with."
            )
        self._participants = {own.token: own for own in read_participants(folder)}
        self._lock = Lock()

    def knows(self, token: str) -> bool:
        return token in self._participants

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        """Keep the store's errors, which name files and scans, for the researcher."""
        try:
            yield
        except WaywordError as error:
            log.error("%s", error)
            raise WaywordError("This place cannot be shown. Please tell the researcher.") from None

    def _participant(self, token: str) -> Participant:
        if not self.knows(token):
            raise WaywordError("This study does not know you. Reload the page to begin.")
        return self._participants[token]

    def _place(self, walk: DealtWalk) -> tuple[str, list[int]]:
        """Return a walk's scan, and its last one or two viewpoints."""
        scan = self.plan.routes[walk.route].scan
        return scan, [self._scenery.store.graph(scan).index[name] for name in walk.trail[-2:]]

    def _save(self, own: Participant) -> None:
        """Save a changed copy of a participant, with their next walk if one is due."""
        if len(own.walks) < self.plan.each and all(walk.stage == "done" for walk in own.walks):
            route, system = deal(self.plan, own)[len(own.walks)]
            trail = [self.plan.routes[route].path[0]]
            own.walks.append(DealtWalk(route=route, system=system, trail=trail, at=time.time()))
        save_participant(self._folder, own)
        self._participants[own.token] = own

    def _has_left(self, own: Participant) -> bool:
        finished = sum(walk.stage != "walk" for walk in own.walks) == self.plan.each
        return not finished and time.time() - own.walks[-1].at > ABANDONED

    def about(self) -> dict[str, Any]:
        """Name the study, so that a browser keeps each one's participant apart."""
        return {"study": fingerprint(self.plan.secret), "each": self.plan.each}

    def join(self) -> str:
        with self._lock:
            if len(self._participants) >= MAX_PARTICIPANTS:
                raise WaywordError("This study is full.")
            others = self._participants.values()
            taken = {own.seat for own in others if not self._has_left(own)}
            own = Participant(
                number=1 + max((own.number for own in others), default=0),
                seat=next(seat for seat in count() if seat not in taken),
                token=secrets.token_urlsafe(16),
            )
            self._save(own)
        return own.token

    def state(self, you: str) -> dict[str, Any]:
        own = self._participant(you)
        walk = own.walks[-1]
        shown = {"participant": own.number, "turn": own.turn, "walk": len(own.walks)}
        text = blinded(self.plan.systems[walk.system][walk.route].text)
        if walk.stage != "walk":
            return shown | {"stage": walk.stage, "text": text}
        with self._discreetly():
            sight = self._scenery.sight(*self._place(walk), self.plan.routes[walk.route].heading)
        return shown | sight | {"stage": "walk", "text": text}

    def _do(self, walk: DealtWalk, action: Action) -> None:
        if walk.stage != ("rate" if action.kind == "rate" else "walk"):
            raise WaywordError("That cannot be done now. Reload the page.")
        if action.kind == "rate":
            walk.stage, walk.rating = "done", action.rating
            return
        if action.kind == "move":
            scan, nodes = self._place(walk)
            if action.exit >= len(ways := self._scenery.neighbours(scan, nodes[-1])):
                raise WaywordError("There is no such way. Reload the page.")
            walk.trail.append(self._scenery.store.graph(scan).viewpoints[ways[action.exit]])
        if action.kind == "stop" or len(walk.trail) > MAX_MOVES:
            walk.stage = "rate"
        before, walk.at = walk.at, time.time()
        walk.seconds += min(max(walk.at - before, 0), LONGEST_PAUSE)

    def act(self, you: str, action: Action) -> dict[str, Any]:
        with self._lock:
            own = self._participant(you).model_copy(deep=True)
            if action.turn == own.turn:
                self._do(own.walks[-1], action)
                own.turn += 1
                self._save(own)
        return self.state(you)

    def panorama(self, you: str) -> Response:
        """Return the one picture that a participant may see: that of where they stand."""
        walk = self._participant(you).walks[-1]
        with self._discreetly():
            scan, nodes = self._place(walk)
            return Response(self._scenery.panorama(scan, nodes[-1]), media_type="image/jpeg")

    def api(self) -> APIRouter:
        router = APIRouter()
        router.get("/panorama")(self.panorama)
        for name in ("about", "join", "state", "act"):
            router.post(f"/{name}")(getattr(self, name))
        return router
