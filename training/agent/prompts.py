"""Templates, and the messages that they make."""

import base64
import math
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, TemplateError
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import SandboxedEnvironment

from wayword.features.language.caption_words import content_words
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_text
from wayword.training.agent.settings import TEMPLATES, AgentSettings
from wayword.training.agent.tuning_record import RECORD, tuning_record, weights_folder

_PACKAGED = Path(__file__).with_name("templates")
MAX_PROMPT = 4_000_000
"""The most characters of a prompt, which is about a million tokens."""

Render = Callable[[str, str, int], bytes]
"""Gives the JPEG of a scan's viewpoint's view."""
Messages = list[dict[str, Any]]


@lru_cache(1 << 16)
def _words(caption: str) -> str:
    return " ".join(content_words(caption))


class CaptionedView(NamedTuple):
    """One view. In a template it prints as its caption."""

    scan: str
    viewpoint: str
    view: int
    caption: str

    def __str__(self) -> str:
        return self.caption

    @property
    def words(self) -> str:
        """Its caption's content words, which are about half of them."""
        return _words(self.caption)


class Prompt(NamedTuple):
    messages: Messages
    text: str
    """The words of the user's message, and where each image stood."""
    actions: Any = None
    """The template's own ``actions``, if it set any."""
    grows: bool = False
    """Whether the user's message is added to the chat so far, and does not replace it."""

    @property
    def whole_text(self) -> str:
        system = self.messages[0]["content"] if len(self.messages) > 1 else None
        return f"{system}\n\n{self.text}" if system else self.text


def template_file(name: str) -> Path:
    """Return a packaged template by its name, or else a user's by its path."""
    file = _PACKAGED / f"{name}.jinja" if name in TEMPLATES else Path(name).expanduser()
    if not file.is_file():
        raise WaywordError(f"The template {name} is no file, nor one of {listing(TEMPLATES)}.")
    return file


def template_text(name: str) -> str:
    """Read a template. A tuned model's folder stands for the one that it was tuned on."""
    if name not in TEMPLATES and (record := tuning_record(Path(name).expanduser())):
        return record.template
    return read_text(template_file(name))


def template_name(settings: AgentSettings) -> str:
    """Name an agent's template. That of weights is recorded or given, since a guess would score."""
    if settings.template or not settings.weights:
        return settings.template or {"follower": "steps", "speaker": "describe"}[settings.role]
    if tuning_record(folder := weights_folder(settings.weights)) is None:
        raise WaywordError(
            f"{settings.weights} has no {RECORD}, so it does not say which prompt it was tuned on. "
            "Copy in the record that `wayword export-chats` wrote, or name a template, as in "
            "--set agent.template=short."
        )
    return str(folder)


class _Sandbox(SandboxedEnvironment):
    """Templates are passed between people, so one must not run code, or fill the memory."""

    intercepted_binops = frozenset(("*", "**"))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The fields of a record are plain data, and checking each would take most of a step.
        if attribute in getattr(obj, "__match_args__", ()):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, Sized) else abs(side) for side in (left, right)]
        if (math.pow(*sizes) if operator == "**" else math.prod(sizes)) > MAX_PROMPT:
            raise OverflowError(f"{operator} passes the limit of {MAX_PROMPT:,}")
        return super().call_binop(context, operator, left, right)


class Template:
    """A Jinja template. It may set ``system``, ``actions`` and ``grows``, and call ``image``."""

    def __init__(self, name: str, renderer: Callable[[], Render | None] = lambda: None) -> None:
        """``renderer`` is called only if the template attaches pictures."""
        self.name = name
        self._checked = False
        self._mark = uuid.uuid4().hex  # which no instruction or caption can hold
        jinja = _Sandbox(undefined=StrictUndefined, trim_blocks=True)
        try:
            self._template = jinja.from_string(text := template_text(name))
            self.reads = find_undeclared_variables(jinja.parse(text))
            """The names of the values that it uses."""
        except (TemplateError, RecursionError, SyntaxError) as error:
            line = getattr(error, "lineno", "?")
            raise WaywordError(f"The template {name}, line {line}: {error}") from None
        self._globals = dict(self._template.globals)
        self._render = renderer() if "image" in self.reads else None

    def _image_part(self, view: CaptionedView) -> dict[str, Any]:
        if self._render is None:
            raise WaywordError(
                f"The template {self.name} attaches views, and the recipe has no [images]."
            )
        jpeg = base64.b64encode(self._render(view.scan, view.viewpoint, view.view)).decode()
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{jpeg}"}}

    def _filled(self, values: dict[str, Any]) -> tuple[str, list[CaptionedView], dict[str, Any]]:
        """Return the user's message, the views that are marked in it, and what the template set."""
        views: list[CaptionedView] = []

        def image(view: CaptionedView) -> str:
            views.append(CaptionedView(*view))
            return f"{self._mark}{len(views) - 1}{self._mark}"

        template, text = self._template, ""
        jinja, given = template.environment, {**self._globals, **values, "image": image}
        context = jinja.context_class(jinja, given, self.name, template.blocks)
        try:
            for piece in template.root_render_func(context):
                text += piece
                if len(text) > MAX_PROMPT:
                    raise OverflowError(f"it prints over {MAX_PROMPT:,} characters")
            own = context.get_exported()
            own["system"], actions = str(own.get("system", "")).strip(), own.get("actions")
            if actions is not None and not isinstance(actions, Mapping):
                own["actions"] = list(actions) if isinstance(actions, Iterable) else [actions]
            return text.strip(), views, own
        except Exception as error:  # a template is a user's program, and may raise anything
            raise WaywordError(
                f"The template {self.name} fails: {str(error) or type(error).__name__}. It is "
                f"given {listing(values)}."
            ) from None

    def __call__(self, subject: str, **values: Any) -> Prompt:
        """Fill it in. The first prompt must depend on the value that ``subject`` names."""
        text, views, own = self._filled(values)
        if not self._checked:
            other, _, others = self._filled(values | {subject: f"Other {values[subject]} too"})
            if (other, others["system"]) == (text, own["system"]):
                raise WaywordError(
                    f"The template {self.name} never prints the {subject}. Write "
                    f"{{{{ {subject} }}}} in it, with double braces."
                )
            self._checked = True
        content, text = self._with_images(text, views) if views else (text, text)
        messages = [{"role": "system", "content": own["system"]}] if own["system"] else []
        messages.append({"role": "user", "content": content})
        return Prompt(messages, text, own.get("actions"), bool(own.get("grows")))

    def _with_images(self, text: str, views: list[CaptionedView]) -> tuple[Any, str]:
        """Return a marked text as a message's content, and as a transcript shows it."""
        pieces = re.split(f"{self._mark}(\\d+){self._mark}", text)
        parts, shown = [], ""
        for place, piece in enumerate(pieces):
            if place % 2:
                parts.append(self._image_part(view := views[int(piece)]))
                shown += f"[view {view.view} of {view.viewpoint}]"
            elif piece:
                parts.append({"type": "text", "text": piece})
                shown += piece
        return parts if len(pieces) > 1 else shown, shown


def without_thinking(reply: str) -> str:
    """Drop the reasoning that some models write before their answer."""
    return reply.rpartition("</think>")[2]
