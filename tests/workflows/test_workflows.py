import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from wayword.workflows import extras
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.recipe_inheritance import packaged_recipes

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", packaged_recipes())
def test_packaged_recipe_loads_and_prints(cli, name):
    Path("copy.toml").write_text(
        "\ufeff" + cli("recipe", name).out, encoding="utf-8", newline="\r\n"
    )
    assert "extends =" not in Path("copy.toml").read_text(encoding="utf-8")
    assert load_recipe("copy.toml") == load_recipe(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("speaker.hiden_size=3", "speaker.hiden_size: unknown key; did you mean hidden_size?"),
        ("speaker.dropout=1.5", "speaker.dropout"),
        ("speaker.preset=row10", "row1, row2"),
        ("speaker.name=../x", "speaker.name"),
        ("knowledge=null", "needs [knowledge]"),
        ("evaluate.splits=['test']", "use test"),
        ("iterations", "key=value"),
        ("note=from s3://key:secret@bucket", "credentials"),
    ],
)
def test_bad_setting(cli, change, message):
    cli("build", "r2r", "--set", change).refused(message)


def test_values_as_people_type_them():
    sets = ["discriminative.augmented=speaker_follower", "evaluate.splits=val_seen,test"]
    sets += ["combined.betas=0.3", "generative.name=1e-3", "note=See https://example.org:81/a?id=7"]
    recipe = load_recipe("r2r-policies", sets)
    assert recipe.models["discriminative"].augmented == ("speaker_follower",)
    assert (recipe.evaluate.splits, recipe.combined.betas) == (("val_seen", "test"), (0.3,))
    assert recipe.models["generative"].name == "1e-3" and recipe.note.endswith("?id=7")


def test_own_key_wins_over_the_preset():
    speaker = load_recipe("r2r", ["speaker.preset=row2", "speaker.knowledge=gru"]).speaker
    assert (speaker.knowledge, speaker.aligns, speaker.hidden_size) == ("gru", False, 512)


def test_missing_sources_say_how_to_get_them(cli):
    cli("run", "r2r").refused(
        "detections.file", "Visual Genome detections", "r2r-no-knowledge", "views.file"
    )
    assert "detections" not in cli("run", "r2r-no-knowledge").refused("ResNet-152").err


def test_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    cli("build", "r2r").refused('pip install ".[pipelines]"')


@pytest.mark.slow
def test_demo_from_a_wheel_outside_the_checkout(cli, tmp_path):
    source = tmp_path / "source"
    hidden = shutil.ignore_patterns(".*", "work", "data", "build", "site")

    def ignore(folder, names):
        return hidden(folder, names) if folder == str(ROOT) else {"wayword.egg-info"}

    shutil.copytree(ROOT, source, symlinks=True, ignore=ignore)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    # A user's own training/ must not shadow ours.
    (tmp_path / "training").mkdir()
    code = "import wayword.workflows.cli as c; assert 'site/wayword' in c.__file__; c.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", code, "demo"],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "Sample instructions" in done.stdout and "spice_d" in done.stdout

    assert Path("work/demo/report.html").stat().st_size > 50_000

    query = "SELECT metric, value FROM leaderboard WHERE run = 'speaker' AND split = 'val_unseen'"
    rows = cli("sql", query, "--scores", "work/demo/scores", "--json").json
    scores = {row["metric"]: row["value"] for row in rows}
    assert scores["turn_accuracy"] > 0.9 and scores["spice_object"] > 0.85
    blank = cli(
        "sql", query.replace("'speaker'", "'blank-views'"), "--scores", "work/demo/scores", "--json"
    ).json
    assert scores["spice_object"] > 0.2 + next(
        row["value"] for row in blank if row["metric"] == "spice_object"
    )

    files = set(Path("work/demo/scores").iterdir())
    again = cli("run", "demo", "--data", "work/demo/demo-data", "--work", "work/demo", "--json")
    assert (again.json["build"]["built"], again.err) == (0, "")
    assert json.loads(again.out)["scores"][-1]["metrics"] == scores
    assert set(Path("work/demo/scores").iterdir()) == files
