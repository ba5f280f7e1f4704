"""One request and its response: to a server of OpenAI's chat protocol, or to a user's function."""

import asyncio
import copy
import inspect
import ipaddress
import json
import logging
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.registry import load_class
from wayword.training.agent.chat import Chat
from wayword.training.agent.settings import AgentSettings

log = logging.getLogger(__name__)

Request = dict[str, Any]

_FILTERED = re.compile(
    r"content.(filter|policy|management)|invalid_prompt|data_inspection|moderation|refusal", re.I
)
_TOO_LONG = re.compile(r"context.(length|size|window)|is too long|maximum number of tokens", re.I)
_KEY = "Check the key, which comes from the variable that agent.key_variable names."
_CONTEXT = (
    "Give the server a longer context, or lower agent.max_tokens, agent.max_steps or "
    "agent.examples."
)
_ADVICE = {401: _KEY, 403: _KEY, 404: "Check agent.model and agent.base_url.", 413: _CONTEXT}


class Reply(NamedTuple):
    text: str = ""
    cut: bool = False
    """Whether it ran into the limit on tokens."""
    prompt_tokens: int | None = None
    """None where the server, or a function, does not say."""
    reply_tokens: int | None = None
    """Those of any hidden thinking included."""
    refusal: str | None = None
    """Why the model or a filter refused the prompt, or broke off the reply."""
    model: str | None = None
    fingerprint: str | None = None
    """The response's ``system_fingerprint``, which stands for the server's set-up."""

    @property
    def is_void(self) -> bool:
        """Whether nothing shows that a model was at work, as when a server is restarting."""
        return not (self.text or self.reply_tokens or self.cut or self.refusal)


class Failure(NamedTuple):
    """Why a response is no reply. It is the server's doing, and never the agent's."""

    kind: Literal["adapted", "passing", "rate limit", "raised", "lasting"]
    """The first three are worth another request. A lasting one needs the user."""
    message: str
    delay: float = 0
    """The seconds that the server asked to wait."""


Outcome = tuple[Reply, Failure | None]
"""With a failure, only the reply's tokens mean anything."""


def limit_of(request: Request) -> int | None:
    return request.get("max_tokens") or request.get("max_completion_tokens")


def takes_episode(reference: str) -> bool:
    """Say whether a user's function has a parameter named ``episode``."""
    with suppress(TypeError, ValueError):  # some callables do not tell
        return "episode" in inspect.signature(load_class(reference)).parameters
    return False


class Function:
    """A user's function, which several threads call at once."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._function = load_class(reference)

    def __call__(self, request: Request, chat: Chat | None = None) -> Outcome:
        """With ``chat``, the function is given a copy of it too, which a planner may step."""
        given = [copy.deepcopy(request["messages"])]
        named = {"episode": copy.copy(chat)} if chat else {}
        try:
            if chat and next(iter(inspect.signature(self._function).parameters)) == "episode":
                given = []
            text = self._function(*given, **named)
            if inspect.iscoroutine(text):
                text = asyncio.run(text)
        except BaseException as error:  # even sys.exit must not end the pool's thread
            return Reply(), Failure("raised", f"raised {error!r}.")
        if not isinstance(text, str):
            return Reply(), Failure("lasting", f"must return text, not {excerpt(text)}.")
        return Reply(text), None

    def close(self) -> None:
        """There is no connection to close."""


def _at(value: Any, *path: str | int) -> Any:
    """Return a part of a response, or None where it has none."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _reply_in(response: Any) -> Reply:
    counts = (
        _at(response, "usage", f"{name}_tokens") for name in ("prompt", "completion", "total")
    )
    asked, said, total = (
        int(float(n)) if re.fullmatch(r"\d{1,9}(\.0)?", str(n)) else None for n in counts
    )
    if asked is not None and total is not None:
        said = max(said or 0, total - asked)  # Gemini counts its thinking only in the total
    message, ending = (_at(response, "choices", 0, key) for key in ("message", "finish_reason"))
    text = _at(message, "content")
    if isinstance(text, list):
        text = "".join(part for chunk in text if isinstance(part := _at(chunk, "text"), str))
    refusal = _at(message, "refusal") or (_FILTERED.match(str(ending)) and ending)
    names = refusal, _at(response, "model"), _at(response, "system_fingerprint")
    cut = ending in ("length", "model_length")
    text = text if isinstance(text, str) else ""
    return Reply(text, cut, asked, said, *(str(name) if name else None for name in names))


