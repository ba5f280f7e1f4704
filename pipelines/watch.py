"""Progress across workers. They leave marks in a shared folder, and the driver counts them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from wayword.features.progress import progress

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LOG_SECONDS = 60.0


def mark(file: Path, count: int) -> None:
    """Record that more viewpoints are done, as one byte each."""
    with file.open("ab") as stream:
        stream.write(b"." * count)


@contextmanager
def watching(folder: Path, total: int) -> Iterator[None]:
    """Show viewpoints done and time left: as a bar on a terminal, and otherwise in the log."""
    stop = threading.Event()

    def watch() -> None:
        began = logged = time.monotonic()
        with progress("images", total, "viewpoint", smoothing=0) as bar:
            while not stop.wait(_POLL_SECONDS):
                done, now = (
                    sum(p.stat().st_size for p in folder.glob("*.progress")),
                    time.monotonic(),
                )
                if not bar.disable:
                    bar.update(done - bar.n)
                elif done and now - logged >= _LOG_SECONDS:
                    left = timedelta(seconds=round((now - began) * (total - done) / done))
                    log.info("%d of %d viewpoints done; about %s left.", done, total, left)
                    logged = now

    thread = threading.Thread(target=watch, daemon=True)
    if total:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        if total:
            thread.join()
