"""Which files a command may replace."""

import json
import shutil
from pathlib import Path

import pytest

from wayword import WaywordError
from wayword.workflows.outputs import writing


def write(out, text, command="export", replace=False, home=None):
    with writing(out, command, [], replace, home):
        out.write_text(text)


def test_only_what_the_same_command_left_unchanged_is_replaced(tmp_path):
    out = tmp_path / "routes.json"
    write(out, "first")
    write(out, "second")
    copy = Path(shutil.copy(out, tmp_path / "kept.json"))
    for file, command in ((copy, "export"), (out, "navigate")):
        with pytest.raises(WaywordError, match="--replace"):
            write(file, "third", command)
    out.write_text("second, with my notes")
    with pytest.raises(WaywordError, match="--replace"):
        write(out, "third")
    assert (copy.read_text(), out.read_text()) == ("second", "second, with my notes")
    write(out, "third", replace=True)
    write(out, "fourth")


def test_a_failed_write_earns_no_receipt(tmp_path):
    out = tmp_path / "theirs.json"
    out.write_text("theirs")
    with pytest.raises(RuntimeError), writing(out, "export", [], replace=True):
        raise RuntimeError
    with pytest.raises(WaywordError, match="--replace"):
        write(out, "ours")


def test_a_work_folder_carries_its_own_receipts(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    write(tmp_path / "work/report.html", "monday", "report", home=tmp_path / "work")
    moved = (tmp_path / "work").rename(tmp_path / "moved")
    monkeypatch.setenv("WAYWORD_CACHE", str(tmp_path / "another machine"))
    write(moved / "report.html", "tuesday", "report", home=moved)
    assert (moved / "report.html").read_text() == "tuesday"


def test_a_device_is_never_replaced():
    with pytest.raises(WaywordError, match="device"), writing(Path("/dev/null"), "sql", [], True):
        pass


def test_commands_spare_files_that_only_look_like_their_own(cli, tmp_path):
    def viewpoint(name, x, links):
        pose = [1, 0, 0, x, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
        return {"image_id": name, "pose": pose, "included": True, "unobstructed": links}

    graph = [viewpoint("a", 0, [False, True]), viewpoint("b", 4, [True, False])]
    item = {"path_id": 1, "scan": "s", "path": ["a", "b"], "heading": 0, "instructions": ["Go."]}
    routes = [{"instr_id": "1_0", "trajectory": [["a", 0, 0], ["b", 0, 0]]}]
    Path("graphs").mkdir()
    Path("graphs/s_connectivity.json").write_text(json.dumps(graph))
    Path("Toy_val_seen.json").write_text(json.dumps([item]))
    Path("routes.json").write_text(json.dumps(routes))
    sources = "--dataset=Toy_val_seen.json", "--graphs=graphs"
    assert cli("score", "routes.json", *sources, "--name=mine").status == 0
    for name, command in {
        "out.json": ["export", "routes.json", *sources, "--out"],
        "out.svg": ["plot", "mine", "1_0", "--graphs=graphs", "--out"],
        "out.html": ["report", "--scores=work/scores", "--out"],
    }.items():
        assert [cli(*command, name).status for _ in range(2)] == [0, 0]
        theirs = Path(shutil.copy(name, f"their-{name}"))
        before = theirs.stat().st_ino
        cli(*command, theirs).refused(theirs, "--replace")
        assert theirs.stat().st_ino == before
        assert cli(*command, theirs, "--replace").status == 0
