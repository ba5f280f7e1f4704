"""A language model that writes the instruction for a route, given as text."""

import random
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given
from wayword.scoring.inputs.markup import Markup
from wayword.training.agent.chat import Chat, Chats
from wayword.training.agent.prompts import Template, without_thinking
from wayword.training.agent.settings import AgentSettings
from wayword.training.data.verbaliser import RouteVerbaliser

_LABEL = re.compile(r"^[#*_ ]{0,9}instruction[*_ ]{0,9}:[*_]*", re.IGNORECASE | re.MULTILINE)
_EMPHASIS = re.compile(r"(\*{1,3})(\w[^*]{0,999})(?<=\S)\1")


class Example(NamedTuple):
    route: str
    instruction: str
    episode: Episode


def instruction_in(reply: str, markup: Markup) -> str | None:
    """Return a reply without its reasoning, or what follows its last ``Instruction:``.

    It is cleaned as `wayword score` would, and is None if that would refuse it.
    """
    answer = without_thinking(reply).encode(errors="ignore").decode()  # half an emoji is dropped
    if "<think>" in answer:
        return None
    try:
        said = markup.clean_reply(_EMPHASIS.sub(r"\2", _LABEL.split(answer)[-1]).strip())
        # Joining the lines must not make a text that would be read otherwise.
        return markup.clean_reply(" ".join(said.split()))
    except WaywordError:
        return None


class SpeakerChat(Chat):
    """One route to describe. Its instruction is empty if none can be read."""

    _chats: "SpeakerChats"

    def __init__(self, chats: "SpeakerChats", item: str) -> None:
        super().__init__(chats, item)
        self._text = ""
        route = chats.verbalise(self.route)
        self._ask(chats.template("route", route=route, examples=chats.examples))

    @property
    def teacher(self) -> str | None:
        texts = self.route.instructions
        return " ".join(texts[0].split()) if texts and not self.done else None

    @property
    def prediction(self) -> dict[str, Any]:
        return {"path_id": id_as_given(self.id), "text": self._text}

    def _read(self, reply: str) -> str | None:
        return instruction_in(reply, self._chats.markup)

    def _act(self, found: str, reply: str) -> None:
        self._text, self.done = found, True

    def _reminder(self) -> str:
        return "Answer with the instruction alone, in a few short sentences."


class SpeakerChats(Chats):
    """Every route is shown the same examples, drawn from ``training``, so a server caches them."""

    chat = SpeakerChat

    def __init__(
        self,
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        template: Template,
        training: Sequence[Episode],
        settings: AgentSettings,
    ) -> None:
        super().__init__({episode.path_id: episode for episode in episodes})
        self.verbalise, self.template = cache(RouteVerbaliser(snapshot)), template
        for episode in episodes:  # so that a route with no captions is refused before any is paid
            self.verbalise(episode)
        self.markup = Markup(text for episode in episodes for text in episode.instructions)
        scored = {(episode.scan, episode.path) for episode in episodes}
        others = [e for e in training if e.instructions and (e.scan, e.path) not in scored]
        if settings.examples > len(others):
            raise WaywordError(
                f"agent.examples is {settings.examples}, and the training split has {len(others)} "
                "routes besides those that are scored. Lower it."
            )
        self.examples = [
            Example(self.verbalise(episode), " ".join(episode.instructions[0].split()), episode)
            for episode in random.Random(settings.seed or 0).sample(others, settings.examples)
        ]
