"""Builds on real Flink. Each test starts a JVM, and the first ever downloads 121 MB of jars."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import requests
from drivers import FLINK, build_like_local, contained, driving, until

from wayword.features.support.java.runtime import find_java
from wayword.pipelines.beam.flink_server import libraries, server_jar
from wayword.pipelines.beam.pool import WorkerPool

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_java(monkeypatch):
    """These JVMs live for seconds, too few to repay the optimising compiler."""
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    server_jar()


def add_scans(line):
    for number in range(10):
        line.write_graph(f"u{number}", {"A": (0, 0, 0), "B": (number + 1, 0, 0)}, ["AB"])


def test_two_worker_processes_build_the_local_store(cli, line, monkeypatch):
    add_scans(line)
    workers = build_like_local(cli, line, monkeypatch, FLINK)
    assert len(workers) == 2 and os.getpid() not in workers


def test_two_slots_work_at_the_same_time(tmp_path):
    with driving(tmp_path, " ".join(["hold"] * 24), *FLINK) as driver:
        until(lambda: len(list(tmp_path.glob("holding-*"))) == 2)
        driver.process.send_signal(signal.SIGINT)
        assert (driver.answer(20), driver.err) == ("KeyboardInterrupt: ", "")


def test_killed_worker_fails_at_once_and_the_next_run_finishes(tmp_path):
    with driving(tmp_path, "hold nap", *FLINK) as driver:
        driver.holder().kill()
        error = driver.answer(20)[0]["error"]
    assert "was killed" in error and "acts/hold0" in error
    with driving(tmp_path, "nap nap", *FLINK) as driver:
        assert [outcome["error"] for outcome in driver.answer()] == [None] * 2


def test_ctrl_c_leaves_no_process(tmp_path):
    with driving(tmp_path, "hold", *FLINK) as driver:
        driver.holder()
        assert "java" in {
            process.name() for process in driver.family.members if process.is_running()
        }
        driver.process.send_signal(signal.SIGINT)
        assert (driver.answer(20), driver.err) == ("KeyboardInterrupt: ", "")
    assert not list(tmp_path.glob("tmp/*"))


def test_stopping_one_task_managers_worker_spares_anothers_of_the_same_name(monkeypatch):
    popen, workers, deaths = subprocess.Popen, [], []

    def sleeper(command, **options):
        workers.append(popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        return workers[-1]

    monkeypatch.setattr(subprocess, "Popen", sleeper)
    pool, request = WorkerPool(deaths.append), SimpleNamespace(worker_id="1-1", control_endpoint="")
    try:
        pool.StartWorker(request, None), pool.StartWorker(request, None)
        pool.StopWorker(request, None)
        with pytest.raises(subprocess.TimeoutExpired):
            workers[1].wait(0.5)
        assert workers[0].poll() is None
        pool.StopWorker(request, None)
        assert [worker.wait(20) for worker in workers] == [-signal.SIGKILL] * 2
        assert not deaths
    finally:
        WorkerPool.running.remove(pool)
        for worker in workers:
            worker.kill()


def ask(master, page):
    return requests.get(f"http://{master}/{page}", timeout=30).json()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A job manager and two task managers of one slot each, in three JVMs."""
    if not os.environ.get("WAYWORD_TEST_CLUSTER"):
        pytest.skip("takes minutes: set WAYWORD_TEST_CLUSTER=1")
    monkeypatch.setenv("no_proxy", "localhost")
    rest = free_port()
    hosts = "rest.address rest.bind-address jobmanager.rpc.address jobmanager.bind-host"
    config = dict.fromkeys(
        [*hosts.split(), "taskmanager.host", "taskmanager.bind-host"], "localhost"
    )
    memory = {"task.heap": 512, "task.off-heap": 256, "managed": 128, "jvm-metaspace": 256}
    config |= {
        "rest.port": rest,
        "jobmanager.rpc.port": free_port(),
        "io.tmp.dirs": str(tmp_path),
        # Flink's start scripts would work these out.
        "taskmanager.cpu.cores": 1,
        **{f"taskmanager.memory.{part}.size": f"{size}m" for part, size in memory.items()},
        **{f"taskmanager.memory.framework.{part}.size": "128m" for part in ("heap", "off-heap")},
        **{
            f"taskmanager.memory.{part}.{end}": "64m"
            for part in ("network", "jvm-overhead")
            for end in ("min", "max")
        },
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    opened = (f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in ("lang", "util", "nio"))
    # As on a real cluster, Beam's classes must arrive with the job.
    jars = os.pathsep.join(str(jar) for jar in libraries() if not jar.name.startswith("beam-"))
    java = [find_java(), *opened, f"-Djava.io.tmpdir={tmp_path}", "-cp", jars]

    def slots():
        with suppress(OSError):
            return ask(f"localhost:{rest}", "overview").get("slots-total")

    with contained(os.getpid()), ExitStack() as stack:
        log = stack.enter_context((tmp_path / "cluster.log").open("wb"))
        task_manager = "taskexecutor.TaskManagerRunner"
        for main in ("entrypoint.StandaloneSessionClusterEntrypoint", task_manager, task_manager):
            command = [*java, f"org.apache.flink.runtime.{main}", "--configDir", tmp_path]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=log)).kill)
        until(lambda: slots() == 2)
        yield f"localhost:{rest}"


def test_cluster_of_two_task_managers_builds_the_local_store(cli, line, monkeypatch, cluster):
    add_scans(line)
    flags = *FLINK, f"--flink_master={cluster}", "--environment_type=LOOPBACK"
    assert len(build_like_local(cli, line, monkeypatch, flags)) == 2


def test_ctrl_c_cancels_the_clusters_job(tmp_path, cluster):
    flags = "--runner=FlinkRunner", f"--flink_master={cluster}", "--environment_type=LOOPBACK"
    with driving(tmp_path, "hold", *flags) as driver:
        driver.holder()
        driver.process.send_signal(signal.SIGINT)
        assert driver.answer(20) == "KeyboardInterrupt: "
    until(lambda: ask(cluster, "overview")["jobs-cancelled"] == 1, 60)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--flink_master=localhost:1", "needs --environment_type"),
        ("--flink_version=2.0", "--flink_job_server_jar"),
        ("--flink_version=2.2", "--flink_job_server_jar"),
        ("--flink_submit_uber_jar", "--flink_job_server_jar"),
    ],
)
def test_options_that_cannot_work(cli, line, flag, message):
    cli(*line.command("build"), "--beam=--runner=flink", f"--beam={flag}").refused(message)


def test_no_java(cli, line, no_java):
    cli(*line.command("build"), "--beam=--runner=FlinkRunner").refused("Java was not found")
