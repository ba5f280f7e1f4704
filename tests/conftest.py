import io
import json
import os
import shutil
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from five_models import RECIPE, by_run, unpack_five
from hypothesis import HealthCheck, settings
from sample import command, unpack
from toy import POLICY_SETS, Line

from wayword.features.support.files import cache_folder
from wayword.scoring.metrics.interface import METRICS
from wayword.workflows.cli import main

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session", autouse=True)
def jars(tmp_path_factory):
    """Tests share the user's jars, and start with no cached parse."""
    shared = cache_folder() / "jars"
    shared.mkdir(parents=True, exist_ok=True)
    cache = tmp_path_factory.mktemp("cache")
    (cache / "jars").symlink_to(shared)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYWORD_CACHE", str(cache))
        yield shared


@pytest.fixture(scope="module", autouse=True)
def only_our_metrics():
    """A metric that one file's tests name would otherwise be among the defaults of later files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(METRICS, "_members", dict(METRICS._members))
        yield


@pytest.fixture
def cold_cache(jars, tmp_path, monkeypatch):
    cache = tmp_path / "cold cache"
    cache.mkdir()
    (cache / "jars").symlink_to(jars)
    monkeypatch.setenv("WAYWORD_CACHE", str(cache))
    return cache


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.delenv("JAVA_HOME", raising=False)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("WAYWORD_DATA"):
        pytest.skip("WAYWORD_DATA does not name a folder of real data")
    return Path(os.environ["WAYWORD_DATA"]).absolute()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status != 0, self.out
        for word in words:
            assert str(word) in self.err
        return self


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def line(tmp_path):
    return Line(tmp_path / "line")


@pytest.fixture(scope="session")
def demo_build(tmp_path_factory):
    """The demo's sources and their store: a recipe, a data folder, a work folder, a snapshot."""
    from wayword.workflows.demo.sources import write_sources
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run import steps

    root = tmp_path_factory.mktemp("demo")
    write_sources(root / "data", scans=5, routes=24)
    recipe = load_recipe("demo")
    report = steps.build(recipe, root / "data", root / "work")
    assert not report.errors
    return recipe, root / "data", root / "work", report.snapshot


@pytest.fixture(scope="session")
def policy_build(demo_build):
    """The same, with the word vectors that policies need."""
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run import steps

    _, data, work, _ = demo_build
    recipe = load_recipe("demo", POLICY_SETS)
    return recipe, data, work, steps.build(recipe, data, work).snapshot


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A snapshot of two random houses, with every table that a model trains on. It is quick."""
    from wayword.workflows.gpu.scans import generated_store

    return generated_store(tmp_path_factory.mktemp("generated"), width=32, scan_count=2)


@pytest.fixture
def demo_work(demo_build, tmp_path):
    """A private copy of the demo's work folder."""
    return Path(shutil.copytree(demo_build[2], tmp_path / "demo work"))


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    """A folder with the sample's ``data``, and the ``work`` of a finished run. Tests copy it."""
    folder = unpack(tmp_path_factory.mktemp("sample"), "data/")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
        patch.chdir(folder)
        main(command("run", Path("data"), Path("work")))
    return folder


@pytest.fixture(scope="session")
def five_run(tmp_path_factory):
    """A folder in which today's code has run the recipe of five models, and what it printed."""
    unpack_five(folder := tmp_path_factory.mktemp("five"))
    for part in ("runs", "scores"):
        shutil.rmtree(folder / "work" / part)
    printed = io.StringIO()
    with chdir(folder), redirect_stdout(printed), pytest.raises(SystemExit, match="0"):
        main(["run", RECIPE, "--json"])
    return folder, printed.getvalue()


@pytest.fixture
def five(five_run, tmp_path):
    """Copy that folder to where ``cli`` runs, and give its scores by run."""
    shutil.copytree(five_run[0], tmp_path, dirs_exist_ok=True)
    return by_run(five_run[1])
