"""Leases: small files by which processes on any machine tell each other what they are using.

A process writes its own lease and only then lists the others. So of two that start together, at
least one sees the other. This needs no lock, which object stores lack.
"""

import errno
import logging
import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from wayword.features.support.files import publish_json, read_record
from wayword.features.support.locations import files_under, is_remote
from wayword.features.support.processes import is_alive, process_stamp, waiting_for_lock

log = logging.getLogger(__name__)

RENEW_SECONDS = 30


def live_leases(folder: Path) -> dict[str, dict[str, Any]]:
    """Return the leases of running processes, by file name."""
    found = {n: read_record(folder / n) for n in files_under(folder) if n.endswith(".json")}
    return {name: lease for name, lease in found.items() if lease and is_alive(lease)}


class Lease:
    """Holds from when it is made until it is released, or its process dies."""

    def __init__(self, folder: Path, purpose: str, snapshot: str | None = None) -> None:
        # Absolute, since it is renewed later, when the working folder may be another.
        self.path = folder.absolute() / f"{os.urandom(8).hex()}.json"
        self._terms = {"purpose": purpose, "snapshot": snapshot}
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep, daemon=True)
        self._renew()
        self._renewer.start()

    def _renew(self) -> None:
        publish_json(self.path, self._terms | process_stamp())

    def _keep(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the next try may get through
                self._renew()
        with suppress(Exception):  # it lapses anyway
            self.path.unlink()

    def release(self) -> None:
        self._released.set()
        # A finaliser can run on any thread, even one that the removal needs.
        if threading.current_thread() is threading.main_thread():
            self._renewer.join()

    def others(self) -> list[dict[str, Any]]:
        found = live_leases(self.path.parent)
        return [lease for name, lease in found.items() if name != self.path.name]

    def wait_for(self, purpose: str) -> None:
        """Return once no other process holds a lease for this purpose."""
        told = False
        while any(lease["purpose"] == purpose for lease in self.others()):
            if not told:
                log.info("Waiting for another process's %s to finish.", purpose)
            told = True
            time.sleep(0.2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _may_not_write(error: Exception) -> bool:
    if isinstance(error, PermissionError):
        return True
    if isinstance(error, OSError):
        # This is all that gcsfs says of the status 403.
        return error.errno in (errno.EROFS, errno.ENOSPC) or str(error).startswith("Forbidden")
    return getattr(error, "code", None) == 401  # gcsfs's HttpError, for an anonymous reader


def reader_lease(folder: Path, snapshot: str | None) -> Lease | None:
    """Lease a snapshot, or with None all of them. A reader who cannot write goes without."""
    try:
        lease = Lease(folder, "read", snapshot)
    except Exception as error:
        if _may_not_write(error):
            return None
        raise
    lease.wait_for("gc")
    return lease


@contextmanager
def exclusive(folder: Path, purpose: str) -> Iterator[None]:
    """Hold the only lease in a folder. Two that meet both step back, for different times."""
    told = False
    while True:
        with Lease(folder, purpose) as lease:
            if not lease.others():
                yield
                return
        if not told:
            log.info("Waiting for another process's %s to finish.", purpose)
        told = True
        time.sleep(random.SystemRandom().uniform(0.5, 3))


def alone(lock: Path, purpose: str) -> AbstractContextManager[None]:
    """Wait until no other process holds a lock's file. On an object store, leases serve for it."""
    if is_remote(lock):
        return exclusive(lock.with_name("leases"), purpose)
    lock.parent.mkdir(parents=True, exist_ok=True)
    return waiting_for_lock(lock, f"another process's {purpose}")


@contextmanager
def held_open(file: Path) -> Iterator[None]:
    """Share a lock on a local file with every process that is forked meanwhile.

    A lease names one process. This lasts until the last of them has closed the file or ended.
    """
    if is_remote(file) or os.name != "posix":
        yield
        return
    import fcntl

    with file.open("rb") as stream:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(stream, fcntl.LOCK_SH)
        yield


def is_held_open(file: Path) -> bool:
    """Say whether any process is inside :func:`held_open` of a file."""
    if is_remote(file) or os.name != "posix":
        return False
    import fcntl

    try:
        # NFS gives an exclusive lock only on a file that is open for writing.
        with file.open("rb+" if os.access(file, os.W_OK) else "rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
