"""One item's requests and replies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from wayword.training.agent.client import Messages, Reply
from wayword.training.agent.prompts import Prompt
from wayword.training.agent.settings import AgentSettings

Answer = TypeVar("Answer")


def without_thinking(reply: str) -> str:
    """Drop the reasoning that some models write before their answer."""
    return reply.rpartition("</think>")[2]


@dataclass
class Conversation:
    settings: AgentSettings
    item: str
    ask: Callable[[Messages, str], tuple[Reply, str]]
    """Gives the reply to some messages, and their key. For estimates it is told the right one."""
    transcript: list[dict[str, Any]] = field(default_factory=list)

    def answer(
        self,
        prompt: Prompt,
        read: Callable[[str], Answer | None],
        reminder: str,
        right: str,
        **place: Any,
    ) -> Answer | None:
        """Ask, and ask once more if the reply cannot be read. ``place`` is for the transcript.

        A reply that the limit on tokens or a filter cut is never read, since its end is missing.
        """
        messages, shown = prompt.messages, prompt.text
        for _ in range(2):
            reply, request = self.ask(messages, right)
            found = None if reply.cut or reply.refusal else read(reply.text)
            cost = None
            if reply.prompt_tokens is not None and reply.reply_tokens is not None:
                cost = self.settings.cost(reply.prompt_tokens, reply.reply_tokens)
            self.transcript.append(
                {
                    "item": self.item,
                    **place,
                    "prompt": shown,
                    "reply": reply.text,
                    "action": found if isinstance(found, int) else None,
                    "readable": found is not None,
                    **{key: value for key, value in reply._asdict().items() if key != "text"},
                    "cost": cost,
                    "request": request,
                }
            )
            if found is not None:
                return found
            said = {"role": "assistant", "content": reply.text or "(nothing)"}
            messages = [*messages, said, {"role": "user", "content": reminder}]
            shown = reminder
        return None
