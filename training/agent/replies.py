"""Replies: keeping them by their requests, asking for new ones, and what may be spent on that."""

import logging
import math
import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wayword.features.support.errors import BudgetError, ServerError
from wayword.features.support.files import file_digest, fingerprint, publish_json, read_record
from wayword.features.support.registry import load_class, source_digest
from wayword.training.agent.client import Failure, Outcome, Reply, Request, limit_of
from wayword.training.agent.prompts import Messages, without_thinking
from wayword.training.agent.settings import AgentSettings
from wayword.training.agent.tuning_record import weights_digest

log = logging.getLogger(__name__)

_BYTES_PER_TOKEN = 3
"""Fewer than English needs, so that a guess errs on the high side."""
_IMAGE_TOKENS = 800
_LONGEST_WAIT = {"passing": 8, "rate limit": 60}
"""The seconds up to which the wait before a retry doubles. Most rate limits are by the minute."""
_LONGEST_DELAY = 600
"""A server that asks for a longer wait has a limit by the hour or the day."""

Send = Callable[[Request], Outcome]


class NotAsked(Exception):
    """No reply to a request is kept, and none is to be asked for."""


class LastingError(ServerError):
    """A failure that running again would not mend."""


def recipients(settings: AgentSettings) -> list[list[str | None]]:
    """Say who answers, since two servers may give one name to different models.

    New replies are kept under the first of these, and the other is its second spelling.
    """
    if settings.weights:
        return [["weights", weights_digest(settings.weights)]]
    if settings.function:
        named = [settings.server] if settings.server else []
        data = [file_digest(Path(name)) if os.path.isfile(name) else name for name in named]
        return [[settings.function, source_digest(load_class(settings.function)), *data]]
    address = settings.server or (settings.base_url or "").rstrip("/")
    usual = address.replace("//localhost:", "//127.0.0.1:")
    return [[usual], [usual.replace("//127.0.0.1:", "//localhost:")]]


def request_for(settings: AgentSettings, messages: Messages, limit: int | None) -> Request:
    """Return the body of a request, as it is kept. A server may be sent it in other words."""
    seed = None if settings.temperature == 0 else settings.seed
    body: Request = {"model": settings.model, "temperature": settings.temperature, "seed": seed}
    body |= settings.options | {"max_tokens": limit, "messages": messages}
    return {key: value for key, value in body.items() if value is not None}


def guessed_size(messages: Messages) -> tuple[int, int]:
    """Return a guess at the tokens of some messages, and the number of their images."""
    tokens = images = 0
    for message in messages:
        content = message["content"]
        for part in [{"text": content}] if isinstance(content, str) else content:
            tokens += len(part.get("text", "").encode(errors="replace")) // _BYTES_PER_TOKEN
            images += "text" not in part
    return tokens + images * _IMAGE_TOKENS, images


@dataclass(frozen=True)
class Tokens:
    prompts: int = 0
    replies: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.prompts + other.prompts, self.replies + other.replies)


def _reported(reply: Reply) -> Tokens:
    return Tokens(reply.prompt_tokens or 0, reply.reply_tokens or 0)


