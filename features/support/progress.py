"""Progress on standard error: a bar on a terminal, and otherwise a line in the log now and then."""

import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

log = logging.getLogger(__name__)

LOG_SECONDS = 30.0

between_items: ContextVar[Callable[[], None] | None] = ContextVar("between_items", default=None)
"""A worker that shares the cores and the terminal sets this. It is called at each bar's update."""


@cache
def _logged_bar() -> Any:
    from tqdm import tqdm

    class LoggedBar(tqdm):  # type: ignore[misc]
        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if msg is None and self.n > self.initial:
                log.info("%s", self)

        def update(self, n: float = 1) -> None:
            if call := between_items.get():
                call()
            super().update(n)

        def clear(self, nolock: bool = False) -> None:
            """Leave the log as it is."""

    return LoggedBar


def progress(description: str, total: int | None = None, unit: str = "it", **options: Any) -> Any:
    """Return a tqdm bar."""
    from tqdm import tqdm

    options |= {"desc": description, "total": total, "unit": unit, "leave": False}
    if sys.stderr.isatty() and not between_items.get():
        return tqdm(**options)
    # With no width tqdm draws no bar, and keeps the counts, the rate and the time left.
    return _logged_bar()(
        **{"delay": LOG_SECONDS} | options,
        mininterval=LOG_SECONDS,
        maxinterval=float("inf"),
        ncols=0,
    )


listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)
"""Whoever runs a long job sets this, to hear of its progress."""


def advance(count: int) -> None:
    """Tell the listener, if there is one, that more viewpoints are done."""
    if (tell := listener.get()) is not None:
        tell(count)
