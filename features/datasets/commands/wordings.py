"""The two sets of wordings. Models may train on ``train``, and the benchmark asks in ``test``."""

import json
import re
import tomllib
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, Literal

SetName = Literal["train", "test"]

FILE = Path(__file__).with_name("wordings.toml")
_NAME = re.compile(r"\{(\w+)\}")
_INNERMOST_CHOICE = re.compile(r"\(([^()]*)\)")
_WORD = re.compile(r"[^\W_]+")
_SIMPLE = ("stay", "turn", "distance", "stairs", "room")


@cache
def _lists() -> dict[str, Any]:
    return tomllib.loads(FILE.read_text(encoding="utf-8"))


@cache
def _test_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Match the test set's simple commands, and its whole texts with ``#`` for each of those.

    Both read only letters and digits.
    """
    lists = _lists()["test"] | {name: slot.values() for name, slot in _lists()["slots"].items()}
    lists["simple"] = [f"{{{name}}}" for name in lists if name.startswith(_SIMPLE)]
    lists["other"] = [f"{{{name}}}" for name in lists if name.startswith("not_")]
    lists |= {"first": "#", "second": "#", "command": ["#|{sequence}|{return}|{negation}"]}

    def pattern(name: str) -> str:
        choices = _NAME.sub(lambda found: pattern(found[1]), "|".join(dict.fromkeys(lists[name])))
        return re.sub(r"[^a-z\d(|)#]", "", f"({choices.lower()})")

    return re.compile(pattern("simple")), re.compile(pattern("frame"))


@cache
def _test_words() -> set[str]:
    return set(_WORD.findall(json.dumps([_lists()["test"], _lists()["slots"]]).lower()))


def is_test_wording(text: str) -> bool:
    """Say whether the test set has a text, however it is punctuated or capitalised."""
    # Nearly every other text has a word that the set lacks, which is far quicker to find.
    if not _test_words().issuperset(words := _WORD.findall(text.lower())):
        return False
    simple, whole = _test_patterns()
    return bool(whole.fullmatch(simple.sub("#", "".join(words))))


class Wordings:
    """Draws texts from one set."""

    def __init__(self, name: SetName, random: Random) -> None:
        self._lists, self._slots, self._random = _lists()[name], _lists()["slots"], random

    def __contains__(self, name: str) -> bool:
        return name in self._lists

    def _named(self, name: str, given: dict[str, str]) -> str:
        if slot := self._slots.get(name):
            return str(slot[given.get(name) or self._random.choice(list(slot))])
        return given[name] if name in given else self.draw(name, **given)

    def draw(self, name: str, **given: str) -> str:
        """Return a phrase of one list. ``given`` has slots' values, and phrases to put in it."""
        text, choices = self._random.choice(self._lists[name]), 1
        while choices:
            text, choices = _INNERMOST_CHOICE.subn(
                lambda found: self._random.choice(found[1].split("|")), text
            )
            if not choices:
                text, choices = _NAME.subn(lambda found: self._named(found[1], given), text)
        return str(text)

    def as_typed(self, command: str) -> str:
        """Frame a command, and write it with or without capitals and a final mark."""
        text = re.sub(r" (?=[,.;])", "", " ".join(self.draw("frame", command=command).split()))
        if self._random.random() < 0.3:
            return text.lower()
        text = re.sub(r"(^|\. )[a-z]", lambda found: found[0].upper(), text)
        return text + self._random.choice([".", ".", ".", ".", "!", ""])
