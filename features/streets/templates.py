"""Instructions that rules write for street routes, in the manner of Map2seq's.

A wording lists its alternatives in brackets, and one of each is drawn once the text is whole.
"""

import random
import re

import numpy as np

from wayword.features.streets.outline import CORNER_METRES, TURN, Outline
from wayword.features.streets.places import Places

VERSION = 2
"""Raise it when the same route and seed would give another text."""

_CHOICE = re.compile(r"\[([^][]*)\]")
_COUNTS = ("one", "two", "three", "four", "five", "six")
_ORDINALS = ("first|1st", "second|2nd", "third|3rd", "fourth|4th", "fifth|5th", "sixth|6th")
_SHARES = {1 / 4: "[1/4|a quarter]", 1 / 3: "[1/3|a third]", 1 / 2: "[1/2|half]"}
_SHARES |= {2 / 3: "[2/3|two thirds]", 3 / 4: "[3/4|three quarters]"}
_GO = "[go|go|head|walk|continue|proceed] [|straight]"
_THROUGH = f"[{_GO} through|{_GO} [through|past]|pass [|through]]"
_LIGHT = "[light|light|light|light|traffic light|stoplight]"


class _Writer:
    def __init__(self, route: Outline, places: Places, seed: str) -> None:
        self.route, self.places, self.random = route, places, random.Random(seed)
        self.every = route.intersections

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def name(self, number: int) -> str:
        place = self.route.place[number]
        name, kind = self.places.names[place], self.places.kinds[place]
        named = name and self.chance(0.3 if kind in ("park", "church", "bike rental") else 0.92)
        return "[the |a |]" * (not named) + re.sub(r"[][|]", " ", name if named else kind)

    def beside(self, number: int) -> str:
        side = "right" if self.route.beside[number, 0] > 0 else "left"
        return f"{self.name(number)} [on the {side}|on the {side}|on your {side}|to your {side}|]"

    def corner(self, at: int, share: float, lead: str = " with ", verb: str = "") -> str:
        """Name a place or two at an intersection, or say nothing."""
        offsets = self.route.corner[at]
        near = np.flatnonzero(np.hypot(*offsets.T) < CORNER_METRES).tolist()
        if not (near and self.chance(share)):
            return ""
        number, *others = self.random.sample(near, min(len(near), 2))
        if others and self.chance(0.15):
            return f"{lead}{self.name(number)} and {self.name(others[0])} {verb} on the corners"
        right, ahead = offsets[number]
        side, depth = "right" if right > 0 else "left", "far" if ahead > 0 else "near"
        where = f"[the corner|[the|your] {side}|the [{side}|{depth} {side}] corner]"
        return f"{lead}{self.name(number)} {verb} on {where}"

    def passing(self, start: int, end: int) -> str:
        between = np.flatnonzero((start + 1 < self.route.step) & (self.route.step < end - 2))
        if not (len(between) and self.chance(0.3)):
            return ""
        place = self.beside(self.random.choice(between.tolist()))
        return f"[pass|you will pass|{_GO} past|head down the block, passing] {place}. "

    def through(self, passed: list[int], lights: bool) -> str:
        """Say how some intersections are crossed. With ``lights``, only those are counted."""
        noun, count = _LIGHT if lights else "intersection", len(passed)
        if 1 < count <= len(_COUNTS) and self.chance(0.8):
            number = f"[{count}|{_COUNTS[count - 1]}|{_COUNTS[count - 1]}]"
            return f"{_THROUGH} [|the next|the first] {number} {noun}s"
        first, later = "[the next|the first|the|one|1|a]", "[another|the following|the next]"
        each = (
            f"{later if at != passed[0] else first} {noun}{self.corner(at, 0.4)}" for at in passed
        )
        return ". ".join(f"{_THROUGH} {one}" for one in each)

    def reach(self, leg: list[int], act: str) -> str:
        """Say how the last of some intersections is found, and what is done there."""
        *passed, at = leg
        lights = self.every[at].light and self.chance(0.9)
        passed = [i for i in passed if self.every[i].light or not lights]
        noun = _LIGHT if lights else "[intersection|intersection|corner|street]"
        where = f"[next|following] {noun}" if passed else f"[next|next|first|] {noun}"
        if not self.every[at].ways[1] and self.chance(0.6):
            where, passed = "[T|T-intersection|end of the [street|road]]", passed * self.chance(0.5)
        elif passed and len(passed) < len(_ORDINALS) and self.chance(0.5):
            where, passed = f"[{_ORDINALS[len(passed)]}] {noun}", passed * self.chance(0.5)
        before = self.through(passed, lights) + "[. |. | and |, then ]" if passed else ""
        where = f"the {where}{self.corner(at, 0.45, '[ with |, with | where there is ]')}"
        remark = self.corner(at, 0.15, ". ", "[will be|is|should be]")
        forms = f"at {where}, {act}|{act} at {where}|{_GO} to {where}[ and| and|.] {act}"
        return f"{before}[{forms}]{remark}. "

    def on_block(self) -> str:
        """Say how far along its block the stop is."""
        last, left = self.every[-1] if self.every else None, self.route.ahead
        gone = self.route.steps - 1 - (last.last if last else 0)
        following = "the next light" if self.route.light_ahead else "the next [intersection|corner]"
        if last and gone <= 2:
            behind = "the light" if last.light else "the intersection"
            behind = "turning|the turn" if abs(last.turn) > TURN else behind
            return f"[just|right|a few steps|a step or two] [after|past] [{behind}]"
        if left <= 2:
            return f"[just|right|a few steps|a little] before {following}"
        share = min(_SHARES, key=lambda share: abs(share - gone / (gone + left)))
        if share == 1 / 2 and self.chance(0.6):
            return f"[in the middle of the block|halfway [down the block|to {following}]|mid block]"
        return f"[|about] {_SHARES[share]} [|way|of the way] [down the block|to {following}]"

    def stop(self, leg: list[int]) -> str:
        if leg and self.every[-1].last >= self.route.steps - 1:
            return self.reach(leg, "stop [|in the middle|in the [|middle of the] intersection]")
        lit, ahead = [at for at in leg if self.every[at].light], self.route.corner[-1, :, 1]
        lights = bool(lit) and (lit[-1] == leg[-1] or self.chance(0.5))
        said = self.through(lit if lights else leg, lights) + "[. | and ]" if leg else ""
        near = np.flatnonzero(abs(ahead) < 22).tolist()
        if not near or self.chance(0.12):
            return f"{said}stop {self.on_block()}."
        number = min(near, key=lambda n: abs(ahead[n]) + self.random.uniform(0, 10))
        metres = ahead[number] + self.random.gauss(0, 2)
        relation = "[in front of|in front of|at|next to|when you reach|by|with]"
        if abs(metres) > 7:
            relation = "[just|just|right|] " + ("before" if metres > 0 else "[past|after]")
        parts = [f"{relation} {self.beside(number)}", *[self.on_block()] * self.chance(0.35)]
        said += f"stop {'[, | ]'.join(self.random.sample(parts, len(parts)))}."
        beyond = np.flatnonzero(ahead > max(metres, 5) + 8).tolist()
        if beyond and self.chance(0.12):
            place = self.beside(self.random.choice(beyond))
            said += f" [if you [reach|get to] {place}, you have gone|{place} is] too far."
        return said


def write_instruction(route: Outline, places: Places, seed: str) -> str:
    """Count lights or intersections to each turn, name places at corners, and locate the stop."""
    writer, said, leg, start = _Writer(route, places, seed), "", list[int](), 0
    for at, here in enumerate(route.intersections):
        if abs(here.turn) > TURN:
            side = "right" if here.turn > 0 else "left"
            act = f"[turn {side}|turn {side}|[make|take] a {side}|[make a {side} turn|go {side}]]"
            said += writer.passing(start, here.first) + writer.reach([*leg, at], act)
            leg, start = [], here.last
        elif here.first:  # People do not count the intersection that they start in.
            leg.append(at)
    said += writer.passing(start, route.steps) + writer.stop(leg)
    while "[" in said:
        said = _CHOICE.sub(lambda found: writer.random.choice(found[1].split("|")), said)
    return " ".join(said.lower().split())
