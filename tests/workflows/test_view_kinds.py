"""Every command that reads a work folder, on a store of each kind of view."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from toy import episode, numbered_views, write_json, write_lines

import wayword
from wayword.features.store.scan_views import read_views
from wayword.features.store.view_source import as_trained, view_source
from wayword.pipelines.raw_data import build_scans, portable_sections

RECIPE = """
episodes.train = "Toy_train.json"
episodes.val_seen = "Toy_val_seen.json"
episodes.val_unseen = "Toy_val_unseen.json"
words.glove = "glove.txt"
evaluate.metrics = ["bleu_1"]
augmentation = {count = 1, min_steps = 2, max_steps = 3, min_metres = 0}
speaker = {preset = "row2", iterations = 1, hidden_size = 8, embedding_size = 8, batch_size = 2}
discriminative = {iterations = 1, hidden_size = 8, batch_size = 2}
"""
VIEWS = {
    "tsv": 'views.file = "views.tsv"',
    "hdf5": 'views.file = "views.h5"',
    "bag": "views.captions = true\ncaptions = {}",
    "sentences": 'views = {captions = true, encoder = "sentence-transformers/all-MiniLM-L6-v2"}\n'
    "captions = {}",
    "joined": 'views = {file = "views.h5", captions = true}\ncaptions = {}',
    "backbone": 'views.backbone = "resnet18.a1_in1k"\n'
    'images = {folder = "scans", width = 32, height = 24}',
}


@pytest.fixture
def sources(line):
    said = "walk to the sofa ."
    line.write_split(*(episode(i, path, said) for i, path in enumerate(["ABCD", "DCBA"] * 3)))
    line.write_split(episode(10, "ABC", said), split="val_seen")
    line.write_split(*(episode(i, "BCD", said, scan="t") for i in (11, 12)), split="val_unseen")
    write_lines(line.folder / "glove.txt", ["walk 1 2", "sofa 3 4"])
    line.write_skyboxes()
    captions = {str(v): {"global_cap": "a sofa" if v % 2 else "a door"} for v in range(36)}
    with h5py.File(line.folder / "views.h5", "w") as file:
        for scan in "st":
            write_json(line.folder / f"captions/{scan}.json", dict.fromkeys("ABCD", captions))
            file.update({f"{scan}_{name}": numbered_views() for name in "ABCD"})
    return line


@pytest.mark.slow
@pytest.mark.parametrize("kind", VIEWS)
def test_every_command_works(cli, sources, kind):
    def run(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, (arguments, outcome.err)
        return outcome.out.strip()

    Path("r.toml").write_text(RECIPE + VIEWS[kind])
    data, graphs = ("--data", sources.folder), ("--graphs", sources.graphs)
    unseen = "--dataset", sources.folder / "Toy_val_unseen.json"
    run("build", "r.toml", *data)
    run("run", "r.toml", *data)
    speaker, policy = (run("fit", "r.toml", model) for model in ("speaker", "discriminative"))
    assert "r.toml is up to date" in run("status")
    run("sample", "r.toml", "--out", "routes.json", "--count", 1)
    run("generate", speaker, "--routes", "routes.json", "--out", "described.json")
    run("generate", speaker, "--out", "said.json")
    run("navigate", policy, "--out", "walked.json")
    run("score", "said.json", "--follower", policy, *unseen, *graphs)
    run("augment", "r.toml", "--out", "labelled.json")
    run("score", "walked.json", *unseen, *graphs, "--name", "again")
    run("export", "walked.json", *unseen, *graphs, "--out", "submission.json")
    run("compare", "again", "discriminative")
    assert "again" in run("table") and "again" in run("sql", "FROM leaderboard")
    run("plot", "again", "11_0", *graphs, "--out", "route.png")
    run("report", "--out", "report.html")
    run("sweep", "r.toml", *data, "--seeds", "0")
    for out in ("exported.tsv", "exported.h5"):
        run("export-features", "r.toml", "--out", out)
        write_lines(Path("again.toml"), [f"views.file = '{Path(out).absolute()}'"])
        run("build", "again.toml", *data)
    run("gc", "--delete")
    assert json.loads(run("verify", "--json"))["faults"] == []


def built(cli, sources, name, views):
    Path(f"{name}.toml").write_text(RECIPE + views)
    outcome = cli("build", f"{name}.toml", "--data", sources.folder, "--work", name)
    assert outcome.status == 0, outcome.err
    return wayword.open_store(name).snapshot


def test_joined_views_are_the_features_and_then_the_bag(cli, sources):
    joined, images, bag = (
        built(cli, sources, kind, VIEWS[kind]) for kind in ("joined", "hdf5", "bag")
    )
    both = np.dstack([read_views(snapshot, "t")[1] for snapshot in (images, bag)])
    np.testing.assert_array_equal(read_views(joined, "t")[1], both)
    assert joined.feature_kind()["width"] == both.shape[2]
    assert {part.table for part in joined.of_scans("t", ["views"])} >= {"views", "captions"}

    raw = build_scans(portable_sections(joined), sources.folder, ["t"], ["views"])
    for trained_on, store in ((joined, raw), (images, joined), (bag, joined)):
        read = as_trained(store, view_source(trained_on), "model")
        np.testing.assert_array_equal(read_views(read, "t")[1], read_views(trained_on, "t")[1])
    for store, fault in ((images, "has no captions"), (bag, "was trained on features")):
        with pytest.raises(wayword.WaywordError, match=fault):
            as_trained(store, view_source(joined), "model")


@pytest.mark.slow
def test_a_backbone_is_joined_with_captions(cli, sources):
    alone = built(cli, sources, "work", VIEWS["backbone"])
    more = "\nviews.images = true\nviews.captions = true\ncaptions = {}"
    features, joined = (
        read_views(alone, "s")[1],
        built(cli, sources, "both", VIEWS["backbone"] + more),
    )
    np.testing.assert_array_equal(read_views(joined, "s")[1][..., :-2], features)