class Budget:
    """Lets a request go only if the budget covers the most that it and those under way may use.

    That is learnt from the replies so far: an image's tokens depend on the model, and some servers
    let thinking pass the limit. So the first request goes alone.
    """

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._spent = Tokens()
        self._most: Tokens | None = None
        """The most by which a prompt passed its guess, for each image, and the longest reply."""
        self._under_way: list[Tokens] = []
        self._changed = threading.Condition()

    def spend(self, tokens: Tokens) -> None:
        with self._changed:
            self._spent += tokens

    def spend_on(self, messages: Messages, reply: Reply) -> None:
        """Count a reply's tokens, by a guess where the server gave none."""
        guess, images = guessed_size(messages)
        asked, said = reply.prompt_tokens, reply.reply_tokens
        asked = guess if asked is None else asked
        said = guessed_size([{"content": reply.text}])[0] if said is None else said
        with self._changed:
            self._spent += Tokens(asked, said)
            if asked:
                most, excess = self._most or Tokens(), math.ceil((asked - guess) / (images or 1))
                self._most = Tokens(max(most.prompts, excess), max(most.replies, said))

    def _covers(self, request: Tokens) -> bool:
        settings, total = self._settings, sum(self._under_way, self._spent + request)
        if settings.has_budget and self._most is None and self._under_way:
            return False
        cost = settings.cost(total.prompts, total.replies)
        if settings.budget is not None and cost is not None and cost > settings.budget:
            return False
        limit = settings.token_budget
        return limit is None or total.prompts + total.replies <= limit

    @contextmanager
    def reserving(self, request: Request) -> Iterator[None]:
        guess, images = guessed_size(request["messages"])

        def needed() -> Tokens:
            most, limit = self._most or Tokens(), limit_of(request) or 0
            return Tokens(guess + most.prompts * (images or 1), max(limit, most.replies))

        with self._changed:
            self._changed.wait_for(lambda: self._covers(needed()) or not self._under_way)
            if not self._covers(reserved := needed()):
                cost = self._settings.cost(self._spent.prompts, self._spent.replies)
                raise BudgetError(
                    f"The run has used {self._spent.prompts + self._spent.replies:,} tokens"
                    f"{'' if cost is None else f', which cost {cost:.4g}'}, and another request of "
                    f"up to {reserved.prompts + reserved.replies:,} could pass its budget. Every "
                    "reply is kept: raise agent.budget or agent.token_budget, and run it again."
                )
            self._under_way.append(reserved)
        try:
            yield
        finally:
            with self._changed:
                self._under_way.remove(reserved)
                self._changed.notify_all()


@dataclass
class _Record:
    """The file of one request."""

    file: Path
    reply: Reply | None = None
    discarded: Tokens = field(default_factory=Tokens)
    """What the responses that were no reply used."""

    def save(self) -> None:
        reply = self.reply._asdict() if self.reply else {}
        publish_json(self.file, reply | {"discarded": vars(self.discarded)})

    def discard(self, reply: Reply) -> None:
        self.reply, self.discarded = None, self.discarded + _reported(reply)
        self.save()


def _cut_while_thinking(reply: Reply) -> bool:
    """Say whether a cut reply shows fewer characters than it had tokens."""
    shown = without_thinking(reply.text).partition("<think>")[0]
    return reply.cut and len(shown) < (reply.reply_tokens or 1)


