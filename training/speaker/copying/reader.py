"""A street route as the copying speaker reads it, and its texts with slots in place of names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.sampling import sample_routes
from wayword.features.streets.names import find_names, letters, proper_names, telling_words
from wayword.features.streets.outline import CORNER_METRES, TURN, Intersection, Outline, outline
from wayword.features.streets.templates import write_instruction
from wayword.features.text import Vocabulary, tokenize
from wayword.training.data.streets import kind_number, street_scenes
from wayword.training.data.world import World
from wayword.training.speaker.copying.settings import CopyingSettings

SLOTS = 48
"""The most places of a route that are read: the nearest to it."""
FEATURES = 60
_SLOT = re.compile(r"placeslot(\d+)")
_KEPT_ROUTES = 1 << 15
_COUNTS = np.eye(6)


class _RuleEpisode(Episode):
    """A training route whose instruction was written by rule."""


class RouteTokens(NamedTuple):
    """A route's P places, and then its intersections and its stop."""

    even: Floats
    """(M, FEATURES): the part of each one's features that a mirror keeps."""
    odd: Floats
    """(M, FEATURES): the part that it negates."""
    kind: Ints
    """(P,)"""
    named: list[bool]


def _anchors(route: Outline, by_rule: bool) -> tuple[Floats, Floats]:
    """Describe each intersection and the stop, with the counts that an instruction would give."""
    end = route.steps - 1
    stop = Intersection(end, end, 0, route.light_ahead, (False, False, False))
    every, even, odd = [*route.intersections, stop], [], []
    turns = sum(abs(here.turn) > TURN for here in every)
    leg = passed = lights = left_at = 0
    for here in every:
        turning, gone, last = abs(here.turn) > TURN, here.first - left_at, here is stop
        counts = _COUNTS[np.minimum([leg, turns - leg, passed, lights], 5)].ravel()
        (left, ahead, right), share = here.ways, gone / max(gone + route.ahead, 1)
        own = [turning, np.cos(here.turn), here.light, ahead, left + right, here.last == end]
        place = [
            here.first / 20 - 1,
            np.tanh(gone / 10),
            gone <= 2,
            gone <= 4,
            here.last - here.first > 0,
        ]
        block = [1, 4 * share - 2, np.cos(2 * np.pi * share), route.ahead <= 2, route.ahead <= 4]
        even.append([*counts, *own, *place, *np.multiply(block, last), by_rule])
        odd.append([np.sign(here.turn) * turning, np.sin(here.turn), right - left])
        leg, left_at = leg + turning, here.last
        passed, lights = (0, 0) if turning else (passed + 1, lights + here.light)
    return np.array(even, float), np.array(odd, float)


@cache
def _short_forms(name: str, kind: str) -> set[str]:
    """Return the ``letters`` that stand for a name. People often give only its first words."""
    words, found = tokenize(name), set()
    for end in range(1, len(words) + 1):
        if set(telling_words(said := " ".join(words[:end]))) - set(telling_words(kind)):
            plain = letters(said.removeprefix("the "))
            found |= {letters(said), plain, f"{plain}s", plain.removesuffix("s")}
    return found


