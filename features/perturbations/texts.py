"""Wayword's perturbations of instructions."""

import re
import string
from collections.abc import Callable, Sequence
from random import Random

from wayword.features.perturbations.interface import TextPerturbation

_WORD = re.compile(r"[^\W\d_]+(?:['\N{RIGHT SINGLE QUOTATION MARK}][^\W\d_]+)?")
# People leave out the space after a full stop, but 1.5 is no sentence's end.
_SENTENCE_END = re.compile(r"(?<=\w)\s*[.!?\N{DEVANAGARI DANDA}]+(?!\d)")
_SIDE = re.compile(r"\b(left|right)(?=(most|hand|wards?)?\b)", re.IGNORECASE)
_DIRECTION = re.compile(
    r"(left|right)(most|hand|wards?)?|(for|back|up|down)wards?|straight|ahead|around|back|behind|"
    r"up|down|upstairs|downstairs|(counter|anti)?clockwise|o.clock|degrees?|opposite|"
    r"(north|south)?(east|west)?",
    re.IGNORECASE,
)
_MOTION = re.compile(
    r"(go|walk|turn|stop|stopp|wait|mov|head|continu|proceed|pass|enter|exit|leav|tak|mak|keep|"
    r"follow|fac|veer|bear|climb|ascend|descend|cross|reach|stand|stay|get|gett|travel|look|"
    r"remain|approach|arriv|step|stepp|com)(e|es|s|ed|ing)?",
    re.IGNORECASE,
)
_FUNCTION = re.compile(
    r"a|an|the|and|or|but|then|once|when|until|till|after|before|again|to|towards?|into|in|inside|"
    r"on|onto|at|of|off|out|outside|from|by|with|past|through|across|along|over|under|between|"
    r"beside|near|next|away|front|side|end|way|all|just|there|here|it|that|this|you|your|is|are|be|"
    r"will|should|not|do|don.t|as|so|slight(ly)?|sharp(ly)?|hard|immediate(ly)?|directly|half(way)?|"
    r"first|second|third|last|one|two|three|four|five|few|feet|met(er|re)s?",
    re.IGNORECASE,
)
_TYPO_RATE = 0.2
_ASIDES = (
    "A man is talking on his phone.",
    "Someone is reading a book and drinking tea.",
    "Two friends are chatting about their holiday.",
    "A child is playing with a toy.",
    "The weather is very nice today.",
    "My cousin used to live in a place like this.",
    "You may hear some music while you are here.",
    "A woman is tying her shoes.",
    "The owners will be home at six.",
    "Thank you very much for your help.",
)
"""None names a place, a piece of furniture or a direction."""


def _keeping(text: str, wanted: Callable[[str], object]) -> str:
    """Drop the words that are not wanted. A text that loses none stays as it is."""
    left = _WORD.sub(lambda word: word[0] if wanted(word[0]) else "", text)
    return text if left == text else " ".join(left.split())


def swap_sides(text: str) -> str:
    """Put left for right, and right for left."""
    return _SIDE.sub(lambda side: "right" if side[0].lower() == "left" else "left", text)


class ShuffleWords(TextPerturbation):
    """The words in a random order."""

    kind, rank = "shuffle-words", 10

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        words = text.split()
        return " ".join(random.sample(words, len(words)))


class SwapSides(TextPerturbation):
    """Left for right, and right for left."""

    kind, rank, english = "swap-sides", 11, True

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        return swap_sides(text)


class FirstSentence(TextPerturbation):
    """The first sentence alone."""

    kind, rank = "first-sentence", 12

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        end = _SENTENCE_END.search(text)
        return text[: end.end()] if end and _WORD.search(text, end.end()) else text


class NoLandmarks(TextPerturbation):
    """Only directions, verbs of motion, numbers and function words."""

    kind, rank, english = "no-landmarks", 13, True
    _kept = re.compile("|".join(p.pattern for p in (_DIRECTION, _MOTION, _FUNCTION)), re.IGNORECASE)

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        return _keeping(text, self._kept.fullmatch)


class NoDirections(TextPerturbation):
    """Without left, right, straight, up, down and their like."""

    kind, rank, english = "no-directions", 14, True

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        return _keeping(text, lambda word: not _DIRECTION.fullmatch(word))


class Typos(TextPerturbation):
    """One in five words of four letters or more loses, doubles, swaps or mistypes a letter."""

    kind, rank, english = "typos", 15, True

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        def typed(found: re.Match[str]) -> str:
            if len(word := found[0]) < 4 or random.random() >= _TYPO_RATE:
                return word
            at = random.randrange(1, len(word) - 1)
            a, b, other = word[at], word[at + 1], random.choice(string.ascii_lowercase)
            pair = random.choice([p for p in (b, a + a + b, b + a, other + b) if p != a + b])
            return word[:at] + pair + word[at + 2 :]

        return _WORD.sub(typed, text)


class OtherRoute(TextPerturbation):
    """The instruction of a route to another goal in the same scan."""

    kind, rank = "other-route", 16

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        return random.choice(others) if others else text


class AddedSentence(TextPerturbation):
    """A sentence that says nothing of the way, before or after one of the instruction's own."""

    kind, rank, english = "added-sentence", 17, True

    def change(self, text: str, others: Sequence[str], random: Random) -> str:
        at = random.choice([0, *(end.end() for end in _SENTENCE_END.finditer(text))])
        return " ".join(f"{text[:at]} {random.choice(_ASIDES)} {text[at:]}".split())
