"""Which files a command may replace."""

import json
import shutil
from pathlib import Path

import pytest
from sample import unpack

from wayword import WaywordError
from wayword.features.support import files
from wayword.features.support.files import publish_json, publishing
from wayword.features.support.locations import files_under, locate
from wayword.workflows.outputs import writing, writing_folder


def write(out, text, command="export", replace=False, home=None):
    with writing(out, command, [], replace, home), publishing(out) as temporary:
        temporary.write_text(text)


def write_folder(out, texts, error=None):
    with writing_folder(out, "pack", [], False, prune=True) as staged:
        for name, text in texts.items():
            publish_json(staged / name, text)
        if error:
            raise error


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): json.loads(path.read_text()) for path in found}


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


@pytest.mark.parametrize("published", [False, True])
def test_a_command_that_stops_beside_the_rename_can_be_given_again(tmp_path, published):
    write(out := tmp_path / "routes.json", "first")
    with pytest.raises(KeyboardInterrupt), writing(out, "export", [], False):
        with publishing(out) as temporary:
            temporary.write_text("second")
            if not published:
                files.WATCHERS[out](temporary)
                raise KeyboardInterrupt
        raise KeyboardInterrupt
    assert out.read_text() == ("second" if published else "first")
    write(out, "third")
    assert out.read_text() == "third"


def test_a_folder_changes_only_once_all_is_written_and_keeps_the_users_files(tmp_path):
    out, first = tmp_path / "packed", {"card": 1, "weights": 1, "checker/weights": 1}
    with pytest.raises(KeyboardInterrupt):
        write_folder(out, first, KeyboardInterrupt)
    assert not out.exists()
    write_folder(out, first)
    publish_json(out / ".git/HEAD", "mine")
    with pytest.raises(OSError):
        write_folder(out, {"card": 2}, OSError)
    with pytest.raises(WaywordError, match="--replace"):
        write_folder(out, {"card": 2, ".git/HEAD": 2})
    assert contents(out) == first | {".git/HEAD": "mine"}
    write_folder(out, {"card": 2, "weights": 2})
    assert contents(out) == {"card": 2, "weights": 2, ".git/HEAD": "mine"}
    assert not (out / "checker").exists()


def test_object_storage_follows_the_same_rule(tmp_path):
    out = locate(f"memory://bucket/{tmp_path.name}")
    write_folder(out, {"card": 1, "checker/weights": 1})
    write_folder(out, {"card": 2})
    assert list(files_under(out)) == ["card"] and (out / "card").read_text() == "2\n"
    with pytest.raises(WaywordError, match="--replace"):
        write(out / "card", "another command's")
    for text in ("first", "second"):
        write(out / "routes.json", text)
    assert (out / "routes.json").read_text() == "second"


def test_a_folder_that_a_kill_left_half_moved_is_finished(tmp_path, monkeypatch):
    write_folder(out := tmp_path / "packed", {"a": 1, "b": 1})
    move = shutil.move

    def killed(file, place):
        move(file, place)
        monkeypatch.setattr("wayword.workflows.outputs.remove", lambda _: None)
        raise SystemExit

    monkeypatch.setattr(shutil, "move", killed)
    with pytest.raises(SystemExit):
        write_folder(out, {"a": 2, "b": 2})
    monkeypatch.undo()
    write_folder(out, {"a": 3, "b": 3})
    assert contents(out) == {"a": 3, "b": 3}


@pytest.mark.parametrize(
    "name",
    [
        "runs/exp1/seed0/predictions/val.json",
        "runs/exp1/seed0/settings.json",
        "scores/records/val.json",
        "scoring-notes.parquet",
        "model.pt",
    ],
)
def test_a_users_own_project_is_not_taken_for_a_work_folder(tmp_path, name):
    publish_json(tmp_path / "store.json", {"format": "csv", "folder": "data"})
    publish_json(tmp_path / "runs/exp1/seed0/settings.json", {"iterations": 5})
    publish_json(tmp_path / name, "theirs")
    write(tmp_path / name, "ours", replace=True)
    assert (tmp_path / name).read_text() == "ours"


def test_what_a_work_folder_keeps_is_refused_whatever_its_folders_are_called(tmp_path):
    work = unpack(tmp_path) / "work"
    for name in ("store", "runs", "scores"):
        (work / name).rename(work / f"old {name}")
    kept = [path for path in work.rglob("*") if path.is_file() and "tensorboard" not in path.parts]
    assert len(kept) > 50
    for path in [*kept, work / "old scores/scoring-new.parquet"]:
        with pytest.raises(WaywordError, match="belongs to"):
            write(path, "ours", replace=True)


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