class PlaceReader:
    """Slot n of a text stands for the name of its route's n-th place."""

    def __init__(self, world: World) -> None:
        self._scenes = street_scenes(world, "The copying speaker")
        self._places = {scan: places for scan, (_, places, _) in self._scenes.items()}
        self._names = {scan: proper_names(places) for scan, places in self._places.items()}
        self._outlines = lru_cache(_KEPT_ROUTES)(self._new_outline)

    def _outline(self, episode: Episode) -> Outline:
        return self._outlines(episode.scan, episode.path, episode.heading)

    def _new_outline(self, scan: str, path: Sequence[str], heading: float) -> Outline:
        graph, _, sight = self._scenes[scan]
        route = outline(graph, [graph.index[name] for name in path], heading, sight)
        kept = np.sort(np.argsort(np.hypot(*route.beside.T), kind="stable")[:SLOTS])
        own = {name: getattr(route, name)[kept] for name in ("place", "step", "beside")}
        return route._replace(**own, corner=route.corner[:, kept])

    def __call__(self, episode: Episode) -> RouteTokens:
        route = self._outline(episode)
        even, odd = _anchors(route, isinstance(episode, _RuleEpisode))
        metres = np.nan_to_num(np.linalg.norm(route.corner, axis=2), nan=np.inf)
        # A place goes with the stop or the intersection that it is at, or else with the next one.
        at_stop, at_corner = (
            metres[-1] < np.inf,
            metres[:-1].min(axis=0, initial=np.inf) < CORNER_METRES,
        )
        nearest = np.vstack([metres[:-1], np.full(len(at_stop), CORNER_METRES)]).argmin(axis=0)
        ahead = np.searchsorted([each.first for each in route.intersections], route.step)
        anchor, slots = np.where(at_corner, nearest, ahead), np.arange(len(ahead))
        corner = np.nan_to_num(route.corner[anchor, slots]) * at_corner[:, None]
        stop = np.nan_to_num(route.corner[-1])
        names = [bool(self._names[episode.scan][place]) for place in route.place]
        place_even: list[Any] = [
            *(np.ones(len(slots)), names, at_corner, at_stop, np.tanh(corner[:, 1] / 10)),
            *(np.tanh(stop[:, 1] / 8), stop[:, 1] / 25, np.exp(-((stop[:, 1] / 8) ** 2)) * at_stop),
            *(np.hypot(*route.beside.T) / 20, np.hypot(*corner.T) / 20, route.step / 20 - 1),
        ]
        place_odd = [np.tanh(offset[:, 0] / 4) for offset in (route.beside, corner, stop)]
        count, width = len(slots), even.shape[1]
        both = np.zeros((2, count + len(even), FEATURES), np.float16)
        both[0, :, :width], both[1, :, -3:] = (
            np.vstack([even[anchor], even]),
            np.vstack([odd[anchor], odd]),
        )
        both[0, :count, width : width + len(place_even)] = np.transpose(place_even)
        both[1, :count, -6:-3] = np.transpose(place_odd)
        kinds = [kind_number(self._places[episode.scan].kinds[place]) for place in route.place]
        return RouteTokens(both[0], both[1], np.array(kinds, np.int64), names)

    def _with_slots(self, episode: Episode, route: Outline, text: str) -> str:
        places, slots = self._places[episode.scan], dict[str, list[int]]()
        for slot, place in enumerate(route.place.tolist()):
            if self._names[episode.scan][place]:
                for key in _short_forms(places.names[place], places.kinds[place]):
                    slots.setdefault(key, []).append(slot)
        tokens = tokenize(text)
        for (start, end), key in reversed(list(find_names(tokens, slots))):
            # Of a chain's two shops, take the one that is as far along as the name is in the text.
            away = abs(route.step[slots[key]] / route.steps - start / len(tokens))
            tokens[start:end] = [f"placeslot{slots[key][away.argmin()]}"]
        return " ".join(tokens)

    def _by_rule(self, training: Sequence[Episode], settings: CopyingSettings) -> Iterator[Episode]:
        scan, lengths = training[0].scan, [len(episode.path) for episode in training]
        steps = min(lengths), max(lengths)
        for drawn in sample_routes(
            [self._scenes[scan][0]], settings.rule_routes, steps, 0, settings.seed
        ):
            route = self._outline(drawn)
            text = write_instruction(route, self._places[scan], f"speaker {drawn.path_id}")
            written = replace(drawn, instructions=(self._with_slots(drawn, route, text),))
            yield _RuleEpisode(**vars(written))

    def training(
        self, episodes: Sequence[Episode], settings: CopyingSettings
    ) -> tuple[list[Episode], Vocabulary]:
        """Return all that is trained on, with slots, and people's words followed by the slots."""
        own = []
        for episode in episodes:
            texts = (
                self._with_slots(episode, self._outline(episode), t) for t in episode.instructions
            )
            own.append(replace(episode, instructions=tuple(texts)))
        said = (_SLOT.sub("", text) for episode in own for text in episode.instructions)
        *words, bos = Vocabulary.count(said, settings.min_count).words
        vocabulary = Vocabulary((*words, *(f"placeslot{n}" for n in range(SLOTS)), bos))
        repeated = [replace(e, instructions=e.instructions * settings.train_repeats) for e in own]
        return [
            *repeated,
            *(self._by_rule(own, settings) if settings.rule_routes else ()),
        ], vocabulary

    def with_names(self, episode: Episode, texts: Sequence[str]) -> list[str]:
        """Put each place's name in its slot."""
        names, places = self._places[episode.scan].names, self._outline(episode).place

        def name(slot: re.Match[str]) -> str:
            return " ".join(tokenize(names[places[int(slot[1])]]))

        return [_SLOT.sub(name, text) for text in texts]
