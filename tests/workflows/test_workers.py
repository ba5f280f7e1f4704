"""Steps that are taken side by side. Each command is a process, as its workers are."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from campaign import result_of
from five_models import RECIPE, by_run
from toy import Line, episode

from wayword.features.support import processes
from wayword.features.support.job_log import read_records
from wayword.training.checker.settings import CheckerSettings
from wayword.workflows.run import side_by_side

PLUG_IN = """
import time
from pathlib import Path

import own_parts
import torch

from wayword import WaywordError


class Watched(own_parts.Parrot):
    class Settings(own_parts.Parrot.Settings):
        pass

    def __init__(self, settings, *sizes):
        super().__init__(settings, *sizes)
        self.name = settings.name

    def encode(self, *inputs):
        if self.training:
            Path(f"{self.name} has {torch.get_num_threads()}").touch()
            if Path(f"hold {self.name}").exists():
                time.sleep(0.2)
            if Path(f"fail {self.name}").exists():
                raise WaywordError("It was told to fail.")
        return super().encode(*inputs)
"""
TWO_MODELS = """
[episodes]
train = "Toy_train.json"
val_seen = "Toy_val_seen.json"
[holdout]
trained = ["val_seen"]
[views]
file = "views.tsv"
[models.a]
class = "watched:Watched"
iterations = 600
min_count = 1
[models.b]
class = "watched:Watched"
iterations = 1_000
min_count = 1
seed = 1
[evaluate]
splits = ["val_seen"]
metrics = ["own_parts:Brevity"]
"""


def started(folder, *arguments, cores=1):
    """Start a command that believes in so many cores, whatever this machine has."""
    program = (
        # A shell's background jobs inherit an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from wayword.workflows import cli; from wayword.workflows.run import side_by_side;"
        f"side_by_side._cores = lambda: {cores}; cli.main()"
    )
    command = [sys.executable, "-c", program, *map(str, arguments), "--workers=2"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes)


def until_there(process, *files):
    while not all(file.exists() for file in files):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)


def weights_and_scores(work):
    _, weights, scores = result_of(work)
    return sorted((path.parts[1], path.name, digest) for path, digest in weights.items()), scores


def states(work):
    record = read_records(work / "scores")[-1]
    taken = (s for s in record["stages"] if s["stage"] != "build")
    kinds = "built", "reused", "failed", "stale"
    return record["status"], {f"{s['stage']} {s['name']}": max(kinds, key=s.get) for s in taken}


@pytest.fixture
def two(tmp_path):
    line = Line(tmp_path / "line")
    line.write_split(episode(2, "ABCD", "Turn right and walk to the sofa."), split="val_seen")
    line.recipe.write_text(TWO_MODELS)
    shutil.copy(Path(__file__).with_name("own_parts.py"), line.folder)
    (line.folder / "watched.py").write_text(PLUG_IN)
    for name in "ab":
        (tmp_path / f"hold {name}").touch()
    return line


@pytest.mark.slow
@pytest.mark.skipif(torch.get_num_threads() > 1, reason="thread counts change the last bits")
def test_two_workers_give_what_one_process_does(five_run, tmp_path):
    for part in ("data", "work/store"):
        shutil.copytree(five_run[0] / part, tmp_path / part)
    printed, log = started(tmp_path, "run", RECIPE, "--json").communicate()
    assert printed, log
    assert weights_and_scores(tmp_path / "work") == weights_and_scores(five_run[0] / "work")
    assert list(by_run(printed)) == list(by_run(five_run[1]))
    ours, theirs = (
        {(s["stage"], s["name"]): s["built"] for s in steps if s["stage"] != "build"}
        for steps in (json.loads(each)["steps"] for each in (printed, five_run[1]))
    )
    assert ours == theirs
    assert all(f"[{stage} {name}] Done." in log for stage, name in ours)
    assert log.index("[fit transformer] Begun.") < log.index("[fit speaker] Done.")
    assert "[fit map] Iteration 40: loss" in log


@pytest.mark.slow
def test_the_last_step_gets_every_core_and_its_failure_keeps_the_others_work(two, tmp_path):
    process = started(tmp_path, *two.command("run"), cores=2)
    until_there(process, tmp_path / "a has 1", tmp_path / "b has 1")
    assert not list(tmp_path.glob("? has 2"))
    (tmp_path / "hold a").unlink()
    until_there(process, tmp_path / "b has 2", two.work / "runs/a/newest.pt")
    while states(two.work)[1].get("score a val_seen") != "built":
        assert process.poll() is None
        time.sleep(0.05)
    (tmp_path / "fail b").touch()
    _, log = process.communicate()
    assert process.returncode == 1 and "Traceback" not in log
    assert "[fit b] Failed." in log and log.endswith("Error: It was told to fail.\n")
    done = dict.fromkeys(("fit a", "predict a val_seen", "score a val_seen"), "built")
    assert states(two.work) == ("failed", done | {"fit b": "failed"})


@pytest.mark.slow
@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_no_worker_outlives_the_command(two, tmp_path, how):
    process = started(tmp_path, *two.command("run"))
    until_there(process, tmp_path / "a has 1", tmp_path / "b has 1")
    workers = psutil.Process(process.pid).children()
    assert len(workers) == 2
    if how == "interrupt":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    # The workers hold the same pipes, so this ends only when they have. Held, they need minutes.
    _, log = process.communicate(timeout=100)
    assert "Traceback" not in log and not list(two.work.glob("runs/*/*/done.json"))
    if how == "interrupt":
        assert process.returncode == 130 and len(list(two.work.glob("runs/*/*/last.pt"))) == 2
        assert states(two.work) == ("stopped", {"fit a": "stale", "fit b": "stale"})


@pytest.mark.slow
def test_a_sweep_trains_a_shared_model_once(two, tmp_path):
    for name in "ab":
        (tmp_path / f"hold {name}").unlink()
    sets = "--set=models.b=null", "--set=models.a.iterations=20", "--over=decoding.beams=1,2"
    printed, log = started(tmp_path, *two.command("sweep"), *sets).communicate()
    assert [score["run"] for score in json.loads(printed)["scores"]] == ["a-beams=1", "a-beams=2"]
    assert len(list(two.work.glob("runs/*/*/done.json"))) == 1
    assert log.count("] Done.") == 5
    assert [record["status"] for record in read_records(two.work / "scores")] == ["done", "done"]


def test_workers_start_only_where_they_pay(monkeypatch):
    def workers(*iterations, device="cpu", cores=8, gigabytes=64, threads=8):
        monkeypatch.setattr(side_by_side, "usable_cores", lambda: cores)
        monkeypatch.setattr(side_by_side, "usable_memory", lambda: gigabytes * 1e9)
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return side_by_side.default_workers(
            CheckerSettings(name=f"m{n}", iterations=count, device=device)
            for n, count in enumerate(iterations)
        )

    long = 5_000, 5_000
    assert workers(*long) == 8
    assert workers() == workers(80_000) == workers(80_000, 400, 400) == 1
    assert workers(*long, cores=1) == workers(*long, threads=1) == workers(*long, gigabytes=2) == 1
    assert workers(*long, cores=2) == workers(*long, gigabytes=8) == 2
    assert workers(*long, device="cuda") == 1
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert workers(*long, device="auto") == 1 and workers(*long) == 8
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert workers(*long) == 1


def test_a_containers_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(processes, "_CGROUPS", tmp_path)
    monkeypatch.setattr(processes, "_OWN_CGROUP", own := tmp_path / "own")
    assert processes.usable_cores() == 64
    own.write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    (tmp_path / "job/memory.max").write_text("1000000\n")
    assert (processes.usable_cores(), processes.usable_memory()) == (2, 1_000_000)
