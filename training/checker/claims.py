"""Cutting an instruction into the claims that can be checked on a route, and into clauses.

The words of motion and the function words are few, so they are listed. Any other word is taken to
name a landmark or to describe one.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from wayword.features.text import is_word, tokenize

Kind = Literal["motion", "landmark", "filler"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _first_of_group(groups: str) -> dict[str, str]:
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


STOPS = _words("stop wait stand stopping waiting standing stay remain halt")
VERBS = STOPS | _words(
    "walk go turn exit enter take make continue head pass leave move keep follow proceed veer "
    "cross climb descend ascend travel face get reach come hang bear walking going turning exiting "
    "entering taking making continuing heading passing leaving moving keeping following climbing"
)
SIDES = {"left": "right", "right": "left"}
RELATIONS = _first_of_group(
    "past passed pass passing, into enter entering inside, out exit exiting leave leaving, "
    "up ascend climb upstairs, down descend downstairs, towards toward, through across cross, "
    "around, left, right, straight forward forwards ahead"
)
"""The meaning of each word that says which way a motion goes."""
_MOTION = (
    VERBS
    | RELATIONS.keys()
    | _words(
        "to on in at by near next front between before after behind along alongside beside onto "
        "outside away from over under beyond just slight slightly hard sharp immediate immediately "
        "directly facing back hand degrees 90 180"
    )
)
_ARTICLES = _words("the a an your another")
_FILLER = _ARTICLES | _words(
    "and then of you with there here that it is are be will ll re s ve once until till when "
    "where which as so but or this these those them they all again now should can see have has "
    "for while do don very way its leading leads"
)
_NEGATORS = _words("not t dont never")
"""The tokens of "don't" end in "t"."""
_BREAKS = _words(". , ; ! and then")
_SYNONYMS = _first_of_group(
    "stair staircase stairway stairwell step, hallway hall corridor passageway, "
    "door doorway entrance entryway entry opening threshold, couch sofa loveseat, "
    "refrigerator fridge, painting picture art artwork portrait poster photo, "
    "television tv, rug carpet mat, bathtub tub bath, bathroom restroom washroom, "
    "counter countertop island, railing banister rail, archway arch, pillar column, "
    "bookshelf bookcase shelf, chair armchair recliner seat, statue sculpture, stove oven, "
    "patio porch deck balcony terrace, living lounge, dining dinning, plant planter, room area"
)


class Piece(NamedTuple):
    """A run of an instruction's tokens. All but filler are claims."""

    kind: Kind
    words: tuple[str, ...]


@lru_cache(maxsize=1 << 16)
def sense(word: str) -> str:
    """Return what a word shares with its plural and its synonyms."""
    single = re.sub(r"(?<=[cs]h)es$|(?<=[^su])s$", "", re.sub("lves$", "lf", word))
    return _SYNONYMS.get(single, single)


@lru_cache(maxsize=1 << 16)
def kind_of(word: str) -> Kind:
    if word in _MOTION:
        return "motion"
    return "filler" if word in _FILLER or word in _NEGATORS or not is_word(word) else "landmark"


def _kinds(tokens: Sequence[str]) -> list[Kind]:
    """Return each token's kind, where a few depend on their neighbours."""
    kinds = list(map(kind_of, tokens))
    for i, (before, word, after) in enumerate(
        zip(tokens, tokens[1:], [*tokens[2:], "."], strict=False), 1
    ):
        if kinds[i - 1] == "motion" and (word == "of" or (word in _ARTICLES and after in SIDES)):
            kinds[i] = "motion"  # "out of", "take a left"
        elif before in SIDES and word == "side":
            kinds[i] = "motion"
        elif before == "the" and word in ("exit", "front", "back", "next", "outside"):
            kinds[i] = "landmark"
    return kinds


def runs(tokens: Sequence[str]) -> list[tuple[Kind, int, int]]:
    """Return the kind of each of :func:`pieces`, its first token, and one past its last."""
    kinds = _kinds(tokens)
    starts = [
        i
        for i, kind in enumerate(kinds)
        if not i or kind != kinds[i - 1] or (tokens[i] in VERBS and tokens[i - 1] not in VERBS)
    ]
    return [(kinds[start], start, end) for start, end in pairwise([*starts, len(tokens)])]


def pieces(tokens: Sequence[str]) -> list[Piece]:
    """Cut tokens into runs: [walk past] the [red couch] and [turn left]."""
    return [Piece(kind, tuple(tokens[start:end])) for kind, start, end in runs(tokens)]


def clauses(parts: Sequence[Piece]) -> list[tuple[Piece, ...]]:
    """Begin a clause at each verb that follows a break, such as a full stop or "and"."""
    found: list[tuple[Piece, ...]] = []
    for piece in parts:
        if not found or (piece.words[0] in VERBS and found[-1][-1].words[-1] in _BREAKS):
            found.append(())
        found[-1] += (piece,)
    return found


def negated(tokens: Sequence[str]) -> list[int]:
    """Return the places of the tokens from a word such as "not" to the end of its clause."""
    places, inside = [], False
    for place, word in enumerate(tokens):
        inside = word in _NEGATORS or (inside and word not in _BREAKS and word != "but")
        if inside:
            places.append(place)
    return places


@lru_cache(maxsize=1 << 16)
def mentioned(caption: str) -> frozenset[str]:
    """Return the senses of a caption's words."""
    return frozenset(map(sense, tokenize(caption)))


def senses(parts: Iterable[Piece]) -> set[str]:
    """Return the senses of the landmarks' words."""
    return {sense(word) for piece in parts if piece.kind == "landmark" for word in piece.words}


def relation(piece: Piece) -> int | None:
    """Return the place in a motion of the word that says most about its direction, if any does."""
    places = [i for i, word in enumerate(piece.words) if word in RELATIONS]
    return next((i for i in places if piece.words[i] in SIDES), places[-1] if places else None)


def noun(piece: Piece) -> int:
    """Return the place in a landmark of the word that names it: "couch", or "dining" of a room."""
    last = len(piece.words) - 1
    return last - 1 if last and sense(piece.words[last]) == "room" else last


def meaning(piece: Piece) -> str | None:
    """Return what two claims share if they say the same: a relation, or a landmark's noun."""
    if piece.kind == "landmark":
        return sense(piece.words[noun(piece)])
    place = relation(piece)
    return None if place is None else RELATIONS[piece.words[place]]
