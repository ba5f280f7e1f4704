"""Who may ask the server for what, and how often."""

import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from wayword.features.support.errors import WaywordError

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MAX_BODY = 32 << 10
"""Bytes."""
RATE, BURST = 30, 300
"""The requests that one client may make each second, and at once."""
_MOST_CLIENTS = 10_000


@dataclass(frozen=True)
class Site:
    """Where the server is reached."""

    origin: str | None
    """Such as ``https://lab.example``. None if only this machine can reach the server."""
    secret: str

    @classmethod
    def at(cls, host: str, port: int, url: str | None, secret: str) -> "Site":
        """``url`` is the address that people open, if that is not the one that it listens on."""
        if url is None and host in ("0.0.0.0", "::", ""):
            raise WaywordError(f"Say with --url what people open, such as http://my-host:{port}.")
        if url is None and host in LOOPBACK:
            return cls(None, secret)
        name = f"[{host}]" if ":" in host else host
        parts = urlsplit((url or f"http://{name}:{port}").lower().rstrip("/"))
        if parts.scheme not in ("http", "https") or not parts.hostname or any(parts[2:]):
            raise WaywordError(f"--url takes an address such as https://lab.example, not {url}.")
        # A browser leaves out its scheme's usual port.
        usual = ":80" if parts.scheme == "http" else ":443"
        return cls(f"{parts.scheme}://{parts.netloc.removesuffix(usual)}", secret)

    @property
    def root(self) -> str:
        """The page's path."""
        return f"/{self.secret}/" if self.origin else "/"

    def knows(self, host: str) -> bool:
        """Say whether a Host header names this server. A tunnel or a proxy may use any port."""
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        own = urlsplit(self.origin).hostname if self.origin else None
        return name.lower().strip("[]") in (*LOOPBACK, own)


class Guard:
    """Refuses a request before the application reads it.

    ``known`` says whether a token is a participant's. Each of those has a rate of their own,
    since a proxy gives them all one address.
    """

    def __init__(self, app: ASGIApp, site: Site, known: Callable[[str], bool]) -> None:
        self._app, self._site, self._known = app, site, known
        self._due: dict[str, float] = {}
        """By client: when it will have its whole burst again."""

    def _is_too_fast(self, request: Request) -> bool:
        token, now = request.query_params.get("you", ""), time.monotonic()
        client = token if self._known(token) else str(request.client and request.client.host)
        if len(self._due) > _MOST_CLIENTS:
            self._due = {name: due for name, due in self._due.items() if due > now}
        if (due := max(self._due.get(client, now), now) + 1 / RATE) > now + BURST / RATE:
            return True
        self._due[client] = due
        return False

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path, root = request.headers, request.scope["path"], self._site.root
        if not self._site.knows(host := headers.get("host", "")):
            return 403, "This server has another name. Start it with --url to use this one."
        # Another site may link to the page, and do nothing else.
        linked = headers.get("sec-fetch-mode") == "navigate" and path == root
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not linked
        if foreign or headers.get("origin") not in (None, f"http://{host}", self._site.origin):
            return 403, "This server answers only its own page."
        if not hmac.compare_digest(path[: len(root)].encode(errors="replace"), root.encode()):
            return 403, "Open the whole link that you were given."
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
            return 413, f"A request must state its length, of at most {MAX_BODY:,} bytes."
        return (
            (429, "That is too many requests. Wait a moment.")
            if self._is_too_fast(request)
            else None
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(Request(scope)):
            await refused(*refusal)(scope, receive, send)
        else:
            inner = {**scope, "path": scope["path"][len(self._site.root) - 1 :]}
            await self._app(inner, receive, send)


def refused(status: int, reason: str) -> Response:
    return JSONResponse({"error": reason}, status)
