"""Getting one reply: from a server of OpenAI's chat protocol, or from a user's function."""

import asyncio
import copy
import inspect
import ipaddress
import json
import os
import ssl
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from wayword.features.support.errors import ServerError, WaywordError, excerpt
from wayword.features.support.registry import load_class, source_digest
from wayword.training.agent.settings import AgentSettings

Messages = list[dict[str, Any]]


class Reply(NamedTuple):
    text: str
    cut: bool = False
    """Whether it ran into the limit on tokens."""
    prompt_tokens: int | None = None
    """None where the server, or a function, does not say."""
    reply_tokens: int | None = None


def request_for(settings: AgentSettings, messages: Messages) -> dict[str, Any]:
    """Return the body of a request."""
    body = {
        "model": settings.model,
        "temperature": settings.temperature,
        "max_tokens": settings.max_tokens,
        "seed": None if settings.temperature == 0 else settings.seed,
    }
    given = {key: value for key, value in body.items() if value is not None}
    return settings.options | given | {"messages": messages}


def recipient(settings: AgentSettings) -> list[str | None]:
    """Say who answers, since two servers may give one name to different models."""
    if settings.function:
        return [settings.function, source_digest(load_class(settings.function))]
    return [settings.server or (settings.base_url or "").rstrip("/")]


def check_recipient(settings: AgentSettings) -> None:
    if not (settings.function or (settings.model and settings.base_url)):
        raise WaywordError(
            "Say whom the agent asks: --set agent.model=NAME --set agent.base_url=ADDRESS, or "
            "--set agent.function=module:function."
        )


class Function:
    """A user's function, which several threads call at once."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._function = load_class(reference)

    def __call__(self, request: dict[str, Any]) -> Reply:
        try:
            text = self._function(copy.deepcopy(request["messages"]))
            if inspect.iscoroutine(text):
                text = asyncio.run(text)
        except Exception as error:
            raise ServerError(f"{self._reference} raised {error!r}.") from error
        if not isinstance(text, str):
            raise ServerError(f"{self._reference} must return text, not {excerpt(text)}.")
        return Reply(text)

    def close(self) -> None:
        """There is no connection to close."""


def _is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _parsed(body: str, max_tokens: int | None) -> Reply | None:
    """Return the reply in a response, or None if the server broke off."""
    try:
        response = json.loads(body)
        choice, usage = response["choices"][0], response.get("usage") or {}
        text, ending = choice["message"]["content"] or "", choice.get("finish_reason")
        counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
        prompt_tokens, reply_tokens = (None if n is None else int(n) for n in counts)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    if not isinstance(text, str) or ending in ("abort", "error"):
        return None
    # A reply that is cut below our own limit met one of the server's, such as a small context.
    if ending == "length" and max_tokens and reply_tokens is not None and reply_tokens < max_tokens:
        return None
    return Reply(text, ending == "length", prompt_tokens, reply_tokens)


class Server:
    """The official client, which retries rate limits and passing errors."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._key = os.environ.get(settings.key_variable, "").strip()
        # One pool of connections for all threads would be searched at every request.
        self._clients: dict[int, Any] = {}
        self._certificates = ssl.create_default_context()

    def _client(self) -> Any:
        import openai

        if (thread := threading.get_ident()) not in self._clients:
            address = str(self._settings.base_url)
            connection = openai.DefaultHttpxClient(
                verify=self._certificates,
                # A redirect, or a proxy before this machine's own server, is a place that the
                # user did not name.
                follow_redirects=False,
                trust_env=not _is_loopback(address),
            )
            self._clients[thread] = openai.OpenAI(
                base_url=address,
                api_key=self._key or "none",
                max_retries=self._settings.retries,
                timeout=self._settings.timeout,
                http_client=connection,
            )
        return self._clients[thread]

    def _without_key(self, text: str) -> str:
        """A server may repeat the key. A short one is a placeholder, and may be any word."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def __call__(self, request: dict[str, Any]) -> Reply:
        import openai

        for attempt in range(self._settings.retries + 1):
            time.sleep(min(0.25 * attempt**2, 8))
            try:
                body = self._client().post("/chat/completions", body=request, cast_to=str)
            except openai.OpenAIError as error:
                cause = self._without_key(str(error))[:500]
                raise ServerError(f"{self._settings.base_url} failed: {cause}") from None
            body = self._without_key(body)
            if reply := _parsed(body, self._settings.max_tokens):
                return reply
        raise ServerError(
            f"{self._settings.base_url} gave no whole reply, but {excerpt(body, 300)}. Check that "
            "its context holds the prompt and agent.max_tokens."
        )

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()
