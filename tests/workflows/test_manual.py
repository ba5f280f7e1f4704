"""The manual's generated page is current, and the tutorial's commands work."""

import gzip
import hashlib
import json
import re
import shlex
import shutil
import threading
import tomllib
import zipfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import settings_page
import yaml
from toy import write_json

from wayword.features.support.settings import Settings
from wayword.training.registry import MODELS
from wayword.workflows.demo.sources import write_sources
from wayword.workflows.fetch import catalogue
from wayword.workflows.recipe import Recipe

ROOT = Path(__file__).parents[2]


def test_the_page_of_settings_is_current_and_whole():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run tests/settings_page.py"
    sections = {
        k
        for f in Recipe.model_fields.values()
        for k in (f.annotation, *getattr(f.annotation, "__args__", ()))
    }
    kinds = [k for k in sections if isinstance(k, type) and issubclass(k, Settings)]
    for kind in (*kinds, *map(MODELS.get, MODELS.ours)):
        shown = (base for base in kind.__mro__ if base in settings_page.SECTIONS.values())
        assert {key for base in shown for key in settings_page.meanings(base)} == set(
            kind.model_fields
        )


def test_the_modules_that_the_manual_names_exist():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    folders = "features|knowledge|scoring|pipelines|training|workflows|examples|tests|benchmarks"
    named = set(re.findall(rf"`((?:{folders})/[\w/]+\.(?:py|sql|toml))`", pages))
    assert len(named) > 20 and {name for name in named if not (ROOT / name).exists()} == set()


def test_the_release_has_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


def write_public_files(site):
    """Write the demo's houses as the files that the tutorial fetches."""
    write_sources(demo := site.parent / "demo", scans=3, size=3, routes=12)
    shutil.copytree(demo / "connectivity", site / "connectivity")
    for split in ("train", "val_seen", "val_unseen"):
        items = json.loads((demo / f"Demo_{split}.json").read_text())
        items[0]["path_id"] = 2559 if split == "val_unseen" else items[0]["path_id"]
        write_json(site / f"r2r/R2R_{split}.json", items)
    write_json(site / "r2r/R2R_test.json", [item | {"path": item["path"][:1]} for item in items])
    views = {
        str(view): {"global_cap": "a kitchen with a sink", "dense_cap": []} for view in range(36)
    }
    for graph in (site / "connectivity").iterdir():
        names = (entry["image_id"] for entry in json.loads(graph.read_text()))
        write_json(
            site / f"captions/{graph.name.partition('_')[0]}.json", dict.fromkeys(names, views)
        )
    (site / "knowledge").mkdir()
    packed = gzip.compress((demo / "conceptnet.csv").read_bytes())
    (site / "knowledge/conceptnet-assertions-5.7.0.csv.gz").write_bytes(packed)
    with zipfile.ZipFile(site / "knowledge/glove.840B.300d.zip", "w") as archive:
        archive.write(demo / "glove.txt", "glove.840B.300d.txt")


@pytest.fixture
def mirror(tmp_path_factory, monkeypatch):
    write_public_files(site := tmp_path_factory.mktemp("public") / "site")
    real = {file.path.partition("/")[0]: file for file in catalogue.public_files() if file.sha256}
    files = [file for file in catalogue.public_files() if not file.sha256]
    for path in site.glob("[cr]*/*"):
        content, name = path.read_bytes(), path.relative_to(site).as_posix()
        pinned = {"limit": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        files.append(replace(real[path.parent.name], path=name, **pinned))
    monkeypatch.setattr(catalogue, "public_files", lambda: files)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WAYWORD_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield
        server.shutdown()


SHORT = {
    "r2r-captions": (
        "speaker.iterations=20 speaker.max_generated=12 decoding.samples=4 decoding.references=4"
    ),
    "r2r-captions-policies": (
        "augmentation.count=20 augmentation.min_steps=2 generative.pretrain_iterations=2 "
        "generative.iterations=2 discriminative.iterations=2"
    ),
    "r2r-captions-checker": "checker.iterations=2",
}


@pytest.mark.slow
def test_the_tutorial(cli, mirror):
    page = (ROOT / "docs/tutorial.md").read_text()
    commands = [
        shlex.split(c)[1:]
        for block in re.findall(r"```sh\n(.*?)```", page, re.S)
        for c in block.splitlines()
    ]
    printed, short = defaultdict(str), []
    for command in commands:
        if command[0] == "run":
            own = [f"--set={assignment}" for assignment in SHORT[command[1]].split()]
            # The policies' recipe must ask for the speaker that is already trained.
            short = short + own if command[1] == "r2r-captions-policies" else own
            command += short
        done = cli(*command)
        assert done.status == 0, done.err
        printed[command[0]] += done.out
    assert list(printed) == ["fetch", "run", "table", "compare", "plot", "report", "sql"]
    assert re.search(r"fit +speaker +0 +1", printed["run"]), "the speaker trained again"
    (expected,) = re.findall(r"```text\n(.*?)```", page, re.S)
    tables = re.sub(r"(?m)^R2R.*", "", printed["table"])
    assert re.findall(r"[A-Za-z]+", tables) == re.findall(r"[A-Za-z]+", expected)
    assert Path("route.pdf").read_bytes().startswith(b"%PDF") and Path("work/report.html").exists()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, names := {})
    assert names["verdict"].tokens == names["instruction"].split()
