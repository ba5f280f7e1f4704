"""Running every item of a split, each at its own pace, or estimating what that would cost."""

import logging
import statistics
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from wayword.features.support.errors import ServerError, excerpt, listing
from wayword.features.support.progress import progress
from wayword.training.agent.client import Function, Messages, Reply, Server
from wayword.training.agent.prompts import Conversation
from wayword.training.agent.replies import LastingError, NotAsked, Replies, Send, guessed_size
from wayword.training.agent.settings import AgentSettings

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 3
"""After this many, the fault is taken to be the server's and not the prompts', and all stop."""
_GRACE_EPISODES = 8
"""How many more episodes are taken to end well, before most can be said not to."""
_MOST_UNREAD = 50
"""After this many episodes without one readable reply, no more are paid for."""

Row = dict[str, Any]
Play = Callable[[Conversation], Row]
"""Gives the prediction for a conversation's item."""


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
        self, settings: AgentSettings, play: Play, items: Collection[str], replies: Replies
    ) -> None:
        self._settings, self._play, self.items, self._replies = settings, play, items, replies
        self._predictions: dict[str, Row] = {}
        self._transcripts: dict[str, list[Row]] = {item: [] for item in items}
        self._silences: list[str] = []
        self._errors: dict[str, Exception] = {}
        self._failed_in_a_row = 0
        self._any_readable = False
        self._no_score: str | None = None

    def _episode(self, item: str, send: Send | None = None) -> None:
        conversation = Conversation(
            self._settings, item, lambda messages, _: self._replies.get(messages, send)
        )
        self._transcripts[item] = rows = conversation.transcript
        with suppress(NotAsked):
            prediction = self._play(conversation)
            self._any_readable |= any(row["readable"] for row in rows)
            self._predictions[item], self._failed_in_a_row = prediction, 0
            self._silences += filter(None, [_silence(rows[-1])])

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

    def _new_episode(self, send: Send, item: str) -> None:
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

    def read_kept(self) -> None:
        """Play as far as the kept replies go, so that the budget knows of them all."""
        for item in self.items:
            self._episode(item)

    def finish(self) -> tuple[list[Row], list[Row]]:
        """Return the items' predictions and their transcript, unless they would make no score."""
        self.read_kept()
        waiting = [item for item in self.items if item not in self._predictions]
        if waiting and not self._why_no_score():
            self._ask(waiting)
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
        tokens = []

        def ask(messages: Messages, right: str) -> tuple[Reply, str]:
            with suppress(NotAsked):
                return self._replies.get(messages)
            tokens.append(guessed_size(messages)[0])
            return Reply(right), ""

        for item in self.items:
            self._play(Conversation(self._settings, item, ask))
        return len(tokens), sum(tokens)
