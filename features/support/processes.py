"""Sharing a machine with other processes: cores, locks, and telling whether one still runs."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

EXPIRY_SECONDS = 600
"""Another machine's process counts as dead when its stamp has not been renewed for this long."""
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@contextmanager
def waiting_for_lock(file: Path, holder: str) -> Iterator[None]:
    """Hold a local lock file. If it is taken, say that this waits for ``holder``."""
    from filelock import FileLock, Timeout

    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for %s.", holder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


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


def _cgroup_limits(name: str) -> Iterator[list[int]]:
    """Yield the numbers in a file of this process's cgroup (v2), and of each that holds it."""
    with suppress(OSError):
        own = Path(_OWN_CGROUP.read_text().rpartition("0::/")[2].strip())
        for file in (_CGROUPS / group / name for group in (own, *own.parents)):
            if file.exists() and "max" not in (words := file.read_text().split()):
                yield [int(word) for word in words]


def usable_cores() -> int:
    """Count the cores that this process may use. A scheduler or container may grant only some."""
    allowed = getattr(os, "sched_getaffinity", None)
    quotas = (max(1, quota // period) for quota, period in _cgroup_limits("cpu.max"))
    return min([len(allowed(0)) if allowed else os.cpu_count() or 1, *quotas])


def usable_memory() -> int:
    """Return the bytes of memory that the machine has, or the fewer that this process may use."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in _cgroup_limits("memory.max"))])
