"""Telling whether a process that left a stamp in a shared folder is still running."""

import os
import socket
import time
from pathlib import Path
from typing import Any

EXPIRY_SECONDS = 600
"""Another machine's process counts as dead when its stamp has not been renewed for this long."""


def _machine() -> str:
    """Name the processes whose ids this one can see. Containers may share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {os.readlink(namespace) if namespace.is_symlink() else ''}"


def process_stamp() -> dict[str, Any]:
    """Describe this process, so that :func:`is_alive` can tell whether it still runs."""
    return {"machine": _machine(), "pid": os.getpid(), "renewed": time.time()}


def is_alive(stamp: dict[str, Any], patience: float = EXPIRY_SECONDS) -> bool:
    age = time.time() - stamp["renewed"]
    if stamp["machine"] != _machine() or os.name != "posix":
        return bool(age < patience)
    try:
        os.kill(stamp["pid"], 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    # A suspended process renews nothing, and still counts. But in time its id is given again.
    return bool(age < max(patience, 86_400))
