import errno
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from toy import episode

import wayword
from wayword import WaywordError
from wayword.features.formats.view_files import read_view_file
from wayword.features.navgraph import GraphFolder
from wayword.workflows.store_exports import _differences_from_r2r, project_files

SETS = "episodes.val_seen=Toy_val_seen.json", "episodes.val_unseen=Toy_val_unseen.json"


@pytest.fixture
def export(cli, line):
    line.write_graph("t", {n: (0, 2 * i, 0) for i, n in enumerate("ABCD")}, ["AB", "BC"], "D")
    line.write_split(episode(2, "AB"), split="val_seen")
    line.write_split(episode(3, "BC", scan="t"), split="val_unseen")
    cli(*line.command("build", *SETS))
    options = line.recipe, "--work", line.work, *(f"--set={s}" for s in SETS)
    return lambda project, out: cli("export-features", *options, "--for", project, "--out", out)


@pytest.mark.parametrize(
    ("project", "graphs", "train", "features"),
    [
        ("DUET", "R2R/connectivity", "R2R/annotations/R2R_train_enc.json", "R2R/features/*.hdf5"),
        ("envdrop", "connectivity", "tasks/R2R/data/R2R_train.json", "img_features/*.tsv"),
    ],
)
def test_a_projects_folder_holds_the_store(export, line, project, graphs, train, features):
    assert export(project, "out").status == export(project, "out").status == 0
    out = Path("out")
    assert (out / graphs / "scans.txt").read_text() == "s\nt\n"
    theirs, ours = GraphFolder(out / graphs)["t"], GraphFolder(line.graphs)["t"]
    for name in ("viewpoints", "poses", "included", "adjacent"):
        assert np.array_equal(getattr(theirs, name), getattr(ours, name))
    rows = {(p.scan, p.viewpoint): p.features for p in read_view_file(*out.glob(features))}
    assert len(rows) == 8 and rows["t", "C"][35].tolist() == [35] * 4
    (item,) = json.loads((out / train).read_text())
    assert item.items() >= (json.loads(line.dataset.read_text())[0] | {"distance": 6}).items()
    if project == "DUET":
        assert item["instr_encodings"] == [
            [101, 2735, 2157, 1998, 3328, 2000, 1996, 10682, 1012, 102]
        ]
        assert json.loads((out / train.replace("train", "val_train_seen")).read_text()) == [item]


def test_nothing_is_written_if_a_file_is_anothers_or_a_source(export, line):
    export("envdrop", line.folder).refused("one of the inputs")
    (theirs := Path("out/connectivity/scans.txt")).parent.mkdir(parents=True)
    theirs.write_text("mine")
    export("envdrop", "out").refused("scans.txt", "--replace")
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [theirs]


def test_an_export_that_fails_leaves_the_earlier_one_and_can_be_given_again(
    cli, export, line, monkeypatch
):
    def contents():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert "train (1 paths)" in export("envdrop", "out").err
    before = contents()
    line.write_split(episode(7, "AB"), episode(8, "BC"))
    export("envdrop", "out").refused("Toy_train.json changed", "wayword build")
    cli(*line.command("build", *SETS))
    with monkeypatch.context() as patch:
        patch.setattr("wayword.workflows.store_exports.export_views", full)
        assert export("envdrop", "out").status == export("envdrop", "new").status == 5
    assert contents() == before
    assert export("envdrop", "out").status == export("envdrop", "new").status == 0
    assert len(json.loads(Path("out/tasks/R2R/data/R2R_train.json").read_text())) == 2


def test_routes_that_end_at_objects_are_not_written_as_r2rs(export, line):
    snapshot = line.snapshot(*SETS)
    with pytest.raises(WaywordError, match="without the objects"):
        project_files(replace(snapshot, tables={**snapshot.tables, "targets": {}}), "duet")


@pytest.mark.slow
@pytest.mark.parametrize(("aside", "shortened"), [(0, []), (5, ["train", "val_seen"])])
def test_only_r2rs_whole_splits_pass_for_r2rs(cli, data, aside, shortened):
    splits = [f'{s} = "r2r/R2R_{s}.json"' for s in ("train", "val_seen", "val_unseen", "test")]
    Path("r.toml").write_text("\n".join([f"holdout.aside = {aside}", "[episodes]", *splits]))
    assert cli("build", "r.toml", "--data", data).status == 0
    found = _differences_from_r2r(wayword.open_store("work").snapshot)
    assert sorted(text.split()[0] for text in found) == shortened
