"""Parts from outside the package. Each command is a process, which starts with ours alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toy import Line, episode, write_json

import wayword

pytestmark = pytest.mark.slow

RECIPE = """
[episodes]
train = "Toy_train.json"
val_seen = "Toy_val_seen.json"
[holdout]
trained = ["val_seen"]
[views]
file = "views.tsv"
[words]
glove = "glove.txt"
[stages.degree_2d]
class = "own_parts:Degrees"
[models.parrot]
class = "own_parts:Parrot"
iterations = 60
learning_rate = 0.1
min_count = 1
[models.homing]
class = "own_parts:Homing"
iterations = 4
hidden_size = 4
min_count = 1
[decoding]
beams = 3
samples = 3
references = 4
[evaluate]
splits = ["val_seen"]
metrics = ["bleu_1", "own_parts:Brevity"]
"""


def command(line, *arguments, path=""):
    paths = os.pathsep.join(filter(None, (str(path), os.environ.get("PYTHONPATH"))))
    return subprocess.run(
        [sys.executable, "-c", "from wayword.workflows.cli import main; main()", *arguments],
        capture_output=True,
        text=True,
        cwd=line.folder.parent,
        env=os.environ | {"PYTHONPATH": paths},
    )


def printed(line, *arguments, path=""):
    done = command(line, *arguments, path=path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    line = Line(tmp_path_factory.mktemp("own") / "line")
    line.write_split(episode(2, "ABCD", "Turn right and walk to the sofa."), split="val_seen")
    (line.folder / "glove.txt").write_text("sofa 1 2\nwalk 2 1\n")
    line.recipe.write_text(RECIPE)
    shutil.copy(Path(__file__).with_name("own_parts.py"), line.folder)
    workers = "--beam=--direct_running_mode=multi_processing"
    return line, printed(line, *line.command("run"), workers)


def test_own_models_are_trained_decoded_and_scored_by_an_own_metric(ran):
    line, first = ran
    parrot, homing = first["scores"]
    assert parrot["run"] == "parrot"
    assert parrot["metrics"] == pytest.approx({"bleu_1": 1, "brevity": 1 / 9})
    assert homing["run"] == "homing" and {"sr", "spl"} <= homing["metrics"].keys()
    sql = "SELECT value FROM items JOIN settings USING (run) WHERE key = 'models.parrot.size'"
    assert printed(line, "sql", sql, "--scores", line.work / "scores", "--json") == [{"value": "8"}]
    report = printed(line, "report", "--work", line.work, "--json")
    assert (report["scorings"], report["curves"]) == (2, 2)


def test_an_own_table_is_stored_and_looked_after(cli, ran):
    line, _ = ran
    store = wayword.open_store(line.work)
    assert store.table("degree_2d", "s").to_pylist() == [{"scan": "s", "moves": 6}]
    file = store.snapshot.open("degree_2d", "t") / "degree_2d.parquet"
    whole = file.read_bytes()
    copy = Path(shutil.copytree(line.work, "copy"))
    (copy / file.relative_to(line.work)).write_bytes(whole[::-1])
    assert cli("verify", "--work", copy).status == 4


def test_editing_the_source_makes_its_parts_stale(ran):
    line, _ = ran

    def stale(*sets):
        steps = printed(line, *line.command("run", *sets), "--dry-run")["steps"]
        return {step["name"]: step["why"] for step in steps if step["stale"]}

    assert stale() == {}
    assert "its options changed" in stale("stages.degree_2d.times=2")["degree_2d"]
    source = line.folder / "own_parts.py"
    before = source.read_text()
    try:
        source.write_text(before + "\nEDITED = True\n")
        assert "its code changed" in stale()["degree_2d"]
        assert stale("stages={}")["parrot"] == "its code changed"
    finally:
        source.write_text(before)


def test_a_checkpoint_names_no_code_to_import(cli, ran, tmp_path):
    line, first = ran
    checkpoint = Path(first["scores"][0]["checkpoint"])
    options = "--split=val_seen", "--out", tmp_path / "said.json", "--json"
    assert "--recipe" in command(line, "generate", checkpoint, *options).stderr
    assert printed(line, "generate", checkpoint, *options, "--recipe", line.recipe)["items"] == 1
    state = torch.load(checkpoint)
    state["card"]["kind"] = "planted:Model"
    torch.save(state, "other.pt")
    Path("planted.py").write_text("open('imported', 'w')")
    cli("generate", "other.pt", "--work", line.work, *options).refused("not one of Wayword's")
    assert not Path("imported").exists()


def test_an_installed_package_adds_parts_by_entry_points(ran, tmp_path):
    line, _ = ran
    (about := tmp_path / "own-1.dist-info").mkdir()
    shutil.copy(line.folder / "own_parts.py", tmp_path)
    (about / "METADATA").write_text("Name: own\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[wayword.datasets]\nTours = own_parts:Tours\n"
        "[wayword.metrics]\nbrevity = own_parts:Brevity\n"
        "[wayword.models]\npolly = own_parts:Parrot\n"
    )
    tour = {"tour": "7", "house": "s", "stops": ["A", "B"], "said": "Go on."}
    tours = write_json(tmp_path / "Tours_train.json", [tour])
    said = write_json(tmp_path / "said.json", {"7": "go"})
    options = "--dataset", tours, "--metrics=brevity", "--scores", tmp_path / "scores", "--json"
    assert printed(line, "score", said, *options, path=tmp_path)["metrics"] == {"brevity": 0.5}
    recipe = tmp_path / "tours.toml"
    recipe.write_text(
        f"[episodes]\ntrain = '{tours}'\n[views]\nfile = 'views.tsv'\n"
        "[models.polly]\niterations = 1\nselect_split = 'train'\nmin_count = 1\n"
        "[evaluate]\nsplits = ['train']\nmetrics = ['brevity']\n"
    )
    where = "--data", line.folder, "--work", tmp_path / "work", "--json"
    assert printed(line, "run", recipe, *where, path=tmp_path)["scores"][0]["run"] == "polly"
    assert wayword.open_store(tmp_path / "work").episodes("train")[0].instructions == ("Go on.",)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("models.x.class=no_such_module:X", "Cannot import no_such_module:X"),
        ("models.x.class=pathlib:Path", "lacks their base class"),
        ("models.x.size=3", "x is none of the models"),
        ("models.speaker.class=speaker", "choose another"),
        ("stages.views.class=graphs", "a name that the store uses"),
        ("stages.x.class=facts", "needs detections"),
        ("stages.Bad/name.class=graphs", "pattern"),
    ],
)
def test_a_wrong_part_is_named(cli, line, assignment, message):
    cli(*line.command("build", assignment)).refused(message)
