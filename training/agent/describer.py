"""A language model that writes the instruction for a route, given as text."""

import random
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.records import id_as_given
from wayword.training.agent.conversation import Conversation, without_thinking
from wayword.training.agent.prompts import Template
from wayword.training.agent.settings import AgentSettings
from wayword.training.speaker.route_text import RouteNarrator

_LABEL = re.compile(r"^[#*_ ]{0,9}instruction[*_ ]{0,9}:[*_]*", re.IGNORECASE | re.MULTILINE)


class Example(NamedTuple):
    route: str
    instruction: str
    episode: Episode


def instruction_in(reply: str) -> str | None:
    """Return a reply without its reasoning, or what follows its last ``Instruction:``."""
    return " ".join(_LABEL.split(without_thinking(reply))[-1].split()) or None


class Describer:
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
        narrate = RouteNarrator(snapshot)
        self.items = {episode.path_id: episode for episode in episodes}
        self._routes = {episode.path_id: narrate(episode) for episode in episodes}
        self._template = template
        scored = {(episode.scan, episode.path) for episode in episodes}
        others = [e for e in training if e.instructions and (e.scan, e.path) not in scored]
        if settings.examples > len(others):
            raise WaywordError(
                f"agent.examples is {settings.examples}, and the training split has {len(others)} "
                "routes besides those that are scored. Lower it."
            )
        self._examples = [
            Example(narrate(episode), " ".join(episode.instructions[0].split()), episode)
            for episode in random.Random(settings.seed).sample(others, settings.examples)
        ]

    def __call__(self, conversation: Conversation) -> dict[str, Any]:
        """Return the prediction for the conversation's route. It is empty if none can be read."""
        episode = self.items[conversation.item]
        text = conversation.answer(
            self._template(route=self._routes[episode.path_id], examples=self._examples),
            instruction_in,
            reminder="Answer with the instruction alone, in a few short sentences.",
            right="Any instruction.",
            step=0,
        )
        return {"path_id": id_as_given(episode.path_id), "text": text or ""}
