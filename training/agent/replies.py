"""Replies, kept by the content of their requests, and what may be spent on new ones."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayword.features.support.errors import BudgetError
from wayword.features.support.files import fingerprint, publish_json, read_record
from wayword.training.agent.client import Messages, Reply, recipient, request_for
from wayword.training.agent.settings import AgentSettings

_BYTES_PER_TOKEN = 3
"""Fewer than English needs, so that a guess errs on the high side."""
_IMAGE_TOKENS = 800
_LONG_REPLY = 4096
"""What a reply is taken to need at most, where no limit is set."""

Send = Callable[[dict[str, Any]], Reply]


class NotKept(Exception):
    """No reply to a request is kept, and none is to be asked for."""


def guessed_tokens(messages: Messages) -> int:
    tokens = 0
    for message in messages:
        content = message["content"]
        for part in [{"text": content}] if isinstance(content, str) else content:
            is_text = "text" in part
            tokens += len(part["text"].encode()) // _BYTES_PER_TOKEN if is_text else _IMAGE_TOKENS
    return tokens


@dataclass(frozen=True)
class Tokens:
    prompts: float = 0
    replies: float = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.prompts + other.prompts, self.replies + other.replies)


def tokens_of(messages: Messages, reply: Reply) -> Tokens:
    """Return what a reply used, by the server's count, or else by a guess."""
    if reply.prompt_tokens is None or reply.reply_tokens is None:
        return Tokens(guessed_tokens(messages), guessed_tokens([{"content": reply.text}]))
    return Tokens(reply.prompt_tokens, reply.reply_tokens)


class Budget:
    """Lets a request go only if the budget covers the most that it and those under way may use."""

    def __init__(self, settings: AgentSettings, spent: Tokens) -> None:
        self._settings = settings
        self.spent = spent
        self._under_way: list[Tokens] = []
        self._changed = threading.Condition()

    def _covers(self, request: Tokens) -> bool:
        settings, total = self._settings, sum(self._under_way, self.spent + request)
        cost = settings.cost(total.prompts, total.replies)
        if settings.budget is not None and cost is not None and cost > settings.budget:
            return False
        limit = settings.token_budget
        return limit is None or total.prompts + total.replies <= limit

    def spend(self, tokens: Tokens) -> None:
        with self._changed:
            self.spent += tokens

    @contextmanager
    def reserving(self, messages: Messages) -> Iterator[None]:
        request = Tokens(guessed_tokens(messages), self._settings.max_tokens or _LONG_REPLY)
        with self._changed:
            self._changed.wait_for(lambda: self._covers(request) or not self._under_way)
            if not self._covers(request):
                cost = self._settings.cost(self.spent.prompts, self.spent.replies)
                raise BudgetError(
                    f"The run has used {self.spent.prompts + self.spent.replies:,.0f} tokens"
                    f"{'' if cost is None else f', which cost {cost:.4g}'}, and another reply "
                    "could pass its budget. Every reply is kept: raise agent.budget or "
                    "agent.token_budget, and run it again."
                )
            self._under_way.append(request)
        try:
            yield
        finally:
            with self._changed:
                self._under_way.remove(request)
                self._changed.notify_all()


class Replies:
    """A folder with a small file for each reply. Any number of runs may share it."""

    def __init__(self, settings: AgentSettings, folder: Path, budget: Budget) -> None:
        self._settings = settings
        self._folder = folder
        self.budget = budget
        self._recipient = recipient(settings)
        self._known: dict[str, Reply] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(self, messages: Messages, send: Send | None = None) -> Reply:
        """Return the kept reply to some messages, or else ``send`` them and keep the new one."""
        request = request_for(self._settings, messages)
        key = fingerprint(self._recipient, request)
        file = self._folder / key[:2] / f"{key}.json"
        # Two episodes that ask the same must pay once, and get the same.
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._known:
                return self._known[key]
            if record := read_record(file):
                reply = Reply(**record)
                self.budget.spend(tokens_of(messages, reply))
            elif send is None:
                raise NotKept
            else:
                with self.budget.reserving(messages):
                    reply = send(request)
                    publish_json(file, reply._asdict())
                    self.budget.spend(tokens_of(messages, reply))
            self._known[key] = reply
        return reply
