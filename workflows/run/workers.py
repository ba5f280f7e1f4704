"""Worker processes, which take one step at a time, log through the command, and end with it."""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from wayword.features.support.errors import Terminated, WaywordError
from wayword.features.support.progress import between_items

log = logging.getLogger(__name__)


class StepEnd(NamedTuple):
    error: Exception | None


class StepWorker:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        self._label = ""
        # It inherits this mask. So Ctrl-C reaches the command alone, which then stops it.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # a death is reported when the worker is next heard
            self.pipe.send(message)

    def set_threads(self, count: int) -> None:
        """Have torch use so many threads, from the next iteration or batch on."""
        self._send(count)

    def start(self, label: str, step: Callable[[], object]) -> None:
        self._label = label
        log.info("[%s] Begun.", label)
        self._send((gc.get_threshold(), step))

    def hear(self) -> StepEnd | None:
        """Wait for its next message, and log it unless it is the step's end."""
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.pipe.close()
            return StepEnd(
                WaywordError(
                    f"The worker of the step {self._label} ended with status "
                    f"{self.process.wait()}. If memory ran out (-9), give fewer --workers."
                )
            )
        if isinstance(message, tuple):
            log.log(message[0], "[%s] %s", self._label, message[1])
            return None
        log.info("[%s] %s.", self._label, "Failed" if message else "Done")
        return StepEnd(message)


@contextmanager
def stopping(workers: list[StepWorker]) -> Iterator[None]:
    """Afterwards, stop the workers and wait for them. Those that are training save first."""
    try:
        yield
    finally:
        with ExitStack() as ending:  # which a second Ctrl-C comes to at once
            for worker in workers:
                ending.enter_context(worker.process)
                ending.callback(worker.process.kill)
                worker.process.terminate()
            for worker in workers:
                while not worker.pipe.closed:
                    worker.hear()


class _ToCommand(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send((record.levelno, self.format(record)))


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send another
    raise Terminated


def _end_with_command() -> None:
    os.read(0, 1)
    os._exit(1)


def _portable(error: Exception) -> Exception:
    """Return an error that can be sent, with its traceback as a note."""
    note = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the worker:\n{note}")
    return error


def _serve(pipe: Connection) -> None:
    import torch

    def share_cores() -> None:
        while pipe.poll():
            if (count := pipe.recv()) != torch.get_num_threads():
                torch.set_num_threads(count)

    between_items.set(share_cores)
    logger = logging.getLogger("wayword")
    logger.addHandler(_ToCommand(pipe))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    while True:
        if isinstance(message := pipe.recv(), int):
            torch.set_num_threads(message)
            continue
        thresholds, step = message
        gc.set_threshold(*thresholds)
        try:
            step()
            pipe.send(None)
        except Exception as error:
            pipe.send(_portable(error))


if __name__ == "__main__":
    threading.Thread(target=_end_with_command, daemon=True).start()
    signal.signal(signal.SIGTERM, _terminate)
    with suppress(Terminated, EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
