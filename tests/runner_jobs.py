"""Jobs that misbehave on cue, and a driver of them. Workers import this, so it stays light."""

import errno
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from wayword.features.store.partitions import Store
from wayword.pipelines.beam import worker
from wayword.pipelines.beam.run import run_jobs
from wayword.pipelines.jobs import PartitionJob


class Terminated(KeyboardInterrupt):
    pass


def _terminate(*_):
    raise Terminated


def _full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _write(act, cues, folder):
    if act == "hold":
        (cues / f"holding-{os.getpid()}").touch()
        time.sleep(120)
    elif act == "fill":
        worker.publish_json = _full
    elif act == "bug":
        raise KeyError("oops")
    elif act == "nap":
        time.sleep(0.2)
    (folder / "done").write_text(act)
    return {}


def main(root, acts, *flags):
    """Run a job for each act, and print the outcomes, or what was raised."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _terminate)
    jobs = [
        PartitionJob("acts", f"{act}{number}", "f", partial(_write, act, Path(root)))
        for number, act in enumerate(acts.split())
    ]
    try:
        answer = [asdict(outcome) for outcome in run_jobs(jobs, Store(Path(root, "store")), flags)]
    except BaseException as error:
        answer = f"{type(error).__name__}: {error}"
    json.dump(answer, sys.stdout)
