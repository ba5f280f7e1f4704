import json
from pathlib import Path

import numpy as np
import pytest
from toy import episode

from wayword.features.formats.view_files import read_view_file
from wayword.features.navgraph import GraphFolder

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
