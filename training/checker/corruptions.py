"""Errors like a speaker's, made in people's instructions so that it is known where they are.

New words come from people's instructions in like places, so that fluency gives little away. Words
that any of a route's instructions use are taken to be true of it, and are never made an error.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import NamedTuple

from wayword.features.episodes import Episode
from wayword.features.text import tokenize
from wayword.training.checker import claims
from wayword.training.checker.claims import SIDES, STOPS, Piece

_ERRORS, _ERROR_ODDS = (0, 1, 2, 3), (2, 3, 3, 2)
"""How many corruptions an instruction gets, and how often."""
_TRIES = 8
_LONGEST_CLAUSE = 12
"""Tokens. Longer ones are not copied, since they are likely to be true in part."""
_RARE = 20
"""A noun is rare if it names a landmark at most so many times."""
_NEGATIONS = ("do not", "do not", "don ' t", "never")
_BARE_ENDINGS = ("stop .", "wait .", "stop there .", "wait there .", "stop")
_LEVEL = {"up": "through", "down": "through", "straight": "through"}
"""Away from stairs, "down the hall" and "through the hall" are the same."""


class Label(NamedTuple):
    wrong: float
    """The chance that the route does not bear the piece out."""
    invented: float
    """1 if it should be removed, and 0 if other words should stand there."""


RIGHT, REPLACED, INVENTED, UNKNOWN = Label(0, 0), Label(1, 0), Label(1, 1), Label(0.5, 0.5)
Clause = tuple[Piece, ...]
Marked = list[tuple[Piece, Label]]


@dataclass
class Draft:
    """An instruction for one of the routes, as clauses of labelled pieces."""

    route: int
    clauses: list[Marked]
    short: bool = False
    """Whether it leaves out much of the route."""

    def marked(self) -> Marked:
        return [marked for clause in self.clauses for marked in clause]

    def tokens(self) -> list[str]:
        return [word for piece, _ in self.marked() for word in piece.words]


def _marked(clause: Sequence[Piece], label: Label) -> Marked:
    return [(piece, label) for piece in clause]


def _plain(clause: Marked) -> Clause:
    return tuple(piece for piece, _ in clause)


def _stops(clause: Sequence[Piece]) -> bool:
    return any(word in STOPS for piece in clause for word in piece.words)


def _motions(parts: Sequence[Piece]) -> Counter[str | None]:
    return Counter(claims.meaning(piece) for piece in parts if piece.kind == "motion")


def _pairs(clause: Sequence[Piece]) -> list[tuple[int, int]]:
    """Return the places of each motion and the landmark that it is about."""
    stated = [i for i, piece in enumerate(clause) if piece.kind != "filler"]
    return [
        (i, j)
        for i, j in pairwise(stated)
        if (clause[i].kind, clause[j].kind) == ("motion", "landmark")
    ]


class Corrupter:
    """Corrupts the instructions of some episodes with words drawn from the same episodes."""

    def __init__(self, episodes: Sequence[Episode], kinds: Mapping[str, float]) -> None:
        self._scans = [episode.scan for episode in episodes]
        self._kinds = {kind: weight for kind, weight in kinds.items() if weight}
        self.routes: list[int] = []
        """The episode of each instruction."""
        self._texts: list[list[Clause]] = []
        self._named: list[set[str]] = [set() for _ in episodes]
        self._moved: list[Counter[str | None]] = [Counter() for _ in episodes]
        # Each pool is kept by scan, and under None for all scans.
        self._instructions: dict[str | None, list[int]] = defaultdict(list)
        self._clauses: dict[tuple[str | None, bool], list[Clause]] = defaultdict(list)
        self._landmarks: dict[tuple[str | None, str], list[Piece]] = defaultdict(list)
        self._ways: dict[tuple[str | None, bool], list[Piece]] = defaultdict(list)
        for route, episode in enumerate(episodes):
            for text in episode.instructions:
                self._add(route, claims.pieces(tokenize(text)))
        pools = (pool for (scan, _), pool in self._landmarks.items() if scan is None)
        nouns = Counter(piece.words[claims.noun(piece)] for pool in pools for piece in pool)
        self._rare = [noun for noun, count in nouns.items() if count <= _RARE]

    def _add(self, route: int, parts: list[Piece]) -> None:
        text = claims.clauses(parts)
        self._named[route] |= claims.senses(parts)
        self._moved[route] |= _motions(parts)
        for scan in (self._scans[route], None):
            self._instructions[scan].append(len(self._texts))
            for number, clause in enumerate(text, 1):
                last = number == len(text)
                if sum(len(p.words) for p in clause) <= _LONGEST_CLAUSE and last == _stops(clause):
                    self._clauses[scan, last].append(clause)
                for i, j in _pairs(clause):
                    self._landmarks[scan, clause[i].words[-1]].append(clause[j])
        for clause in text:
            for i, j in _pairs(clause):
                self._ways[claims.meaning(clause[j]), _stops(clause[i : i + 1])].append(clause[i])
        self.routes.append(route)
        self._texts.append(text)

    def clean(self, instruction: int) -> Draft:
        return Draft(
            self.routes[instruction], [_marked(c, RIGHT) for c in self._texts[instruction]]
        )

    def corrupt(self, instruction: int, random: Random) -> Draft:
        """Return an instruction with up to three errors, or with none."""
        draft = self.clean(instruction)
        count = random.choices(_ERRORS, _ERROR_ODDS)[0]
        for kind in random.choices(list(self._kinds), list(self._kinds.values()), k=count):
            self.apply(kind, draft, random)
        return draft

    def apply(self, kind: str, draft: Draft, random: Random) -> bool:
        """Make one error of a kind, and say whether the instruction had a place for it."""
        attempt: Callable[[Draft, Random], bool] = getattr(self, f"_{kind}")
        return any(attempt(draft, random) for _ in range(_TRIES) if draft.clauses)

    def _pool_scan(self, draft: Draft, random: Random) -> str | None:
        """Half the new words come from the route's own scan, where they are harder to rule out."""
        return random.choice((self._scans[draft.route], None))

    def _is_false(self, piece: Piece, draft: Draft) -> bool:
        return claims.meaning(piece) not in self._named[draft.route]

    def _labelled_claims(self, clause: Clause, draft: Draft, label: Label) -> Marked:
        """Label another route's clause, as far as this route's instructions show it to be wrong."""
        landmarks = [self._is_false(piece, draft) for piece in clause if piece.kind == "landmark"]
        if landmarks:
            wrong = landmarks[0]
        else:
            said = _motions([piece for piece, _ in draft.marked()])
            turns = _motions(clause).keys() & {*SIDES, "around"}
            wrong = any(said[turn] >= self._moved[draft.route][turn] for turn in turns)
        marked = []
        for piece in clause:
            sure = self._is_false(piece, draft) if piece.kind == "landmark" else wrong
            marked.append((piece, label if sure else UNKNOWN))
        return marked

    def _turn(self, draft: Draft, random: Random) -> bool:
        """Swap left and right."""
        places = [
            (clause, i)
            for clause in draft.clauses
            for i, (piece, label) in enumerate(clause)
            if label == RIGHT and piece.kind == "motion" and claims.meaning(piece) in SIDES
        ]
        if not places:
            return False
        clause, i = random.choice(places)
        words = tuple(SIDES.get(word, word) for word in clause[i][0].words)
        clause[i] = Piece("motion", words), REPLACED
        return True

    def _true_pair(self, draft: Draft, random: Random) -> tuple[Marked, int, int] | None:
        places = [
            (clause, i, j)
            for clause in draft.clauses
            for i, j in _pairs(_plain(clause))
            if clause[i][1] == RIGHT == clause[j][1]
        ]
        return random.choice(places) if places else None

    def _motion(self, draft: Draft, random: Random) -> bool:
        """Relate to a landmark in another way: "past the stairs" for "up the stairs"."""
        if (pair := self._true_pair(draft, random)) is None:
            return False
        clause, i, j = pair
        old, landmark = clause[i][0], claims.meaning(clause[j][0])
        new = random.choice(self._ways[landmark, _stops([old])] or [old])
        ways = [claims.meaning(piece) for piece in (old, new)]
        if landmark != "stair":
            ways = [way and _LEVEL.get(way, way) for way in ways]
        if None in ways or ways[0] == ways[1] or SIDES.keys() & ways:
            return False
        if landmark in ("door", "hallway", "room") and "through" in ways:
            return False  # one goes through these on the way in and on the way out
        clause[i] = new, REPLACED
        return True

    def _landmark(self, draft: Draft, random: Random) -> bool:
        """Name another room or object, of those that follow the same word elsewhere."""
        if (pair := self._true_pair(draft, random)) is None:
            return False
        clause, i, j = pair
        pool = self._landmarks[self._pool_scan(draft, random), clause[i][0].words[-1]]
        if not pool or not self._is_false(new := random.choice(pool), draft):
            return False
        clause[j] = new, REPLACED
        return True

    def _rare_noun(self, draft: Draft, random: Random) -> bool:
        """Name a rare thing. People name few, so a checker would otherwise trust them all."""
        if (pair := self._true_pair(draft, random)) is None or not self._rare:
            return False
        clause, _, j = pair
        described = clause[j][0].words[:-1] if random.random() < 0.3 else ()
        new = Piece("landmark", (*described, random.choice(self._rare)))
        if not self._is_false(new, draft):
            return False
        clause[j] = new, REPLACED
        return True

    def _negation(self, draft: Draft, random: Random) -> bool:
        """Forbid what the route does, which is an error, or what it does not, which is none."""
        place = random.randrange(len(draft.clauses))
        own, is_error = draft.clauses[place], random.random() < 0.5
        clause = own if is_error else self._foreign(draft, random, False, INVENTED)
        if not clause or clause[0][0].words[0] not in claims.VERBS:
            return False
        if is_error:
            doubtful = any(label != RIGHT for _, label in own)
        else:  # a second left turn is false to ask for, but not true to forbid
            turns = _motions(_plain(clause)).keys() & SIDES
            doubtful = any(self._moved[draft.route][side] for side in turns)
        if doubtful or claims.negated([word for piece, _ in clause for word in piece.words]):
            return False
        marked = _marked(claims.pieces(random.choice(_NEGATIONS).split()), RIGHT)
        marked += [(clause[0][0], INVENTED if is_error else RIGHT)]
        marked += _marked(_plain(clause[1:]), RIGHT)
        draft.clauses[place : place + is_error] = [marked]
        return True

    def _foreign(self, draft: Draft, random: Random, last: bool, label: Label) -> Marked | None:
        pool = self._clauses[self._pool_scan(draft, random), last]
        marked = self._labelled_claims(random.choice(pool), draft, label) if pool else []
        return marked if marked and marked[0][1] == label else None

    def _insertion(self, draft: Draft, random: Random) -> bool:
        """Add a clause of another route."""
        if new := self._foreign(draft, random, False, INVENTED):
            draft.clauses.insert(random.randrange(len(draft.clauses)), new)
        return bool(new)

    def _clause(self, draft: Draft, random: Random) -> bool:
        """Put a clause of another route in the place of one."""
        place = random.randrange(len(draft.clauses))
        if new := self._foreign(draft, random, place == len(draft.clauses) - 1, REPLACED):
            draft.clauses[place] = new
        return bool(new)

    def _repetition(self, draft: Draft, random: Random) -> bool:
        """Say a clause or two again, as a speaker does that has lost its place."""
        if len(draft.clauses) < 2:
            return False
        first = random.randrange(len(draft.clauses) - 1)
        end = min(first + random.choice((1, 1, 2)), len(draft.clauses) - 1)
        again = [_plain(clause) for clause in draft.clauses[first:end]]
        if any(sum(len(piece.words) for piece in c) > _LONGEST_CLAUSE for c in again):
            return False
        place = min(end + random.choice((0, 1)), len(draft.clauses) - 1)
        draft.clauses[place:place] = [_marked(clause, INVENTED) for clause in again]
        return True

    def _truncation(self, draft: Draft, random: Random) -> bool:
        """Keep under half of the clauses, from the start. The rest may end as if it were whole."""
        if len(draft.clauses) < 2 or draft.short:
            return False
        kept = draft.clauses[: random.randrange((len(draft.clauses) + 1) // 2)]
        stop = claims.pieces(random.choice(_BARE_ENDINGS).split())
        endings: tuple[list[Marked], ...] = [_marked(stop, RIGHT)], draft.clauses[-1:], []
        ending = random.choice(endings if len(draft.clauses) > 3 else endings[::2])
        if kept and not ending:
            kept[-1] = [*kept[-1][:-1], (Piece("filler", (".",)), RIGHT)]
        draft.clauses, draft.short = kept + ending, True
        return True

    def _mismatch(self, draft: Draft, random: Random) -> bool:
        """Give the whole instruction of another route."""
        other = random.choice(self._instructions[self._pool_scan(draft, random)])
        if self.routes[other] == draft.route:
            return False
        draft.clauses, draft.short = [], False
        for clause in self._texts[other]:
            draft.clauses.append(self._labelled_claims(clause, draft, REPLACED))
        return True
