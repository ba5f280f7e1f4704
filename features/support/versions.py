"""Which software made a result. It is recorded with the result, and is no part of its identity."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version


@cache
def versions() -> dict[str, str]:
    """Return the versions of Wayword, Python and, where it is installed, torch."""
    found = {}
    for package in ("wayword", "torch"):
        with suppress(PackageNotFoundError):  # a checkout may be on the path without an install
            found[package] = version(package)
    return found | {"python": platform.python_version()}
