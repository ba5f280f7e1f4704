"""The HTML file: the template, with its styles, scripts and data inside it."""

import base64
import gzip
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from wayword.workflows.tabular import to_json

_ASSETS = Path(__file__).parent / "assets"
# The charts are our own SVG: with keyboard, touch and bands, a plotting library needs as much code.
# They run as one script, so each may use those before it.
_SCRIPTS = (
    *("common", "address", "paired", "leaderboard", "chart", "curves"),
    *("map", "texts", "speaker", "policy", "agent", "items", "main"),
)


def pack(value: Any) -> str:
    """Return JSON, gzipped, as base64.

    No text of a user's can then end the element that holds it, and the browser parses a block
    only when it is looked at.
    """
    return base64.b64encode(gzip.compress(to_json(value).encode(), 6, mtime=0)).decode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def render_page(title: str, note: str, blocks: Mapping[str, str]) -> bytes:
    """Return the page, whose policy lets the browser fetch nothing and run only our script."""
    style, script = _asset("style.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        _asset("page.html")
    )
    return template.render(
        title=title,
        note=note,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        blocks=blocks,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    ).encode(errors="replace")
