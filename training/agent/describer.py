"""A language model that writes the instruction for a route, given as text."""

import random
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given
from wayword.scoring.inputs.markup import Markup
from wayword.training.agent.prompts import Conversation, Template, without_thinking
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


class LlmSpeaker:
    """Describes each route of some episodes by a model's reply.

    Every route is shown the same examples, drawn from ``training``, so a server can cache them.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        episodes: Sequence[Episode],
        template: Template,
        training: Sequence[Episode],
        settings: AgentSettings,
    ) -> None:
        verbalise = RouteVerbaliser(snapshot)
        self.items = {episode.path_id: episode for episode in episodes}
        self._routes = {episode.path_id: verbalise(episode) for episode in episodes}
        self._template = template
        markup = Markup(text for episode in episodes for text in episode.instructions)
        self._read = partial(instruction_in, markup=markup)
        scored = {(episode.scan, episode.path) for episode in episodes}
        others = [e for e in training if e.instructions and (e.scan, e.path) not in scored]
        if settings.examples > len(others):
            raise WaywordError(
                f"agent.examples is {settings.examples}, and the training split has {len(others)} "
                "routes besides those that are scored. Lower it."
            )
        self._examples = [
            Example(verbalise(episode), " ".join(episode.instructions[0].split()), episode)
            for episode in random.Random(settings.seed or 0).sample(others, settings.examples)
        ]

    def __call__(self, conversation: Conversation) -> dict[str, Any]:
        """Return the prediction for the conversation's route. It is empty if none can be read."""
        episode = self.items[conversation.item]
        text = conversation.answer(
            self._template("route", route=self._routes[episode.path_id], examples=self._examples),
            self._read,
            reminder="Answer with the instruction alone, in a few short sentences.",
            right="Any instruction.",
            step=0,
        )
        return {"path_id": id_as_given(episode.path_id), "text": text or ""}
