"""The section of a recipe that describes a language-model agent."""

from typing import Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from wayword.features.support.settings import Settings
from wayword.training.engine.settings import RunName

OF_NO_EFFECT = frozenset(
    (
        *("name", "key_variable", "concurrency", "retries", "timeout"),
        *("prompt_price", "reply_price", "budget", "token_budget"),
    )
)
"""These cannot change a reply, or what is made of one."""


class AgentSettings(Settings):
    version: ClassVar[int] = 1
    """Raised when the same replies would give other routes or instructions."""

    name: RunName = "agent"
    """The run's name in the scores."""
    role: Literal["follower", "speaker"] = "follower"
    """``follower`` walks by an instruction, and ``speaker`` writes the instruction for a route."""
    template: str | None = None
    """``steps``, ``map``, ``describe`` or a Jinja file. By default ``steps``, or ``describe``."""
    max_steps: int = Field(15, ge=1, le=1000)
    """The most choices that a follower makes. One choice on the map may walk several moves."""
    examples: int = Field(0, ge=0, le=100)
    """How many routes of the training split a speaker is shown, each with an instruction."""

    model: str | None = None
    """The model's name on the server."""
    base_url: str | None = None
    """The server's address, such as ``http://127.0.0.1:8000/v1``. There is no default."""
    server: str | None = None
    """A name that replies are kept under in place of ``base_url``, for a server that moves."""
    function: str | None = None
    """``module:function``, which is given the messages and returns the reply, with no server."""
    key_variable: str = Field("OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the server's key, if it needs one."""
    temperature: NonNegativeFloat | None = 0
    """Of the replies. None leaves it to the server."""
    seed: NonNegativeInt = 0
    """Seeds the examples, and the replies unless ``temperature`` is 0."""
    max_tokens: PositiveInt | None = 1024
    """The most tokens of a reply. None leaves it to the server."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further fields of each request, such as ``reasoning_effort``."""

    concurrency: int = Field(8, ge=1, le=1024)
    """How many episodes run at once."""
    retries: int = Field(8, ge=0, le=1000)
    """How often a request is sent again after a rate limit or a passing error."""
    timeout: float = Field(600, gt=0)
    """Seconds to wait for a reply."""
    prompt_price: NonNegativeFloat | None = None
    """The price of a million tokens of prompts."""
    reply_price: NonNegativeFloat | None = None
    """The price of a million tokens of replies."""
    budget: NonNegativeFloat | None = None
    """The most that the run's replies may cost, those that are already kept included."""
    token_budget: NonNegativeInt | None = None
    """Likewise, the most tokens."""

    @property
    def template_name(self) -> str:
        return self.template or {"follower": "steps", "speaker": "describe"}[self.role]

    def cost(self, prompt_tokens: float, reply_tokens: float) -> float | None:
        if self.prompt_price is None or self.reply_price is None:
            return None
        return (prompt_tokens * self.prompt_price + reply_tokens * self.reply_price) / 1e6

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.function and self.base_url:
            raise ValueError("give function or base_url, not both")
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
        if self.examples and self.role != "speaker":
            raise ValueError('examples are for role = "speaker"')
        return self
