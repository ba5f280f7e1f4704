"""Progress bars on standard error, shown only on a terminal."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


def progress(description: str, total: int | None = None, unit: str = "it", **options: Any) -> Any:
    """Return a tqdm bar."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, **options)


listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)
"""Whoever runs a long job sets this, to hear of its progress."""


def advance(count: int) -> None:
    """Tell the listener, if there is one, that more viewpoints are done."""
    if (tell := listener.get()) is not None:
        tell(count)
