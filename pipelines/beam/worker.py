"""What a worker does with one job, on any runner."""

import errno
import logging
import os
import re
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wayword.features.store.partitions import Store
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publish_json
from wayword.pipelines.beam.handover import receive
from wayword.pipelines.beam.watch import is_open, marking, outcome_file

log = logging.getLogger(__name__)

Element = tuple[int, str, str]
"""A job as it travels through Beam: its number, its table, and the hash of its description."""
FAILED = "failed"
"""The tag of the dead-letter output."""

_RETRIES, _FIRST_WAIT = 3, 1.0
# s3fs gives a server's error as EREMOTEIO, which is Linux's 121, or EIO, and throttling as EBUSY.
_PASSING = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, 121}
_CLIENTS = {"aiobotocore", "aiohttp", "botocore", "gcsfs"}
# Runners give back a worker's exception as text inside their own traces. These tags find it again.
_TAGGED = re.compile(r"<wayword (system|setup)>(.+?)</wayword>")


def _tagged(kind: str, message: str) -> RuntimeError:
    return RuntimeError(f"<wayword {kind}>{' '.join(message.splitlines())}</wayword>")


def untagged(text: str) -> Exception | None:
    """Return the error with which a worker stopped the pipeline, if a runner's text holds one."""
    if found := _TAGGED.search(text):
        return OSError(found[2]) if found[1] == "system" else WaywordError(found[2])
    return None


def _may_pass(error: BaseException | None) -> bool:
    """Say whether a fault is the network's or the storage's, and so worth another attempt."""
    while error is not None:
        client = type(error).__module__.partition(".")[0]
        if getattr(error, "errno", None) in _PASSING or client in _CLIENTS:
            return True
        if isinstance(error, ConnectionError | TimeoutError | FileNotFoundError | PermissionError):
            return isinstance(error, ConnectionError | TimeoutError)
        error = error.__cause__ or error.__context__
    return False


def _note_retry(_: str, seconds: float, name: str, failure: str, *trace: str) -> None:
    """Shorten Beam's warning, which holds a whole traceback."""
    log.warning("Trying a job again in %.0f s, after %s", seconds, failure.strip())


def _attempt(digest: str, number: int, store: Store, folder: Path) -> dict[str, Any]:
    from apache_beam.metrics import Metrics
    from apache_beam.utils.retry import with_exponential_backoff

    def run() -> Any:
        Metrics.counter("wayword", "attempts").inc()
        return receive(digest, folder, number).run(store)

    # Beam's own back-off, since its local runner retries no bundle, and Flink's restarts them all.
    retried = with_exponential_backoff(_RETRIES, _FIRST_WAIT, _note_retry, _may_pass, factor=3)
    try:
        return {"written": retried(run)(), "error": None}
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


def work(job: Element, store: Store, folder: Path) -> Iterator[Any]:
    """Run one job. A failure goes to the dead-letter output, so that the other jobs finish."""
    from apache_beam.metrics import Metrics
    from apache_beam.pvalue import TaggedOutput

    number, _, digest = job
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
    failed = outcome["error"] is not None
    Metrics.counter("wayword", "partitions").inc(len(outcome["written"]))
    Metrics.counter("wayword", "failures").inc(int(failed))
    Metrics.distribution("wayword", "milliseconds").update(round(1000 * outcome["seconds"]))
    yield TaggedOutput(FAILED, (number, outcome)) if failed else (number, outcome)


def record(numbered: tuple[int, dict[str, Any]], folder: Path) -> None:
    """Leave a job's outcome for the driver, if it is still waiting."""
    with _using(folder):
        if is_open(folder):
            publish_json(outcome_file(folder, numbered[0]), numbered[1])
