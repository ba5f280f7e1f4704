"""Each schedule's command is taken from its file, and run on a toy recipe."""

import configparser
import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

SCHEDULES = Path(__file__).parents[2] / "workflows/schedules"


@pytest.fixture
def lab(line, tmp_path):
    """Stands for /srv/wayword."""
    lab = tmp_path / "lab"
    shutil.copytree(line.folder, lab / "data")
    shutil.copy(line.recipe, lab / "recipe.toml")
    install(lab, "from wayword.workflows.cli import main; main()")
    return lab


def install(lab, code):
    program = lab / "venv/bin/wayword"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", code])} "$@"\n')
    program.chmod(0o755)


def text(name, lab):
    return (SCHEDULES / name).read_text().replace("/srv/wayword", str(lab))


def cron(lab):
    (entry,) = (line for line in text("crontab", lab).splitlines() if not line.startswith("#"))
    assert "%" not in entry
    return ["/bin/sh", "-c", entry.split(maxsplit=5)[5]]


def systemd(lab):
    unit = configparser.ConfigParser()
    unit.read_string(text("wayword.service", lab))
    return shlex.split(unit["Service"]["ExecStart"])


def slurm(lab):
    return ["/bin/bash", "-c", text("wayword.sbatch", lab), "wayword.sbatch"]


def kubernetes(lab):
    job = yaml.safe_load(text("cronjob.yaml", lab))["spec"]["jobTemplate"]["spec"]
    (container,) = job["template"]["spec"]["containers"]
    return [*container["command"], *container["args"]]


def start(command, lab):
    """As schedulers do: with no terminal, in another folder."""
    program = shutil.which(command[0], path=lab / "venv/bin")
    return subprocess.run(
        [program, *command[1:]], input="", capture_output=True, text=True, cwd=lab.parent
    )


@pytest.mark.parametrize("schedule", [cron, systemd, slurm, kubernetes])
def test_schedule_builds_the_store(cli, lab, schedule):
    done = start(schedule(lab), lab)
    assert done.returncode == 0, done.stderr
    folders = "--data", lab / "data", "--work", lab / "work"
    assert cli("build", lab / "recipe.toml", *folders, "--json").json["built"] == 0


def test_cron_prints_only_on_failure(lab):
    install(lab, "print('progress')")
    assert start(cron(lab), lab).stdout == ""
    install(lab, "raise SystemExit(3)")
    assert "status 3" in start(cron(lab), lab).stdout
    assert (lab / "run.log").read_text() == "progress\n"


def test_slurms_signal_and_arguments_reach_the_command(lab):
    install(
        lab,
        "import json, signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)); "
        "print(json.dumps(sys.argv), flush=True); time.sleep(20)",
    )
    with subprocess.Popen([*slurm(lab), "--set", "note=a b"], stdout=subprocess.PIPE) as job:
        assert json.loads(job.stdout.readline())[-2:] == ["--set", "note=a b"]
        job.send_signal(signal.SIGTERM)
        assert job.wait(10) == 143


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(lab):
    units = [lab / name for name in ("wayword.service", "wayword.timer")]
    for unit in units:
        unit.write_text(text(unit.name, lab))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # A misspelt key is only a warning.
    assert done.returncode == 0 and "wayword." not in done.stderr, done.stderr
