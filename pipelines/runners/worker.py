"""What a worker does with one job, on any runner."""

import os
import re
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wayword.features.errors import WaywordError
from wayword.features.files import publish_json
from wayword.features.store.partitions import Store
from wayword.pipelines.runners.parcels import receive
from wayword.pipelines.watch import is_open, marking, outcome_file

# Runners give back a worker's exception as text inside their own traces. These tags find it again.
_TAGGED = re.compile(r"<wayword (system|setup)>(.+?)</wayword>")


def _tagged(kind: str, message: str) -> RuntimeError:
    return RuntimeError(f"<wayword {kind}>{' '.join(message.splitlines())}</wayword>")


def untagged(text: str) -> Exception | None:
    """Return the error with which a worker stopped the pipeline, if a runner's text holds one."""
    if found := _TAGGED.search(text):
        return OSError(found[2]) if found[1] == "system" else WaywordError(found[2])
    return None


def _attempt(digest: str, number: int, store: Store, folder: Path) -> dict[str, object]:
    try:
        return {"written": receive(digest, folder, number).run(store), "error": None}
    except (WaywordError, OSError) as failure:
        return {"written": [], "error": str(failure)}
    except Exception as failure:
        error = f"{type(failure).__name__}: {failure}"
        return {"written": [], "error": error, "trace": traceback.format_exc()}


@contextmanager
def _using(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # an object store's client raises kinds of its own
        reason = getattr(error, "strerror", None) or error
        raise _tagged(
            "system",
            f"Cannot record a job's outcome in {folder}: {reason}. Free some space or mend the "
            "storage, and run again: finished partitions are kept.",
        ) from None


def work(numbered: tuple[int, str], store: Store, folder: Path) -> None:
    """Run one job. Its failure is recorded and not raised, so that the other jobs finish."""
    number, digest = numbered
    host, began = socket.gethostname(), time.monotonic()
    with _using(folder):
        awaited = is_open(folder)
    # This also ends a cluster's pipeline whose driver has gone.
    if not awaited:
        raise _tagged(
            "setup",
            f"A worker on {host} cannot see {folder}. Mount the work and data folders on every "
            "worker, at the paths that they have here.",
        )
    with marking(folder, number):
        outcome = _attempt(digest, number, store, folder)
    outcome |= {"seconds": time.monotonic() - began, "worker": f"{host}:{os.getpid()}"}
    with _using(folder):
        if is_open(folder):
            publish_json(outcome_file(folder, number), outcome)
