"""Templates, the messages that they make, and the conversation that those begin."""

import base64
import math
import re
import uuid
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_text
from wayword.training.agent.client import Messages, Reply
from wayword.training.agent.settings import TEMPLATES, AgentSettings

_PACKAGED = Path(__file__).with_name("templates")
MAX_PROMPT = 4_000_000
"""The most characters of a prompt, which is about a million tokens."""

Render = Callable[[str, str, int], bytes]
"""Gives the JPEG of a scan's viewpoint's view."""
Answer = TypeVar("Answer")


class CaptionedView(NamedTuple):
    """One view. In a template it prints as its caption."""

    scan: str
    viewpoint: str
    view: int
    caption: str

    def __str__(self) -> str:
        return self.caption


class Prompt(NamedTuple):
    messages: Messages
    text: str
    """What a transcript keeps: all the words, and where each image stood."""
    actions: Any
    """The template's own ``actions``, if it set any."""


def template_file(name: str) -> Path:
    """Return a packaged template by its name, or else a user's by its path."""
    file = _PACKAGED / f"{name}.jinja" if name in TEMPLATES else Path(name).expanduser()
    if not file.is_file():
        raise WaywordError(f"The template {name} is no file, nor one of {listing(TEMPLATES)}.")
    return file


class _Sandbox(SandboxedEnvironment):
    """Templates are passed between people, so one must not run code, or fill the memory."""

    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, Sized) else abs(side) for side in (left, right)]
        if (math.pow(*sizes) if operator == "**" else math.prod(sizes)) > MAX_PROMPT:
            raise OverflowError(f"{operator} passes the limit of {MAX_PROMPT:,}")
        return super().call_binop(context, operator, left, right)


class Template:
    """A Jinja template. It may set ``system`` and ``actions``, and call ``image``."""

    def __init__(self, name: str, render: Render | None) -> None:
        self.name = name
        self._render = render
        self._checked = False
        self._mark = uuid.uuid4().hex  # which no instruction or caption can hold
        jinja = _Sandbox(undefined=StrictUndefined, trim_blocks=True)
        try:
            self._template = jinja.from_string(read_text(template_file(name)))
        except (TemplateError, RecursionError, SyntaxError) as error:
            line = getattr(error, "lineno", "?")
            raise WaywordError(f"The template {name}, line {line}: {error}") from None

    def _image_part(self, view: CaptionedView) -> dict[str, Any]:
        if self._render is None:
            raise WaywordError(
                f"The template {self.name} attaches views, and the recipe has no [images]."
            )
        jpeg = base64.b64encode(self._render(view.scan, view.viewpoint, view.view)).decode()
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{jpeg}"}}

    def _filled(self, values: dict[str, Any]) -> tuple[str, str, list[CaptionedView], Any]:
        """Return the system's message, the user's, the views marked in that, and the actions."""
        views: list[CaptionedView] = []

        def image(view: CaptionedView) -> str:
            views.append(CaptionedView(*view))
            return f"{self._mark}{len(views) - 1}{self._mark}"

        context, text = self._template.new_context(values | {"image": image}), ""
        try:
            for piece in self._template.root_render_func(context):
                text += piece
                if len(text) > MAX_PROMPT:
                    raise OverflowError(f"it prints over {MAX_PROMPT:,} characters")
            own = context.get_exported()
            actions = own.get("actions")
            if actions is not None:
                actions = list(actions) if isinstance(actions, Iterable) else [actions]
            return str(own.get("system", "")).strip(), text.strip(), views, actions
        except Exception as error:  # a template is a user's program, and may raise anything
            raise WaywordError(
                f"The template {self.name} fails: {str(error) or type(error).__name__}. It is "
                f"given {listing(values)}."
            ) from None

    def __call__(self, subject: str, **values: Any) -> Prompt:
        """Fill it in. The first prompt must depend on the value that ``subject`` names."""
        system, text, views, actions = self._filled(values)
        if not self._checked:
            other = self._filled(values | {subject: f"Other {values[subject]} too"})
            if other[:2] == (system, text):
                raise WaywordError(
                    f"The template {self.name} never prints the {subject}. Write "
                    f"{{{{ {subject} }}}} in it, with double braces."
                )
            self._checked = True
        pieces = re.split(f"{self._mark}(\\d+){self._mark}", text)
        parts, shown = [], ""
        for place, piece in enumerate(pieces):
            if place % 2:
                parts.append(self._image_part(view := views[int(piece)]))
                shown += f"[view {view.view} of {view.viewpoint}]"
            elif piece:
                parts.append({"type": "text", "text": piece})
                shown += piece
        messages = [{"role": "user", "content": parts if len(pieces) > 1 else shown}]
        if system:
            messages.insert(0, {"role": "system", "content": system})
            shown = f"{system}\n\n{shown}"
        return Prompt(messages, shown, actions)


def without_thinking(reply: str) -> str:
    """Drop the reasoning that some models write before their answer."""
    return reply.rpartition("</think>")[2]


@dataclass
class Conversation:
    """One item's requests and replies."""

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
