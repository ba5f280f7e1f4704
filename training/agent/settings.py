"""The section of a recipe that describes an LLM agent."""

import re
from typing import Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from wayword.features.support.settings import Settings
from wayword.training.engine.settings import RunName

TEMPLATES = ("describe", "map", "objects", "short", "steps", "streets")
"""The names of the packaged templates."""
OF_NO_EFFECT = frozenset(
    (
        *("name", "device", "key_variable", "same_model", "concurrency", "retries", "timeout"),
        *("prompt_price", "reply_price", "budget", "token_budget"),
    )
)
"""These cannot change a reply, or what is made of one."""
_SECRET = re.compile(
    r"'((\w*[_-])?(api.?key|auth\w*|secret|password|headers)|key|token)':|'(sk-|Bearer )", re.I
)


class AgentSettings(Settings):
    version: ClassVar[int] = 2
    """Raised when the same replies would give other routes or instructions."""

    name: RunName = "agent"
    """The run's name in the scores."""
    role: Literal["follower", "speaker"] = "follower"
    """``follower`` walks by an instruction, and ``speaker`` writes the instruction for a route."""
    template: str | None = None
    """``steps``, ``map``, ``short``, ``streets``, ``describe`` or a Jinja file. By default
    ``steps``, or ``describe``, or with ``weights`` the one that those were tuned on."""
    max_steps: int = Field(default=15, ge=1, le=1000)
    """The most choices that a follower makes. With ``map``, one may walk several moves."""
    examples: int = Field(default=0, ge=0, le=100)
    """How many few-shot examples from the training split a speaker is shown."""

    model: str | None = None
    """The model's name on the server."""
    base_url: str | None = None
    """The server's address, such as ``http://127.0.0.1:8000/v1``. There is no default."""
    server: str | None = None
    """Replaces ``base_url`` in cache keys. For a function, it may be a file that it reads."""
    same_model: bool = False
    """Go on although the server's ``system_fingerprint`` has changed."""
    function: str | None = None
    """``module:function``, which is given the messages and returns the reply, with no server."""
    weights: str | None = None
    """A language model's folder, or its name on the Hugging Face hub, to run with no server."""
    device: str = "auto"
    """Where ``weights`` run: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``."""
    key_variable: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable with the server's key. For OpenAI, ``OPENAI_API_KEY`` by default."""
    temperature: NonNegativeFloat | None = 0
    """The sampling temperature. With None, or a default that is refused, the server's is used."""
    seed: NonNegativeInt | None = 0
    """Seeds the examples, and the replies unless ``temperature`` is 0. None sends no seed."""
    max_tokens: PositiveInt | Literal["auto"] | None = "auto"
    """The most tokens of a reply, thinking included. ``auto`` is 1,024, or on a server 16,384 if
    thinking uses those up. None leaves it to the server."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further fields of each request, such as ``reasoning_effort``."""

    concurrency: int = Field(default=8, ge=1, le=1024)
    """How many episodes run at once. With ``weights``, it is the size of a batch."""
    retries: int = Field(default=8, ge=0, le=1000)
    """How often a request is sent again after a rate limit or a passing error."""
    timeout: float = Field(default=600, gt=0)
    """Seconds to wait for a reply."""
    prompt_price: NonNegativeFloat | None = None
    """The price of a million tokens of prompts."""
    reply_price: NonNegativeFloat | None = None
    """The price of a million tokens of replies."""
    budget: NonNegativeFloat | None = None
    """The most that the run may cost, cached and discarded replies included."""
    token_budget: NonNegativeInt | None = None
    """Likewise, the most tokens."""

    @property
    def limits(self) -> tuple[int | None, ...]:
        """The ``max_tokens`` of a request, and any higher one for a model that thinks."""
        if self.max_tokens != "auto":
            return (self.max_tokens,)
        if self.weights:
            return (1024,)
        return (None,) if self.options.get("max_completion_tokens") else (1024, 16_384)

    @property
    def has_budget(self) -> bool:
        return self.budget is not None or self.token_budget is not None

    @property
    def uses_seed(self) -> bool:
        return self.temperature != 0 or self.examples > 0

    def cost(self, prompt_tokens: float, reply_tokens: float) -> float | None:
        if self.prompt_price is None or self.reply_price is None:
            return None
        return (prompt_tokens * self.prompt_price + reply_tokens * self.reply_price) / 1e6

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.function and self.base_url:
            raise ValueError("give function or base_url, not both")
        others = "function", "base_url", "model", "server", "key_variable", "options"
        if self.weights and (given := [key for key in others if getattr(self, key)]):
            raise ValueError(f"weights run with no server: leave out {', '.join(given)}")
        if self.device != "auto" and not self.weights:
            raise ValueError("device is for weights")
        if self.base_url is not None:
            address = urlsplit(self.base_url)
            # The message does not repeat the address, which may hold a secret.
            if address.scheme not in ("http", "https") or not address.hostname:
                raise ValueError("base_url must be an address such as http://127.0.0.1:8000/v1")
            if "@" in self.base_url or address.query or address.fragment:
                raise ValueError(
                    "base_url must hold no credentials or query: the key comes from the environment"
                )
        if (self.prompt_price is None) != (self.reply_price is None):
            raise ValueError("give both prompt_price and reply_price")
        if self.budget is not None and self.prompt_price is None:
            raise ValueError("budget needs prompt_price and reply_price")
        if taken := sorted(self.options.keys() & {*type(self).model_fields, "messages", "stream"}):
            raise ValueError(f"options must not hold {', '.join(taken)}")
        if _SECRET.search(str(self.options)):
            raise ValueError("options are recorded, and must hold no key: use key_variable")
        if (limit := self.options.get("max_completion_tokens")) is not None:
            if type(limit) is not int or limit < 1 or isinstance(self.max_tokens, int):
                raise ValueError("give max_tokens alone, or a number as max_completion_tokens")
        elif self.has_budget and self.max_tokens is None:
            raise ValueError("a budget needs max_tokens, or one reply could pass it")
        if self.examples and self.role != "speaker":
            raise ValueError('examples are for role = "speaker"')
        return self
