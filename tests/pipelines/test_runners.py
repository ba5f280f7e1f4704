import json
import logging
import os
import signal
import time
from pathlib import Path

import pytest
from drivers import PROCESSES, THREADS, build_like_local, driving, until
from toy import write_lines

from wayword.features.support.errors import WaywordError
from wayword.features.support.progress import advance
from wayword.pipelines.beam import handover as parcels
from wayword.pipelines.beam import run as beam_run
from wayword.pipelines.beam import watch
from wayword.pipelines.beam.loopback import confine_python


@pytest.mark.slow
def test_processes_build_the_local_store(cli, line, monkeypatch):
    row = {"scan": "s", "viewpoint": "A", "view": 0, "label": "sofa", "score": 1}
    write_lines(line.folder / "d.jsonl", [json.dumps(row)])
    # Workers must not import from the folder in which the user happens to be.
    Path("grpc.py").write_text("raise SystemExit(1)")
    workers = build_like_local(cli, line, monkeypatch, PROCESSES, "detections.file=d.jsonl")
    assert len(workers) >= 2 and os.getpid() not in workers


@pytest.mark.parametrize("flags", [(), THREADS], ids=["in process", "threads"])
def test_failed_job_spares_the_others(tmp_path, flags):
    with driving(tmp_path, "bug nap", *flags, "--dirct_num_workers=secret") as driver:
        bug, nap = driver.answer()
    assert (bug["written"], bug["error"]) == ([], "KeyError: 'oops'")
    assert (nap["written"], nap["error"]) == (["nap1"], None) and 0.2 <= nap["seconds"] < 20
    assert "acts/bug0" in driver.err and 'raise KeyError("oops")' in driver.err
    assert "know the option --dirct_num_workers," in driver.err and "secret" not in driver.err
    assert not list(tmp_path.glob("tmp/*"))


@pytest.mark.slow
def test_killed_worker_fails_at_once_and_the_next_run_finishes(tmp_path):
    with driving(tmp_path, "hold nap nap", *PROCESSES) as driver:
        driver.holder().kill()
        error = driver.answer(20)[0]["error"]
    assert "was killed" in error and "acts/hold0" in error
    assert str(next(tmp_path.glob("tmp/*.log"))) in error
    with driving(tmp_path, "nap nap nap", *PROCESSES) as driver:
        assert [outcome["error"] for outcome in driver.answer()] == [None] * 3


@pytest.mark.slow
def test_worker_that_falls_silent_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYWORD_WORKER_TIMEOUT", "5")
    with driving(tmp_path, "hold", PROCESSES[0]) as driver:
        driver.holder().suspend()
        assert "no sign of life for 5 s" in driver.answer(40)[0]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "sent", "raised"),
    [
        ((), signal.SIGINT, "KeyboardInterrupt: "),
        ((), signal.SIGTERM, "Terminated: "),
        (THREADS, signal.SIGTERM, "Terminated: "),
        (PROCESSES, signal.SIGINT, "KeyboardInterrupt: "),
    ],
)
def test_interruption_comes_out_as_itself(tmp_path, flags, sent, raised):
    with driving(tmp_path, "hold", *flags) as driver:
        driver.holder()
        driver.process.send_signal(sent)
        assert (driver.answer(20), driver.err) == (raised, "")
    assert not list(tmp_path.glob("tmp/*"))


@pytest.mark.slow
def test_workers_end_with_a_killed_driver(tmp_path):
    with driving(tmp_path, "hold", *PROCESSES) as driver:
        assert driver.holder() in driver.family.members
        driver.process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), PROCESSES], ids=["in process", "processes"])
def test_full_disk_is_one_plain_error(tmp_path, flags):
    with driving(tmp_path, "fill", *flags) as driver:
        answer = driver.answer()
    assert answer.startswith("OSError: Cannot record") and answer.endswith("are kept.")
    assert "No space left on device" in answer and driver.err == ""


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--runner=Flank", "Unexpected pipeline runner: Flank"),
        ("--runner=apache_beam.runners.dask.dask_runner.DaskRunner", "Dask runner drops work"),
    ],
)
def test_bad_runner(cli, line, monkeypatch, tmp_path, flag, message):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert "Traceback" not in cli(*line.command("build"), f"--beam={flag}").refused(message).err


def test_worker_that_does_not_share_the_work_folder(cli, line, monkeypatch):
    monkeypatch.setattr("wayword.pipelines.beam.run.open_folder", lambda folder: None)
    cli(*line.command("build")).refused("cannot see", "Mount the work and data folders")
    assert not list(line.work.glob("store/graphs/*"))


def test_job_that_was_altered_in_the_shared_folder_is_not_loaded(tmp_path):
    digest = parcels.send("the driver's", tmp_path, 0)
    assert parcels.receive(digest, tmp_path, 0) == "the driver's"
    parcels.send("another's", tmp_path, 0)
    with pytest.raises(WaywordError, match="not as the driver wrote it"):
        parcels.receive(digest, tmp_path, 0)


def test_progress_adds_up_and_a_long_job_is_not_taken_for_dead(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(watch, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr("wayword.features.support.progress.LOG_SECONDS", 0)
    caplog.set_level(logging.INFO)
    watch.open_folder(tmp_path)
    watch.outcome_file(tmp_path, 0).write_text("{}")
    with watch.watching(tmp_path, [2, 6]) as seen:
        with watch.marking(tmp_path, 1):
            advance(1)
            until(lambda: any(" 3/8 [" in m for m in caplog.messages), 9)
            for _ in range(3):
                time.sleep(0.2)
                until(lambda: seen.silence < 0.1, 9)
        until(lambda: seen.silence > 0.1, 9)
        assert seen.idleness == 0
        watch.outcome_file(tmp_path, 1).write_text("{}")
        until(lambda: seen.idleness > 0.1 and seen.silence == 0, 9)


def test_runner_that_never_begins_is_given_up(cli, line, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(watch.Watch, "idleness", 1800)
    cli(*line.command("build"), f"--beam={PROCESSES[0]}").refused("no worker at work for 1800 s")
    monkeypatch.setenv("WAYWORD_WORKER_TIMEOUT", "soon")
    cli(*line.command("build"), f"--beam={PROCESSES[0]}").refused("'soon'", "whole seconds")


def test_beam_shows_each_table_and_counts_what_became_of_its_jobs(cli, line, monkeypatch):
    results, start = [], beam_run.start
    monkeypatch.setattr(beam_run, "start", lambda *a: results.append(start(*a)) or results[-1])
    line.dataset.write_text("[{}]")
    assert cli(*line.command("build")).status == 3
    counted = {
        (found.key.step, found.key.metric.name): found.result
        for found in results[0].metrics().query()["counters"]
    }

    def count(table, name):
        return sum(
            n for (step, own), n in counted.items() if f"Build {table}" in step and own == name
        )

    assert [count(t, "partitions") for t in ("graphs", "episodes", "views")] == [2, 0, 2]
    assert [count(t, "failures") for t in ("graphs", "episodes", "views")] == [0, 1, 0]


def test_servers_that_cannot_be_confined_are_refused(monkeypatch):
    monkeypatch.setattr("grpc.server", lambda _: object())
    with pytest.raises(WaywordError, match="cannot be kept to this machine"):
        confine_python()
