"""The HTML file: the template, with its styles, scripts and data inside it."""

import base64
import gzip
import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from wayword.workflows.tabular import to_json

ASSETS = Path(__file__).parent / "assets"
# The charts are our own SVG: with keyboard, touch and bands, a plotting library needs as much code.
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


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def fill_page(styles: Sequence[Path], scripts: Sequence[Path], **values: Any) -> tuple[bytes, str]:
    """Return the template with its styles and scripts inside, and a policy that allows only them.

    The scripts run as one, so each may use those before it.
    """
    style, script, template = (
        "\n".join(file.read_text(encoding="utf-8") for file in files)
        for files in (styles, scripts, [ASSETS / "page.html"])
    )
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    policy += "; connect-src 'self'; img-src 'self' data:" if values["served"] else ""
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    filled = page.render(style=style, script=script, policy=policy, **values)
    return filled.encode(errors="replace"), policy


def render_page(title: str, note: str, blocks: Mapping[str, str]) -> bytes:
    """Return the report, whose policy lets the browser fetch nothing."""
    page, _ = fill_page(
        [ASSETS / "style.css"],
        [ASSETS / f"{name}.js" for name in _SCRIPTS],
        served=False,
        title=title,
        views=("leaderboard", "items", "compare", "training"),
        note=note,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        blocks=blocks,
    )
    return page
