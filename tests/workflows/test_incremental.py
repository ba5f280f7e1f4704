import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sample import command
from toy import numbered_views, tsv_row

RUN = command("run", Path("data"), Path("work"))


@pytest.fixture(autouse=True)
def here(sample_run, tmp_path):
    shutil.copytree(sample_run, tmp_path, dirs_exist_ok=True)


def steps(cli, state, *options):
    found = cli(*RUN, *options, "--json").json["steps"]
    return {f"{s['stage']} {s['name']}": s for s in found if s[state]}


def test_nothing_changed_does_nothing_and_loads_nothing_heavy(tmp_path):
    heavy = "{'apache_beam', 'duckdb', 'gensim', 'jpype', 'torch'}"
    code = f"import atexit, sys; atexit.register(lambda: print({heavy} & sys.modules.keys()))\n"
    code += "from wayword.workflows.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *RUN, "--json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    printed, loaded = done.stdout.splitlines()
    assert (loaded, done.stderr) == ("set()", "")
    assert {step["built"] for step in json.loads(printed)["steps"]} == {0}
    assert len(json.loads(printed)["scores"]) == 5


def test_a_new_scan_builds_only_itself(cli):
    graphs = Path("data/connectivity")
    shutil.copy(graphs / "s_connectivity.json", graphs / "u_connectivity.json")
    with Path("data/views.tsv").open("a") as file:
        file.writelines(tsv_row("u", name, numbered_views()) + "\n" for name in "ABCD")
    stale = steps(cli, "stale", "--dry-run")
    assert stale["build graphs"]["why"] == "u: not built yet"
    assert stale["build views"]["why"] == "views.tsv: views.file changed"
    built = {name: step["built"] for name, step in steps(cli, "built").items()}
    assert built == {"build graphs": 1, "build views": 1}


@pytest.mark.parametrize(
    ("change", "why", "expected"),
    [
        ("knowledge.keep=5", "all: knowledge.keep changed", ["build facts"]),
        (
            "decoding.beams=2",
            "none from this model",
            ["predict speaker val_seen", "score speaker val_seen"],
        ),
        ("evaluate.metrics=['rouge_l']", "settings", ["score speaker val_seen"]),
        (
            "generative.eta=0.5",
            "eta changed",
            [
                "fit generative",
                "predict generative val_seen",
                "score generative val_seen",
                "choose beta",
            ]
            + [
                f"{stage} {run} val_seen"
                for run in ("combined", "combined-backtracking")
                for stage in ("predict", "score")
            ],
        ),
    ],
)
def test_a_changed_setting_redoes_its_stage_and_what_follows(cli, change, why, expected):
    before = sorted(Path("work").rglob("*"))
    assert why in steps(cli, "stale", f"--set={change}", "--dry-run")[expected[0]]["why"]
    assert sorted(Path("work").rglob("*")) == before
    assert list(steps(cli, "built", f"--set={change}")) == expected


def test_lost_scores_are_made_again(cli):
    shutil.rmtree("work/scores")
    assert {name.split()[0] for name in steps(cli, "built")} == {"score"}
    assert len(cli("sql", "SELECT DISTINCT run FROM leaderboard", "--json").json) == 5


def test_status(cli):
    cli(*RUN)
    status = cli("status", "--json").json
    views = next(t for t in status["snapshots"][0]["tables"] if t["table"] == "views")
    assert (views["partitions"], views["holds"]) == (2, {"viewpoints": 8})
    assert views["bytes"] == sum(
        p.stat().st_size for p in Path("work/store/views").glob("*/*/**/*") if p.is_file()
    )
    assert "data/line.toml --set subinstructions=null" in (text := cli("status").out)
    assert "sources were checked in" in text and "/data; --data" in text
    assert "not up to date" not in text and "4 paths, 5 instructions" in text

    Path("data/g.txt").write_text("sofa 3 3\n")
    text = cli("status").out
    assert "not up to date" in text and "knowledge.glove changed" in text
    Path("data/g.txt").unlink()
    assert "g.txt" in cli("status", "--json").json["recipes"][-1]["errors"][0]
    cli("status", "--work", "nowhere").refused("holds no store")


def test_each_run_leaves_a_record(cli):
    Path("data/connectivity/t_connectivity.json").write_text("[{")
    failed = cli(*RUN)
    assert failed.status == 3 and failed.err.startswith("20") and "\r" not in failed.err
    first, second = cli("sql", "FROM runs ORDER BY started", "--json").json
    assert (first["status"], first["failed"], first["reused"]) == ("done", 0, 0)
    assert (second["status"], second["failed"]) == ("failed", 1) and first["seconds"] > 0
    (stage,) = cli("sql", "FROM stages WHERE failed", "--json").json
    assert (stage["record"], stage["name"]) == (second["record"], "graphs")
    assert "t_connectivity.json is not valid JSON" in stage["error"]
    page = (Path(__file__).parents[2] / "docs/upkeep.md").read_text()
    assert (
        cli("sql", page.split("```sql")[1].split("```")[0], "--json").json[0]["status"] == "failed"
    )
    timed = cli("sql", "SELECT DISTINCT stage FROM stages WHERE seconds > 0", "--json").json
    assert {row["stage"] for row in timed} == {
        "build",
        "fit",
        "label",
        "choose",
        "predict",
        "score",
    }