class Replies:
    """One run's view of a folder with a small file for each request, which all runs share."""

    def __init__(self, settings: AgentSettings, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._budget = Budget(settings)
        self._recipients = recipients(settings)
        self._records: dict[str, _Record] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._thinks = False
        self._model: str | None = None
        self._logged: set[str] = set()
        self._kept_fingerprints: set[str] = set()
        self.stop = threading.Event()
        """Once this is set, nothing more is sent."""

    @property
    def any_kept(self) -> bool:
        return any(self._folder.glob("*/*.json"))

    def _other_model(self, reply: Reply, is_new: bool) -> Failure | None:
        """Hosted services rotate fingerprints, so only a change after steady kept ones counts."""
        way_on = "Serve the first again, or ask for all afresh under a new agent.server"
        self._model = self._model or reply.model
        if reply.model not in (None, self._model):
            said = f"answered as {self._model} and as {reply.model}, and two models make no score."
            return Failure("lasting", f"{said} {way_on}.")
        kept = self._kept_fingerprints
        if reply.fingerprint and not is_new:
            kept.add(reply.fingerprint)
        steady = len(kept) == 1 and not self._settings.same_model
        if steady and reply.fingerprint not in (None, *kept):
            said = f"had the system_fingerprint {min(kept)}, and now has {reply.fingerprint}."
            return Failure("lasting", f"{said} {way_on}. If it is one model, set agent.same_model.")
        return None

    def _error(self, failure: Failure) -> ServerError:
        kind = LastingError if failure.kind == "lasting" else ServerError
        return kind(f"{self._settings.function or self._settings.base_url} {failure.message}")

    def _record(self, key: str, request: Request) -> _Record:
        """Return a request's record. The first time, all that it holds is charged to the budget."""
        if key in self._records:
            return self._records[key]
        names = key, *(fingerprint(other, request) for other in self._recipients[1:])
        files = [self._folder / f"{name[:2]}/{name}.json" for name in names]
        file = next(filter(Path.exists, files), files[0])
        kept = read_record(file) or {}
        record = _Record(file, None, Tokens(**kept.pop("discarded", {})))
        reply = Reply(**kept)
        if kept and (self._settings.function or not reply.is_void):
            if failure := self._other_model(reply, is_new=False):
                raise self._error(failure)
            record.reply = reply
            self._budget.spend_on(request["messages"], reply)
        else:
            record.discarded += _reported(reply)
        self._budget.spend(record.discarded)
        return self._records.setdefault(key, record)

    def _ask(self, request: Request, record: _Record, send: Send) -> None:
        """The one loop of retries. Whatever a response used is charged, and kept."""
        retries = 0
        while True:
            with self._budget.reserving(request):
                if self.stop.is_set():
                    raise NotAsked
                reply, failure = send(request)
                if (failure := failure or self._other_model(reply, is_new=True)) is None:
                    record.reply = reply
                    record.save()
                    return self._budget.spend_on(request["messages"], reply)
                if reply.text or _reported(reply) != Tokens():
                    record.discard(reply)
                    self._budget.spend_on(request["messages"], reply)
                if failure.kind == "lasting":
                    self.stop.set()
            if failure.kind == "adapted":
                continue
            hopeless = failure.kind not in _LONGEST_WAIT or failure.delay > _LONGEST_DELAY
            if hopeless or retries == self._settings.retries:
                raise self._error(failure)
            if failure.kind not in self._logged:
                self._logged.add(failure.kind)
                log.warning("%s It is asked again.", self._error(failure))
            wait = max(failure.delay, min(0.5 * 2**retries, _LONGEST_WAIT[failure.kind]))
            self.stop.wait(wait * random.uniform(1, 1.25))
            retries += 1

    def get(
        self, messages: Messages, send: Send | None = None, state: object = None
    ) -> tuple[Reply, str]:
        """Return the kept reply to some messages, or else ``send`` them and keep the new one.

        Its tokens are those of all the responses that it took. Its record's key comes with it.
        ``state`` is whatever else the reply depends on.
        """
        requests = [request_for(self._settings, messages, limit) for limit in self._settings.limits]
        if state:
            requests = [request | {"state": state} for request in requests]
        keys = [fingerprint(self._recipients[0], request) for request in requests]
        # Two episodes that ask the same must pay once, and get the same.
        with self._locks.setdefault(keys[0], threading.Lock()):
            records = list(map(self._record, keys, requests))
            while True:
                first = records[0].reply
                place = 0 if first and not _cut_while_thinking(first) else -1
                if reply := records[place].reply:
                    break
                if send is None:
                    raise NotAsked
                # Once a model has needed the higher limit, the lower one would only waste tokens.
                self._thinks |= first is not None
                place = -1 if self._thinks else 0
                self._ask(requests[place], records[place], send)
        if reply.prompt_tokens is not None and reply.reply_tokens is not None:
            used = sum((r.discarded + _reported(r.reply or Reply()) for r in records), Tokens())
            reply = reply._replace(prompt_tokens=used.prompts, reply_tokens=used.replies)
        return reply, keys[place]

    def forget(self, key: str) -> None:
        """Discard a reply, so that a mended server is asked again. Its tokens still count."""
        if reply := self._records[key].reply:
            self._records[key].discard(reply)
