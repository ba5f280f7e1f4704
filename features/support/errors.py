"""Errors that a user can fix. The command line prints them without a traceback."""

from collections.abc import Iterable


class WaywordError(Exception):
    """Bad input or set-up. The message names the file, the item and the fix."""

    exit_code = 1


class UnavailableError(WaywordError):
    """A program, package or model that the work needs is not on this machine."""


class BuildError(WaywordError):
    """Some partitions could not be built."""

    exit_code = 3


class DamageError(WaywordError):
    """Stored files are not as they were written."""

    exit_code = 4


class StorageError(WaywordError):
    """The disk or the object store failed."""

    exit_code = 5


class ServerError(WaywordError):
    """A language model's server failed, even when it was asked again."""

    exit_code = 7


class BudgetError(WaywordError):
    """A language-model agent has spent what it may."""

    exit_code = 8


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised where Ctrl-C would be, so that both clear up in the same way."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join the first ``most`` items for a message, and count the others."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def excerpt(value: object, most: int = 60) -> str:
    """Quote the start of a value for a message."""
    text = repr(value)
    return text if len(text) <= most else text[:most] + "..."
