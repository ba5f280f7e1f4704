"""Watching a driver from outside: its processes, and what they listen on."""

import ipaddress
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from wayword.pipelines.beam import run

PROCESSES = "--direct_running_mode=multi_processing", "--direct_num_workers=2"
THREADS = "--direct_running_mode=multi_threading", "--direct_num_workers=2"
FLINK = "--runner=FlinkRunner", "--parallelism=2"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "Waited too long."
        time.sleep(0.05)
    return found


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Family:
    """The processes that descend from one, other than those that it has now."""

    def __init__(self, pid):
        self.root = psutil.Process(pid)
        self.older = set(self.root.children(recursive=True))
        self.members, self.ports = set(), set()

    def look(self):
        with suppress(psutil.Error):
            self.members |= set(self.root.children(recursive=True)) - self.older
        for process in list(self.members):
            with suppress(psutil.Error):
                found = process.net_connections()
                self.ports |= {c.laddr for c in found if c.status == psutil.CONN_LISTEN}


@contextmanager
def contained(pid):
    """Require that a process's offspring listen only on loopback, and are gone at the end."""
    family, stop = Family(pid), threading.Event()

    def watch():
        while not stop.wait(0.25):
            family.look()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield family
        until(lambda: not any(map(alive, list(family.members))), 15)
    finally:
        stop.set()
        thread.join()
        for process in filter(alive, family.members):
            process.kill()
    for ip, _ in family.ports:
        assert ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback, family.ports


def environment(folder):
    """Lets workers import ``runner_jobs``, and keeps temporary files where a test can see them."""
    (folder / "tmp").mkdir(exist_ok=True)
    path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(path), "TMPDIR": str(folder / "tmp")}


class Driver:
    def __init__(self, folder, process, family):
        self.folder, self.process, self.family = folder, process, family

    def holder(self):
        """Wait for the worker that is in the middle of a ``hold`` job."""
        until(lambda: any(self.folder.glob("holding-*")) or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()
        self.family.look()
        return psutil.Process(int(next(self.folder.glob("holding-*")).name.partition("-")[2]))

    def answer(self, seconds=180):
        out, self.err = self.process.communicate(timeout=seconds)
        return json.loads(out)


@contextmanager
def driving(folder, acts, *flags):
    code = "import sys, runner_jobs; runner_jobs.main(*sys.argv[1:])"
    command = [sys.executable, "-c", code, str(folder), acts, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env=environment(folder), **pipes) as process,
        contained(process.pid) as family,
    ):
        try:
            yield Driver(folder, process, family)
        finally:
            process.kill()


def contents(work):
    """Every partition's fingerprint, metadata and bytes."""
    found = {}
    for commit in work.glob("store/*/*/commit.json"):
        record = json.loads(commit.read_bytes())
        folder = work / "store" / record["folder"]
        files = {name: (folder / name).read_bytes() for name in record["files"]}
        found[record["table"], record["key"]] = record["fingerprint"], record["meta"], files
    return found


def build_like_local(cli, line, monkeypatch, flags, *sets):
    """Build with these flags, require the local runner's store, and return the workers' ids."""
    cli(*line.command("build", *sets)).json  # noqa: B018
    local, line.work = line.work, line.folder / "other work é"
    outcomes, collect = [], run._collect

    def recording(*arguments):
        outcomes.extend(found := collect(*arguments))
        return found

    monkeypatch.setattr(run, "_collect", recording)
    with contained(os.getpid()) as family:
        report = cli(*line.command("build", *sets), *(f"--beam={flag}" for flag in flags)).json
    assert family.ports
    assert report["snapshot"] and report["built"] == len(contents(local)) > 0
    assert contents(line.work) == contents(local)
    return {int(outcome.worker.rpartition(":")[2]) for outcome in outcomes}
