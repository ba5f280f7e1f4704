"""The manual is short, its links and its generated page are current, and its commands work."""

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
from markdown.extensions.toc import slugify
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
    assert len(named) > 10 and {name for name in named if not (ROOT / name).exists()} == set()


def test_the_manual_is_short():
    pages = [page.read_text() for page in (ROOT / "docs").glob("*.md")]
    assert len(pages) < 24 and sum(len(page.split()) for page in pages) <= 40_000


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def test_each_link_reaches_its_file_and_heading():
    broken = []
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            found = target.exists()
            if found and anchor:
                headings = re.findall(r"(?m)^#+ (.*)", prose(target))
                found = anchor in {slugify(heading, "-") for heading in headings}
            if not found:
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_release_has_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


def write_public_files(site):
    """Write the demo's scans as the files that the tutorial fetches."""
    write_sources(demo := site.parent / "demo", scans=4, size=3, routes=12)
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
    """Serve the public files on loopback, and give their scans' names."""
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
        yield sorted(path.stem for path in site.glob("captions/*.json"))
        server.shutdown()


SPEAKER = "speaker.iterations=20 speaker.max_generated=12 decoding.samples=4 decoding.references=4"
SHORT = {
    "r2r-quick": "map.iterations=2",
    "r2r-captions": SPEAKER,
    # It must ask for the speaker that is already trained.
    "r2r-captions-policies": (
        f"{SPEAKER} augmentation.count=20 augmentation.min_steps=2 "
        "generative.pretrain_iterations=2 generative.iterations=2 discriminative.iterations=2"
    ),
    "r2r-captions-checker": "checker.iterations=2",
}
SMALLER = {"holdout.aside=12": "holdout.aside=1", "0.9": "0"}
"""There are few scans and paths, and a checker of two iterations believes little."""


def follow_page(cli, name, scans):
    """Run a page's ``sh`` and ``python`` blocks in order, with tiny trainings.

    A command that never ends, such as a server, stands in a ``bash`` block.
    """
    page = (ROOT / "docs" / name).read_text()
    printed, names = defaultdict(str), {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            command = [SMALLER.get(word, word) for word in shlex.split(line)[1:]]
            if command[0] in ("run", "sweep"):
                command += [f"--set={setting}" for setting in SHORT.get(command[1], "").split()]
            if "r2r-quick" in command:
                command.append(f"--set=graphs.scans={json.dumps(scans)}")
            done = cli(*command)
            assert done.status == 0, (line, done.err)
            printed[command[0]] += done.out
    return printed, names


def write_a_readers_files():
    """Write the files that the page of tasks takes its reader to have."""
    items = json.loads(Path("data/r2r/R2R_val_unseen.json").read_text())
    for name, stop in ("routes", None), ("baseline", 1), ("test_routes", 1):
        routes = [
            {"instr_id": f"{item['path_id']}_{k}", "trajectory": item["path"][:stop]}
            for item in items
            for k in range(len(item["instructions"]))
        ]
        write_json(Path(f"{name}.json"), routes)
    write_json(Path("said.json"), {item["path_id"]: item["instructions"][0] for item in items})
    shutil.copy("data/r2r/R2R_train.json", "augmented.json")
    shutil.copy("data/r2r/R2R_val_seen.json", "data/SpatialGPT_72_scenes_processed.json")


@pytest.mark.slow
def test_the_tutorial_and_the_tasks(cli, mirror):
    printed, names = follow_page(cli, "tutorial.md", mirror)
    assert list(printed) == ["fetch", "run", "table", "plot", "report", "sql", "compare"]
    assert re.search(r"fit +speaker +0 +1", printed["run"]), "the speaker trained again"
    expected = re.findall(r"```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    tables = re.sub(r"(?m)^R2R.*", "", printed["table"])
    assert re.findall(r"[A-Za-z]+", tables) == re.findall(r"[A-Za-z]+", "".join(expected))
    assert Path("route.pdf").read_bytes().startswith(b"%PDF") and Path("work/report.html").exists()
    assert names["verdict"].tokens == names["instruction"].split()

    write_a_readers_files()
    printed, _ = follow_page(cli, "tasks.md", mirror)
    assert r"\begin{tabular}" in printed["table"] and "faithfulness" in printed["score"].lower()
    for made in "both.pdf", "submission.json", "filtered.json", "my-follower":
        assert Path(made).exists()
