"""Running a pipeline in a process group of its own, so that it can always be ended.

Beam waits for ever on a worker that has died, and leaves job servers and workers behind when it
is interrupted. So every runner but the in-process one is driven by ``submitter``, which takes
its batch on standard input, answers with one line, and stops when that input closes.
"""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wayword.features.support.errors import WaywordError
from wayword.pipelines.beam.graph import JobBatch, warn_of_ignored
from wayword.pipelines.beam.watch import Watch
from wayword.pipelines.beam.worker import untagged

CANCEL_SECONDS = 5.0
"""How long a runner has to cancel its pipeline."""


@dataclass(frozen=True)
class Stop:
    """Why a pipeline ended early."""

    reason: str
    details: str
    """Says where Beam's own log is."""
    raised: bool = False
    """Whether the runner gave up by itself, as it does on bad options."""


def _patience() -> int:
    text = os.environ.get("WAYWORD_WORKER_TIMEOUT") or "300"
    if not text.isdecimal() or int(text) < 5:
        raise WaywordError(f"WAYWORD_WORKER_TIMEOUT is {text!r}. Give 5 or more whole seconds.")
    return int(text)


def _stalled(watch: Watch, patience: int) -> str | None:
    """Catch what the runner does not report: a frozen worker, or one that died as it started."""
    if watch.silence >= patience:
        return f"A worker has given no sign of life for {patience} s."
    # A cluster may need minutes to find machines and pull an image.
    if watch.idleness >= 6 * patience:
        return f"The runner has had no worker at work for {6 * patience} s."
    return None


@contextmanager
def _submitter(output: IO[bytes]) -> Iterator["subprocess.Popen[bytes]"]:
    with tempfile.TemporaryDirectory(prefix="wayword-", ignore_cleanup_errors=True) as private:
        process = subprocess.Popen(
            [sys.executable, "-m", "wayword.pipelines.beam.submitter", private],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            # The user's working folder stays off the import path, of the workers too.
            env={**os.environ, "PYTHONSAFEPATH": "1"},
            start_new_session=True,
        )
        try:
            yield process
        finally:
            try:
                assert process.stdin is not None
                with suppress(OSError):
                    process.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(CANCEL_SECONDS + 1)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _answer(message: object, watch: Watch, output: IO[bytes]) -> dict[str, str]:
    patience = _patience()
    # In this order: the reader is released when the process ends, and its pipe is closed last.
    with ExitStack() as pipes, ThreadPoolExecutor(1) as reader, _submitter(output) as process:
        assert process.stdin is not None and process.stdout is not None
        pipes.enter_context(process.stdout)
        with suppress(BrokenPipeError):
            pickle.dump(message, process.stdin)
            process.stdin.flush()
        line = reader.submit(process.stdout.readline)
        while not wait([line], timeout=0.5).done:
            if stalled := _stalled(watch, patience):
                return {"died": f"{stalled} WAYWORD_WORKER_TIMEOUT sets the limit."}
    if not line.result():
        return {"died": f"The process that drives Beam ended with status {process.returncode}."}
    return dict(json.loads(line.result()))


def _root_cause(trace: str) -> str:
    """Pick the line of a Java or Python trace that says what went wrong."""
    lines = re.findall(r"^(?:Caused by: )?([\w.$]+(?:Error|Exception)\b.*)", trace, re.MULTILINE)
    return str(lines[-1] if lines else trace.strip().partition("\n")[0])[:400].rstrip(".")


def supervise(batch: JobBatch, flags: Sequence[str], watch: Watch) -> Stop | None:
    """Run a batch to its end, or say why it stopped. No process of it is left either way."""
    descriptor, name = tempfile.mkstemp(prefix="wayword-beam-", suffix=".log")
    details, stop = f"Beam's log is {name}.", None
    try:
        with open(descriptor, "wb") as output:
            answer = _answer((batch, list(flags)), watch, output)
        warn_of_ignored(answer.get("ignored", "").split())
        if plain := untagged(answer.get("raised", "")):
            raise plain
        # That is all that a Java runner knows of a worker's death on another machine.
        if "CANCELLED: client cancelled" in answer.get("raised", ""):
            stop = Stop("The runner lost a worker, which was probably killed.", details)
        elif "raised" in answer:
            stop = Stop(f"Beam stopped: {_root_cause(answer['raised'])}.", details, raised=True)
        elif "died" in answer:
            stop = Stop(answer["died"], details)
        return stop
    finally:
        if stop is None:
            Path(name).unlink(missing_ok=True)
