"""A study in progress. It deals walks, and tells a participant only what an agent is told."""

import logging
import random
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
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
_ABANDONED = 900
"""Seconds without an action, after which a walk's instruction is dealt to another."""


class Action(BaseModel):
    turn: int
    """The turn that the page showed. An action that is sent twice is thus done once."""
    kind: Literal["move", "stop", "rate"]
    exit: int = Field(0, ge=0)
    rating: int | None = Field(None, ge=1, le=7)


def blinded(text: str) -> str:
    """Space and capitalise all instructions alike, since a speaker's are known by their looks."""
    text = re.sub(r" ?(['\u2019/-]) ?", r"\1", " ".join(text.lower().split()))
    text = re.sub(r" ?([.,;:!?]+)(?!\d) ?", r"\1 ", text).rstrip(". ")
    text += "" if text.endswith(("!", "?")) else "."
    return re.sub(r"(^|[.!?] )(\w)", lambda found: found[0].upper(), text)


def deal(plan: StudyPlan, to: Participant, dealt: Iterable[DealtWalk]) -> tuple[int, str]:
    """Choose a route that is new to a participant, and a system that they have had least.

    Of those, the instruction that is least among ``dealt`` comes first, and then the route that
    is most, so that a study which ends early still has its systems on the same routes.
    """
    cells = Counter((walk.route, walk.system) for walk in dealt)
    routes, own = Counter(r for r, _ in cells.elements()), Counter(w.system for w in to.walks)
    draws = random.Random(f"{plan.seed} {to.number} {len(to.walks)}")
    new = sorted(set(range(len(plan.routes))) - {walk.route for walk in to.walks})
    return min(
        product(new, plan.systems),
        key=lambda cell: (own[cell[1]], cells[cell], -routes[cell[0]], draws.random()),
    )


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
            every = (self._participants | {own.token: own}).values()
            walks, now = (walk for each in every for walk in each.walks), time.time()
            alive = (w for w in walks if w.stage != "walk" or now - w.at < _ABANDONED)
            route, system = deal(self.plan, own, alive)
            trail = [self.plan.routes[route].path[0]]
            own.walks.append(DealtWalk(route=route, system=system, trail=trail, at=now))
        save_participant(self._folder, own)
        self._participants[own.token] = own

    def about(self) -> dict[str, Any]:
        """Name the study, so that a browser keeps each one's participant apart."""
        return {"study": fingerprint(self.plan.secret), "each": self.plan.each}

    def join(self) -> str:
        with self._lock:
            if len(self._participants) >= MAX_PARTICIPANTS:
                raise WaywordError("This study is full.")
            last = max((own.number for own in self._participants.values()), default=0)
            self._save(own := Participant(number=last + 1, token=secrets.token_urlsafe(16)))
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
