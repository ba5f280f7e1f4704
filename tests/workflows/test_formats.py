"""What format version 1 wrote must open, whole, in every release. Never write the sample again."""

import json
import re
from pathlib import Path

import pytest
from sample import unpack
from toy import write_json


@pytest.fixture
def printed(cli, tmp_path):
    """Unpack the sample, and give what `wayword run --json` printed when it was written."""
    return json.loads((unpack(tmp_path) / "printed.json").read_text())


def test_store_is_whole_and_reused(cli, printed):
    assert cli("verify", "--json").json == {"files": 36, "faults": []}
    report = cli("build", "data/line.toml", "--json").json
    # The two splits are read again, and a scan's empty detections no longer count as examined.
    assert (report["built"], report["reused"]) == (2, printed["build"]["built"] - 3)
    assert len(list(Path("work/store/current").iterdir())) == 1
    assert cli("gc", "--json").json["garbage"] == []


def test_scores_open(cli, printed):
    rows = cli("sql", "FROM leaderboard", "--json").json
    assert {(row["run"], row["metric"]): row["value"] for row in rows} == {
        (s["run"], metric): value
        for s in printed["scores"]
        for metric, value in s["metrics"].items()
    }
    for view in ("texts", "routes", "tuples", "phrases", "turns", "decisions", "tent"):
        assert cli("sql", f"FROM {view}", "--json").json, view


def test_checkpoints_predict_what_they_did(cli, printed):
    for score in printed["scores"][:3]:
        verb = "generate" if score["run"] == "speaker" else "navigate"
        cli(verb, score["checkpoint"], "--split", "val_seen", "--out", "again.json")
        again, before = (
            json.loads(Path(f).read_text()) for f in ("again.json", score["predictions"])
        )
        # The sample's path ids are strings, where they now stay numbers.
        assert [{k: str(v) for k, v in item.items()} for item in again] == [
            {k: str(v) for k, v in item.items()} for item in before
        ]
        Path("again.json").unlink()


def documented_code():
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    return re.findall(r"```python\n(.+?)```", page, re.S)


def test_docs_read_a_bag_of_words_without_wayword(cli, line):
    views = {str(view): {"global_cap": "a door"} for view in reversed(range(36))}
    by_a_sofa = views | {"15": {"global_cap": "a sofa by a door"}}
    captions = dict.fromkeys("BCD", views) | {"A": by_a_sofa}
    for scan in "st":
        write_json(line.folder / f"captions/{scan}.json", captions)
    line.recipe.write_text(
        'episodes.train = "Toy_train.json"\ncaptions = {}\nviews.captions = true'
    )
    assert cli("build", line.recipe, "--data", line.folder).status == 0
    exec(documented_code()[0], found := {})
    assert found["features"].tolist() == [[1, view == 15] for view in range(36)]


def test_docs_read_each_format_without_wayword(printed):
    code = "\n".join(documented_code())
    assert "wayword" not in code
    exec(code, found := {})
    assert found["features"].shape == (36, 4) and len(found["episodes"]) == 2
    assert (
        "speaker",
        "val_seen",
        pytest.approx(printed["scores"][0]["metrics"]["cider"]),
    ) in found["means"]
    assert found["card"]["kind"] == "speaker"


def test_newer_formats_are_refused(cli, printed):
    write_json(Path("work/scores/records/x.json"), {"format": 2, "status": "", "stages": []})
    cli("sql", "FROM runs").refused("x.json has format version 2", "Upgrade")
    (snapshot,) = Path("work/store/snapshots").iterdir()
    write_json(snapshot, json.loads(snapshot.read_text()) | {"format": 2})
    for command in ("verify", "gc"):
        cli(command).refused("format version 2", "Upgrade")
