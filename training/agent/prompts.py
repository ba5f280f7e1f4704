"""Templates, and the messages that they make."""

import base64
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_text
from wayword.training.agent.client import Messages

_PACKAGED = Path(__file__).with_name("templates")

Render = Callable[[str, str, int], bytes]
"""Gives the JPEG of a scan's viewpoint's view."""


class Sight(NamedTuple):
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
    packaged = {file.stem: file for file in sorted(_PACKAGED.glob("*.jinja"))}
    file = packaged.get(name) or Path(name).expanduser()
    if not file.is_file():
        raise WaywordError(f"The template {name} is no file, nor one of {listing(packaged)}.")
    return file


class Template:
    """A Jinja template. It may set ``system`` and ``actions``, and call ``image``."""

    def __init__(self, name: str, render: Render | None) -> None:
        self._name = name
        self._render = render
        # Templates are passed between people, so one must not be able to run code.
        jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
        try:
            self._template = jinja.from_string(read_text(template_file(name)))
        except TemplateError as error:
            line = getattr(error, "lineno", "?")
            raise WaywordError(f"The template {self._name}, line {line}: {error}") from None

    def _image_part(self, sight: Sight) -> dict[str, Any]:
        if self._render is None:
            raise WaywordError(
                f"The template {self._name} attaches views, and the recipe has no [images]."
            )
        jpeg = base64.b64encode(self._render(sight.scan, sight.viewpoint, sight.view)).decode()
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{jpeg}"}}

    def __call__(self, **values: Any) -> Prompt:
        sights: list[Sight] = []
        mark = uuid.uuid4().hex  # which no instruction or caption can hold

        def image(sight: Sight) -> str:
            sights.append(Sight(*sight))
            return f"{mark}{len(sights) - 1}{mark}"

        try:
            module = self._template.make_module(values | {"image": image})
        except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise WaywordError(
                f"The template {self._name} fails: {error}. It is given {listing(values)}."
            ) from None
        pieces = re.split(f"{mark}(\\d+){mark}", str(module).strip())
        parts, shown = [], ""
        for place, piece in enumerate(pieces):
            if place % 2:
                parts.append(self._image_part(sight := sights[int(piece)]))
                shown += f"[view {sight.view} of {sight.viewpoint}]"
            elif piece:
                parts.append({"type": "text", "text": piece})
                shown += piece
        messages = [{"role": "user", "content": parts if len(pieces) > 1 else shown}]
        if system := str(getattr(module, "system", "")).strip():
            messages.insert(0, {"role": "system", "content": system})
            shown = f"{system}\n\n{shown}"
        return Prompt(messages, shown, getattr(module, "actions", None))
