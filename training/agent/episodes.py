"""Running every item of a split, each at its own pace, or estimating what that would cost."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from wayword.features.support.errors import ServerError, listing
from wayword.features.support.progress import progress
from wayword.training.agent.client import Function, Messages, Reply, Server
from wayword.training.agent.conversation import Conversation
from wayword.training.agent.replies import NotKept, Replies, guessed_tokens
from wayword.training.agent.settings import AgentSettings

_FAILURES_IN_A_ROW = 3
"""After this many, the fault is taken to be the server's and not the prompts', and all stop."""

Play = Callable[[Conversation], dict[str, Any]]
"""Gives the prediction for a conversation's item."""


class Played(NamedTuple):
    prediction: dict[str, Any]
    transcript: list[dict[str, Any]]


class _Stopped(Exception):
    """Another episode has ended the run."""


def _play(settings: AgentSettings, play: Play, item: str, ask: Callable[..., Reply]) -> Played:
    conversation = Conversation(settings, item, ask)
    return Played(play(conversation), conversation.transcript)


class _Session:
    """The episodes that need new replies."""

    def __init__(self, settings: AgentSettings, play: Play, replies: Replies) -> None:
        self._settings = settings
        self._play = play
        self._replies = replies
        self._client = Function(settings.function) if settings.function else Server(settings)
        self._stop = threading.Event()
        self._in_a_row = 0
        self.played: dict[str, Played] = {}
        self.errors: dict[str, Exception] = {}

    def _send(self, request: dict[str, Any]) -> Reply:
        if self._stop.is_set():
            raise _Stopped
        reply = self._client(request)
        self._in_a_row = 0
        return reply

    def _ask(self, messages: Messages, right: str) -> Reply:
        return self._replies.get(messages, self._send)

    def _episode(self, item: str) -> None:
        if self._stop.is_set():
            return
        try:
            with suppress(_Stopped):
                self.played[item] = _play(self._settings, self._play, item, self._ask)
        except Exception as error:
            self.errors[item] = error
            self._in_a_row += 1
            if self._in_a_row >= _FAILURES_IN_A_ROW or not isinstance(error, ServerError):
                self._stop.set()

    def run(self, items: Collection[str]) -> None:
        with (
            closing(self._client),
            ThreadPoolExecutor(self._settings.concurrency) as pool,
            progress(self._settings.name, len(items), "episode") as bar,
        ):
            try:
                for _ in pool.map(self._episode, items):
                    bar.update()
            finally:
                # Even after Ctrl-C the pool waits for the replies under way, which are paid for.
                self._stop.set()


def play_all(
    settings: AgentSettings, play: Play, items: Collection[str], replies: Replies
) -> list[Played]:
    """Return each item's prediction and transcript, or raise if any could not be finished."""
    played = {}
    # The kept replies are read first, so that the budget knows of them all before it lets more go.
    for item in items:
        with suppress(NotKept):
            played[item] = _play(settings, play, item, lambda messages, _: replies.get(messages))
    if waiting := [item for item in items if item not in played]:
        session = _Session(settings, play, replies)
        session.run(waiting)
        played |= session.played
        for error in session.errors.values():
            if not isinstance(error, ServerError):
                raise error
        if session.errors:
            raise ServerError(
                f"{listing(session.errors, 5)} failed, so nothing was scored. "
                f"{next(iter(session.errors.values()))}\n{len(played):,} of {len(items):,} items "
                "are finished, and every reply is kept: run it again to go on."
            )
    return [played[item] for item in items]


@dataclass
class Estimate:
    """The requests that are still to be made, if the agent does as the references do."""

    requests: int = 0
    prompt_tokens: int = 0


def estimate(
    settings: AgentSettings, play: Play, items: Collection[str], replies: Replies
) -> Estimate:
    """Play every item by its kept replies, and where there is none by the right one."""
    found = Estimate()

    def ask(messages: Messages, right: str) -> Reply:
        with suppress(NotKept):
            return replies.get(messages)
        found.requests += 1
        found.prompt_tokens += guessed_tokens(messages)
        return Reply(right)

    for item in items:
        _play(settings, play, item, ask)
    return found
