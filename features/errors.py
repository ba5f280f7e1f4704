"""Errors that a user can fix. The command line prints them without a traceback."""

from collections.abc import Iterable


class WaywordError(Exception):
    """Bad input or set-up. The message names the file, the item and the fix."""


class UnavailableError(WaywordError):
    """A program, package or model that the work needs is not on this machine."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join the first ``most`` items for a message, and count the others."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def excerpt(value: object, most: int = 60) -> str:
    """Quote the start of a value for a message."""
    text = repr(value)
    return text if len(text) <= most else text[:most] + "..."
