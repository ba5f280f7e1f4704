"""The far side of ``supervisor``: a process that submits one pipeline and waits for it."""

import json
import logging
import os
import pickle
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from wayword.features.support.processes import usable_cores
from wayword.pipelines.beam import flink
from wayword.pipelines.beam.graph import noting_ignored, parse_options, runner_name, start
from wayword.pipelines.beam.loopback import confine_python
from wayword.pipelines.beam.supervisor import CANCEL_SECONDS


def _death(status: int) -> str:
    """Describe a worker's exit status. A shell reports signal N as 128 + N."""
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "A worker was killed (signal 9), most often for lack of memory: try fewer workers."
    return f"A worker ended with status {status}."


def _share_cores(workers: int) -> None:
    """Otherwise each worker's torch takes every core. To Beam, 0 workers means one a core."""
    cores = usable_cores()
    if workers != 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores // (workers or cores))))


class Submission:
    def __init__(self, answers: IO[str], private: Path) -> None:
        self._answers, self._private = answers, private
        self._first = threading.Lock()
        self._ignored: list[str] = []
        self._cancel: Callable[[], None] | None = None

    def answer(self, **fields: str) -> None:
        """Report how the pipeline ended. What goes wrong after that is only a consequence."""
        if self._first.acquire(blocking=False):
            fields["ignored"] = " ".join(self._ignored)
            print(json.dumps(fields), file=self._answers, flush=True)

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        # This is the only trace of a multi_processing worker's death: Beam itself waits on.
        if found := re.search(r"exited with return code (-?\d+)", str(failure.exc_value)):
            self.answer(died=_death(int(found[1])))
        threading.__excepthook__(failure)

    def run(self, message: Any) -> None:
        from apache_beam.options.pipeline_options import DirectOptions

        batch, flags = message
        threading.excepthook = self._thread_failed
        confine_python()
        options = parse_options(flags)
        workers = options.view_as(DirectOptions).direct_num_workers
        if on_flink := runner_name(options) == "flink":
            workers = flink.prepare(options, self._private, lambda s: self.answer(died=_death(s)))
        _share_cores(workers)
        with noting_ignored(options, self._ignored):
            running = start(batch, options)
        self._cancel = partial(flink.cancel, options) if on_flink else running.cancel
        state = running.wait_until_finish()
        self._cancel = None
        if state != "DONE":
            raise RuntimeError(f"The pipeline ended in the state {state}")

    def end_with_driver(self) -> None:
        """Wait until the driver closes its pipe or dies, and then end the whole process group."""
        try:
            os.read(0, 1)
            if self._cancel:
                cancel = threading.Thread(target=self._cancel, daemon=True)
                cancel.start()
                cancel.join(CANCEL_SECONDS)
            shutil.rmtree(self._private, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)


def main() -> None:
    # Workers and Java print to standard output, so the answer goes through a private copy of it.
    submission = Submission(os.fdopen(os.dup(1), "w", encoding="ascii"), Path(sys.argv[1]))
    os.dup2(2, 1)
    # Beam clears its temporary files at exit, and this process ends by a signal.
    tempfile.tempdir = sys.argv[1]
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    message = pickle.load(sys.stdin.buffer)
    guard = threading.Thread(target=submission.end_with_driver)
    guard.start()
    try:
        submission.run(message)
        submission.answer()
    except BaseException as error:
        logging.exception("The pipeline failed.")
        submission.answer(raised=f"{type(error).__name__}: {error}")
    guard.join()


if __name__ == "__main__":
    main()
