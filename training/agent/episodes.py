"""Running every item of a split, each at its own pace, or estimating what that would cost."""

import logging
import statistics
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from wayword.features.support.errors import ServerError, excerpt, listing
from wayword.features.support.progress import progress
from wayword.training.agent.chat import Chat, Chats
from wayword.training.agent.client import Function, Server, takes_episode
from wayword.training.agent.replies import LastingError, NotAsked, Replies, guessed_size
from wayword.training.agent.settings import AgentSettings

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 3
"""After this many, the fault is taken to be the server's and not the prompts', and all stop."""
_GRACE_EPISODES = 8
"""How many more episodes are taken to end well, before most can be said not to."""
_MOST_UNREAD = 50
"""After this many episodes without one readable reply, no more are paid for."""

Row = dict[str, Any]


def _silence(last: Row) -> str | None:
    """If an episode ended because the model could not answer at all, say why, and what to do."""
    if last["cut"]:
        return "was cut at the limit on tokens. Raise agent.max_tokens"
    if last["refusal"]:
        return f"was refused: {excerpt(last['refusal'], 300)}. Check the server's filter"
    if not last["reply"].strip():
        return "had no content. Check that the server does not give it as reasoning_content"
    return None


class EpisodeRunner:
    """The items of one split, played by one agent."""

    def __init__(
        self, settings: AgentSettings, chats: Chats, items: Sequence[str], replies: Replies
    ) -> None:
        self._settings, self._chats, self.items, self._replies = settings, chats, items, replies
        self._takes_episode = bool(settings.function and takes_episode(settings.function))
        self._predictions: dict[str, Row] = {}
        self._transcripts: dict[str, list[Row]] = {item: [] for item in items}
        self._silences: list[str] = []
        self._errors: dict[str, Exception] = {}
        self._failed_in_a_row = 0
        self._any_readable = False
        self._no_score: str | None = None

    def _step(self, chat: Chat, send: Any = None) -> None:
        """Give a chat its kept reply, or else one that is sent for."""
        state = chat.state if self._takes_episode else None
        send = partial(send, chat=chat) if send and state else send
        reply, request = self._replies.get(chat.messages, send, state)
        row = {"item": chat.id, **chat.position, "prompt": chat.prompt, "reply": reply.text}
        # A reply that the limit on tokens or a filter cut is never read, since its end is missing.
        found = chat.step(reply.text, whole=not (reply.cut or reply.refusal))
        row |= {"action": found if chat.options else None, "readable": found is not None}
        row |= {key: value for key, value in reply._asdict().items() if key != "text"}
        cost = None
        if reply.prompt_tokens is not None and reply.reply_tokens is not None:
            cost = self._settings.cost(reply.prompt_tokens, reply.reply_tokens)
        (rows := self._transcripts[chat.id]).append(row | {"cost": cost, "request": request})
        if chat.done:
            self._any_readable |= any(row["readable"] for row in rows)
            self._predictions[chat.id], self._failed_in_a_row = chat.prediction, 0
            self._silences += filter(None, [_silence(rows[-1])])

    def _episode(self, item: str, send: Function | Server | None = None) -> Chat:
        chat, self._transcripts[item] = self._chats.episode(item), []
        with suppress(NotAsked):
            while not chat.done:
                self._step(chat, send)
        return chat

    def _why_no_score(self) -> str | None:
        """Say why the episodes so far show a fault of the server or the set-up, if they do."""
        ended, total = len(self._predictions), len(self.items)
        # A refused episode ends sooner than others, so those under way count as answered.
        seen = ended + max(self._settings.concurrency, _GRACE_EPISODES)
        if 2 * len(self._silences) > min(seen, total):
            return (
                f"The model gave no answer in {len(self._silences):,} of {ended:,} episodes, so "
                f"nothing was scored. Its reply {statistics.mode(self._silences)}."
            )
        if ended and ended >= min(_MOST_UNREAD, total) and not self._any_readable:
            reply = self._transcripts[list(self._predictions)[-1]][0]["reply"]
            return (
                f"No reply could be read in {ended:,} episodes, so nothing was scored. One is "
                f"{excerpt(reply, 200)}. Change agent.template, or the model."
            )
        return None

    def _new_episode(self, send: Function | Server, item: str) -> None:
        if self._replies.stop.is_set():
            return
        try:
            self._episode(item, send)
        except Exception as error:
            self._errors[item] = error
            self._failed_in_a_row += 1
            if type(error) is not ServerError or self._failed_in_a_row >= _FAILURES_IN_A_ROW:
                self._replies.stop.set()
        if why := self._why_no_score():
            self._no_score = why  # which is final, however those under way may end
            self._replies.stop.set()

    def _ask(self, items: Collection[str]) -> None:
        settings = self._settings
        client = Function(settings.function) if settings.function else Server(settings)
        with (
            closing(client),
            # Unlike an executor's, this pool's threads do not keep the process from exiting.
            ThreadPool(min(settings.concurrency, len(items))) as pool,
            progress(settings.name, len(items), "episode") as bar,
        ):
            ended = pool.imap_unordered(partial(self._new_episode, client), items)
            try:
                for _ in ended:
                    bar.update()
            except KeyboardInterrupt:
                self._replies.stop.set()
                log.warning("Waiting for the replies under way, to keep them. Ctrl-C leaves now.")
                list(ended)
                raise

    def _ask_weights(self, items: Sequence[str]) -> None:
        """Step each batch's chats together, so that the model can keep what it has read of them."""
        from wayword.training.agent.chat_model import load_chat_model

        settings = self._settings
        model, size = load_chat_model(settings), settings.concurrency
        with progress(settings.name, len(items), "episode") as bar:
            for start in range(0, len(items), size):
                chats = list(map(self._episode, items[start : start + size]))
                while waiting := [chat for chat in chats if not chat.done]:
                    for chat, reply in zip(waiting, model.answer(waiting), strict=True):
                        self._step(chat, lambda _, reply=reply: (reply, None))
                bar.update(len(chats))
                if self._why_no_score():
                    return

    def read_kept(self) -> None:
        """Play as far as the kept replies go, so that the budget knows of them all."""
        for item in self.items:
            self._episode(item)

    def finish(self) -> tuple[list[Row], list[Row]]:
        """Return the items' predictions and their transcript, unless they would make no score."""
        self.read_kept()
        waiting = [item for item in self.items if item not in self._predictions]
        if waiting and not self._why_no_score():
            (self._ask_weights if self._settings.weights else self._ask)(waiting)
        for error in self._errors.values():
            if isinstance(error, LastingError):
                raise ServerError(f"{error}\nEvery reply is kept, and nothing was scored.")
            if not isinstance(error, ServerError):
                raise error
        if why := self._why_no_score() or self._no_score:
            for row in (row for rows in self._transcripts.values() for row in rows[-2:]):
                if not (row["readable"] or row["cut"]):
                    self._replies.forget(row["request"])
            raise ServerError(why)
        if self._errors:
            raise ServerError(
                f"{listing(self._errors, 5)} failed, so nothing was scored. "
                f"{next(iter(self._errors.values()))}\n{len(self._predictions):,} of "
                f"{len(self.items):,} items are finished, and every reply is kept: run it again "
                "to go on."
            )
        transcript, paid = [row for rows in self._transcripts.values() for row in rows], set()
        for row in transcript:
            if (request := row.pop("request")) in paid:  # an earlier item asked the very same
                row |= {name: row[name] and 0 for name in ("prompt_tokens", "reply_tokens", "cost")}
            paid.add(request)
        return [self._predictions[item] for item in self.items], transcript

    def estimate(self) -> tuple[int, int]:
        """Count the new requests and their prompts' tokens, if it does as the references do."""
        requests = tokens = 0
        start = self._episode if self._replies.any_kept else self._chats.episode
        for chat in map(start, self.items):
            while not chat.done:
                requests, tokens = requests + 1, tokens + guessed_size(chat.messages)[0]
                chat.step(chat.teacher or next(iter(chat.options), "Any instruction."))
        return requests, tokens
