"""Whatever Wayword writes, it reads: each benchmark from training to a scored submission."""

import json
from pathlib import Path

import pytest
from toy import episode, write_json, write_lines

import wayword
from wayword.scoring import Scorer

PATHS = ["ABCD", "DCBA", "BCD", "CBA"]
TEXTS = ["walk ahead and stop .", "go on , then wait ."]
CORNERS = {"left_top": (1, 1), "right_top": (2, 1), "right_bottom": (2, 0), "left_bottom": (1, 0)}
TARGET = {name: {"heading": h, "elevation": e} for name, (h, e) in CORNERS.items()}

RECIPE = """
[episodes]
train = "train.json"
val_seen = "val_seen.json"
[views]
file = "views.tsv"
[words]
glove = "glove.txt"
[discriminative]
hidden_size = 8
projection_size = 8
angle_size = 8
min_count = 1
iterations = 2
batch_size = 2
validate_every = 2
[evaluate]
splits = ["val_seen"]
"""


def r2r(n, path):
    return [episode(n, path, *TEXTS)]


def r2r_rows(n, path):
    return [episode(n, path, text) | {"instr_id": f"{n}_{k + 1}"} for k, text in enumerate(TEXTS)]


def r4r(n, path):
    return [episode(n, path + path[-2], *TEXTS) | {"first_path_id": 1, "second_path_id": 2}]


def r2r_back(n, path):
    return [episode(n, path + path[-2::-1], *TEXTS) | {"midstop": path[-1]}]


def reverie(n, path):
    return [episode(n, path, *TEXTS) | {"id": f"{n}_5", "objId": 5, "ix": n}]


def rxr(n, path):
    return [
        episode(n, path, text) | {"instruction_id": 50 + 2 * n + k, "language": "en-US"}
        for k, text in enumerate(TEXTS)
    ]


def cvdn(n, path):
    said = [{"role": "oracle", "message": TEXTS[0]}]
    return [
        {"inst_idx": n, "scan": "s", "target": "lamp", "dialog_history": said}
        | {"start_pano": {"pano": path[0], "heading": 0}, "end_panos": [path[-1]]}
        | {"planner_path": list(path), "player_path": list(path)}
    ]


def soon(n, path):
    boxes = [{"scan": "s", "image_id": path[-1], "target": TARGET}]
    texts = [["a", "b", "c", "d", text] for text in TEXTS]
    return [{"instr_id": n, "path": [list(path)], "bboxes": boxes, "instructions": texts}]


@pytest.mark.slow
@pytest.mark.parametrize("items", [r2r, r2r_rows, r4r, r2r_back, reverie, rxr, cvdn, soon])
def test_train_navigate_score_export_and_score_again(cli, line, items):
    for split, numbers in (("train", (0, 1)), ("val_seen", (2, 3))):
        write_json(line.folder / f"{split}.json", [i for n in numbers for i in items(n, PATHS[n])])
    write_lines(line.folder / "glove.txt", ["walk 1 0", "go 0 1"])
    dataset, files = line.folder / "val_seen.json", {"graphs": line.graphs}
    if items is reverie:
        seen = {f"s_{name}": {"5": {"visible_pos": [0]}} for name in "AD"}
        files["objects"] = write_json(line.folder / "BBoxes.json", seen)
    line.recipe.write_text(RECIPE + ('objects = "BBoxes.json"' if items is reverie else ""))
    options = "--dataset", dataset, *(f"--{name}={file}" for name, file in files.items())

    assert cli(*line.command("run")).json
    query = "SELECT metric, value FROM leaderboard"
    rows = cli("sql", query, "--scores", line.work / "scores", "--json").json
    recorded = {row["metric"]: row["value"] for row in rows}
    (checkpoint,) = line.work.glob("runs/discriminative/*/best.pt")
    assert cli("navigate", checkpoint, "--split=val_seen", "--out=routes.json", "--json").json
    scored = cli("score", "routes.json", *options, "--no-save", "--json").json["metrics"]
    assert scored == recorded

    assert cli("export", "routes.json", *options[:3], "--out=submission.json", "--json").json
    assert json.loads(Path("submission.json").read_text().splitlines()[0])
    again = cli("score", "submission.json", *options, "--no-save", "--json").json["metrics"]
    assert {name: again[name] for name in scored} == scored

    environment = wayword.open_store(line.work).environment("val_seen", features=False)
    seen = environment.reset()
    while not seen.done.all():
        seen = environment.step(seen.teacher)
    scorer = Scorer(dataset, **files)
    best = 4 if items is cvdn else 1
    assert scorer(environment.trajectories()).metrics[scorer.main_metric] == pytest.approx(best)