def _delay(headers: Mapping[str, str], body: str) -> float:
    """Return the seconds that a server asks to wait. Gemini says so in the body."""
    said = f"{headers.get('retry-after', '')}s {' '.join(re.findall(r'retryDelay.{1,20}', body))}"
    return max(map(float, re.findall(r"(\d{1,9}(?:\.\d+)?)s", said)), default=0)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Server:
    """Sends a request once, and says what came of it."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._address = urlsplit(str(settings.base_url))
        at_openai = (self._address.scheme, self._address.hostname) == ("https", "api.openai.com")
        variable = settings.key_variable or ("OPENAI_API_KEY" if at_openai else None)
        self._key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not re.fullmatch(r"[ -~]+", self._key):
            raise WaywordError(f"The environment variable {variable} must hold the server's key.")
        self.headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        for header, name in (("Organization", "ORG"), ("Project", "PROJECT")) if at_openai else ():
            if value := os.environ.get(f"OPENAI_{name}_ID"):
                self.headers[f"OpenAI-{header}"] = value
        self._renamed: dict[str, str | None] = {}
        """The fields that the server has refused, with the name that it takes, if any."""
        # One pool of connections for all threads would be searched at every request.
        self._clients: dict[int, Any] = {}

    def _client(self) -> Any:
        # Only the library's transport is used. The rest adds headers from the environment.
        from openai import DefaultHttpxClient

        if (thread := threading.get_ident()) not in self._clients:
            secure = self._address.scheme == "https"
            local = _is_loopback(self._address.hostname or "")
            self._clients[thread] = DefaultHttpxClient(
                base_url=self._address.geturl(),
                headers=self.headers,
                timeout=self._settings.timeout,
                verify=secure,  # plain HTTP has no use for certificates, which are slow to load
                # A redirect, or a proxy before this machine's own server, is a place that the
                # user did not name.
                follow_redirects=False,
                trust_env=secure or not local,
                mounts={f"all://{self._address.netloc}": None} if local else None,
            )
        return self._clients[thread]

    def _without_key(self, text: str) -> str:
        """A server may repeat the key. A short one is a placeholder, and may be any word."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _refused(self, sent: Request, said: str, blamed: str) -> Failure:
        """Word the next request otherwise, unless that would ignore a setting that was given."""
        if "max_tokens" in sent and re.search(
            "max_completion_tokens|nsupported.*max_tokens", blamed
        ):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return Failure("adapted", said)
        for name in ("temperature", "seed"):
            if name in sent and re.search(rf"\b{name}\b", blamed):
                if name in self._settings.model_fields_set:
                    return Failure("lasting", f'{said} Change agent.{name}, or set it to "null".')
                if name not in self._renamed:
                    log.warning("The model takes no %s, so its own is used.", name)
                self._renamed[name] = None
                return Failure("adapted", said)
        suspects = "agent.model, agent.max_tokens, agent.options and agent.key_variable"
        return Failure("lasting", f"{said} Check {suspects}.")

    def _error(self, sent: Request, status: int, error: Any, delay: float) -> Failure:
        said = f"answered {status}, {excerpt(_at(error, 'message') or error, 400)}."
        if status == 402 or "insufficient_quota" in str(error):
            return Failure("lasting", f"{said} Add to the account's credit.")
        if status == 429:
            return Failure("rate limit", f"{said} A lower agent.concurrency may help.", delay)
        if _TOO_LONG.search(str(error)):
            return Failure("lasting", f"{said} {_CONTEXT}")
        if status in (200, 408, 409) or status >= 500:
            return Failure("passing", said, delay)
        if status in (400, 422):
            return self._refused(sent, said, str(error))
        return Failure("lasting", f"{said} {_ADVICE.get(status, 'Check agent.base_url.')}")

    def __call__(self, request: Request) -> Outcome:
        sent = {name: v for k, v in request.items() if (name := self._renamed.get(k, k))}
        headers = {"Content-Type": "application/json"}
        try:
            # JSON's escapes carry half a surrogate pair, which UTF-8 cannot.
            got = self._client().post("chat/completions", content=json.dumps(sent), headers=headers)
        except Exception as error:  # whose classes differ between the library's releases
            return Reply(), Failure("passing", self._without_key(f"gave no response: {error!r}."))
        response: Any = (body := self._without_key(got.text))
        with suppress(ValueError, RecursionError):
            response = json.loads(body)
        reply, status = _reply_in(response), got.status_code
        # Gateways report errors under the status 200, and Gemini puts its own in a list.
        fault = _at(response, "error") or _at(response, 0, "error")
        fault = fault or _at(response, "choices", 0, "error")
        if fault or status != 200:
            fault = fault or response
            if status == 200 and _at(fault, "code") in range(400, 600):
                status = int(fault["code"])
            if status in (200, 400, 403) and _FILTERED.search(str(fault)):
                # A filtered prompt is not billed, unless the response says so.
                counts = reply.prompt_tokens or 0, reply.reply_tokens or 0
                return Reply("", False, *counts, str(_at(fault, "message") or fault)[:400]), None
            return reply, self._error(sent, status, fault, _delay(got.headers, body))
        broken = _at(response, "choices", 0, "finish_reason") in ("abort", "error")
        if broken or not _at(response, "choices", 0) or reply.is_void:
            return reply, Failure("passing", f"gave no whole reply, but {excerpt(body, 300)}.")
        # Servers count a few tokens short of the limit. Far below it, a reply met one of theirs.
        if reply.cut and 0 < (reply.reply_tokens or 0) < 0.8 * (limit_of(request) or 0):
            said = f"cut a reply at {reply.reply_tokens:,} tokens, below agent.max_tokens."
            return reply, Failure("lasting", f"{said} {_CONTEXT}")
        return reply, None

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()
