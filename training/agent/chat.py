"""One episode of an LLM agent, as a chat. Evaluation, export and training all step this."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from wayword.features.episodes import Episode
from wayword.features.support.errors import WaywordError, excerpt
from wayword.training.agent.prompts import Messages, Prompt

if TYPE_CHECKING:
    from wayword.scoring import Scorer


class Chat:
    """Send ``messages`` to a model, and give its reply to :meth:`step`, until ``done``.

    Chats share nothing that they change, so each may be stepped by a thread of its own. A copy or a
    pickle holds only the replies, and plays them again.
    """

    terse = False
    """Whether the model is asked for one of ``options`` and nothing else."""

    def __init__(self, chats: "Chats", item: str) -> None:
        self.id, self.done = item, False
        self.prompt = ""
        """The text that the model was last sent, as a transcript shows it."""
        self.route: Episode = chats.items[item]
        """The dataset's route, which the model is not shown."""
        self._chats = chats
        self._messages: Messages = []
        self._said: list[tuple[str, bool]] = []
        self._reminded = False

    @property
    def messages(self) -> Messages:
        """What to send now. Once it is done, they end with the last reply."""
        return [dict(message) for message in self._messages]

    @property
    def options(self) -> list[str]:
        """The replies that the model may choose among, if it must choose. The first is to stop."""
        return []

    @property
    def teacher(self) -> str | None:
        """The right reply. None once it is done, and where the split does not give it."""
        raise NotImplementedError

    @property
    def prediction(self) -> dict[str, Any]:
        """What it has done so far, as an entry of a file that the scorer reads."""
        raise NotImplementedError

    @property
    def position(self) -> dict[str, Any]:
        """Where the next reply belongs in a transcript."""
        return {"step": 0}

    @property
    def state(self) -> list[Any]:
        """All that it holds besides its messages, as JSON."""
        return [self.id, vars(self.route), self._said]

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The benchmark's own metrics of this episode, unscaled."""
        if not self.done:
            raise WaywordError(f"{self.id} has no metrics yet. Step it until it is done.")
        return self._chats.score(self)

    def step(self, reply: str, whole: bool = True) -> int | str | None:
        """Act on a reply, and return what was read in it: a choice, or an instruction.

        One that is unreadable, or not ``whole``, gives None and is asked for once more. After a
        second the episode is done.
        """
        if self.done:
            raise WaywordError(f"{self.id} is done, and takes no more replies.")
        if not isinstance(reply, str):
            raise WaywordError(f"Give {self.id} the reply's text, not {excerpt(reply)}.")
        found = self._read(reply) if whole else None
        self._said.append((reply, whole))
        self._messages.append({"role": "assistant", "content": reply or "(nothing)"})
        if found is not None:
            self._act(found, reply)
        elif self._reminded:
            self.done = True
        else:
            self.prompt = self._reminder()
            self._messages.append({"role": "user", "content": self.prompt})
        self._reminded = found is None
        return found

    def _ask(self, prompt: Prompt) -> None:
        if prompt.grows and self._messages:
            self._messages.append(prompt.messages[-1])
            self.prompt = prompt.text
        else:
            self._messages, self.prompt = prompt.messages, prompt.whole_text

    def _read(self, reply: str) -> int | str | None:
        raise NotImplementedError

    def _act(self, found: Any, reply: str) -> None:
        """Ask the next question, or be done."""
        raise NotImplementedError

    def _reminder(self) -> str:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return _replayed, (self._chats, self.id, list(self._said))

    def __repr__(self) -> str:
        return f"<Chat {self.id}: {len(self._said)} replies{', done' if self.done else ''}>"


def _replayed(chats: "Chats", item: str, said: list[tuple[str, bool]]) -> Chat:
    chat = chats.episode(item)
    for reply, whole in said:
        chat.step(reply, whole)
    return chat


class Chats:
    """The episodes of a split under one template. ``items`` has each one's route, by its id."""

    chat: type[Chat]
    new_scorer: Callable[[], "Scorer"]
    reopen: Callable[[], tuple[Any, ...]]
    """Says how another process opens the same chats, as ``__reduce__`` does."""

    def __init__(self, items: Mapping[str, Episode]) -> None:
        self.items = items
        self._scoring = threading.Lock()

    @property
    def ids(self) -> list[str]:
        """A follower's instructions, or a speaker's paths, in the split's order."""
        return list(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def episode(self, item: str) -> Chat:
        """Start an episode. Each call gives a new one."""
        if not isinstance(item, str) or item not in self.items:
            raise WaywordError(
                f"Give one of this split's ids, such as {self.ids[0]!r}, not {excerpt(item)}."
            )
        return self.chat(self, item)

    @cached_property
    def _scorer(self) -> "Scorer":
        return self.new_scorer()

    def score(self, chat: Chat) -> dict[str, float]:
        given = chat.prediction
        with self._scoring:
            rewards = self._scorer.rewards([chat.route.path_id], [given.get("text", given)])
        return {name: float(values[0]) for name, values in rewards.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reopen()

    def __deepcopy__(self, _: object) -> Self:
        return self
