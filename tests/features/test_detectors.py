import json
import os
import pickle
import shutil
from collections import OrderedDict

import numpy as np
import pytest
import torch
from PIL import Image
from toy import TINY, write_json, write_lines

from wayword import WaywordError
from wayword.features.navgraph import GraphFolder, graph_files
from wayword.features.store.tables import read_table
from wayword.features.support.weights import hub_model
from wayword.features.vision.detectors.checkpoints import read_checkpoint
from wayword.features.vision.detectors.hub import HubDetector
from wayword.features.vision.detectors.labels import read_labels
from wayword.features.vision.shots import action_views

DETR = "facebook/detr-resnet-50"


def test_same_object_gets_the_same_label_with_or_without_a_background_class(tmp_path):
    files = [
        write_lines(tmp_path / "plain.txt", ["Sofa\r", "television,tv\r", ""]),
        write_lines(tmp_path / "caffe.txt", ["__background__", "sofa", "television,tv"]),
        write_json(
            tmp_path / "coco.json",
            {"categories": [{"id": 10, "name": "television,tv"}, {"id": 2, "name": "sofa"}]},
        ),
    ]
    for file in files:
        assert read_labels(file, 2) == ["sofa", "television,tv"]
        assert read_labels(file, 3) == [None, "sofa", "television,tv"]
        with pytest.raises(WaywordError, match="names 2 objects, and the detector has 80"):
            read_labels(file, 80)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles_of_arrays_and_tensors_load(tmp_path, protocol):
    content = {
        "model": OrderedDict(a=np.arange(3.0), b=torch.ones(2)),
        "__author__": "someone",
        "n": np.int64(3),
    }
    (tmp_path / "w.pkl").write_bytes(pickle.dumps(content, protocol))
    state = read_checkpoint(tmp_path / "w.pkl")["model"]
    assert (state["a"].tolist(), state["b"].tolist()) == ([0, 1, 2], [1, 1])


def test_torch_files_from_before_the_zip_format_load(tmp_path):
    content = {"model": torch.nn.Linear(2, 1).state_dict()}
    torch.save(content, tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(tmp_path / "w.pth"), content)


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("form", ["pkl", "nested.pkl", "pth", "old.pth"])
def test_checkpoint_code_is_never_run(tmp_path, form):
    trap, path = Trap(os.mkdir, (str(tmp_path / "ran"),)), tmp_path / f"w.{form}"
    if form == "nested.pkl":
        trap = Trap(torch.storage._load_from_bytes, (pickle.dumps(trap, 2),))
    if form.endswith("pth"):
        torch.save({"model": {"a": trap}}, path, _use_new_zipfile_serialization=form == "pth")
    else:
        path.write_bytes(pickle.dumps({"model": {"a": trap}}))
    with pytest.raises(WaywordError, match="never runs code"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


def test_action_views_are_about_a_fifth(data):
    graphs = GraphFolder(data / "connectivity")
    counts = [
        len(views)
        for scan in graph_files(graphs.folder)
        for views in action_views(graphs[scan]).values()
    ]
    assert len(counts) == 10_567 and 0.15 < sum(counts) / (36 * len(counts)) < 0.21


@pytest.mark.slow
def test_real_detr_equals_its_own_pipeline(data):
    from transformers import pipeline

    image = Image.open(data / "expected/skybox/views/13.jpg")
    theirs = pipeline("object-detection", model=DETR, device="cpu")(image, threshold=0.1)
    (ours,) = HubDetector(hub_model(DETR, True), 0.1, torch.device("cpu"))(
        torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
    )
    theirs = [found for found in theirs if found["label"] != "N/A"]
    assert ours and [d.label for d in ours] == [found["label"] for found in theirs]
    np.testing.assert_allclose(
        [d.score for d in ours], [found["score"] for found in theirs], atol=1e-4
    )
    np.testing.assert_allclose(
        [d.box for d in ours], [list(found["box"].values()) for found in theirs], atol=1.01
    )


@pytest.mark.slow
def test_hub_detector_in_a_build_examines_only_action_views(cli, line):
    line.write_graph("s", {"A": (0, 0, 0), "B": (2, 0, 0), "C": (9, 9, 0)}, ["AB"])
    line.write_skyboxes()
    line.recipe.write_text(
        TINY + f'[graphs]\nscans = ["s"]\n[detections]\nmodel = "{DETR}"\nmin_score = 0.0\n'
    )
    assert cli(*line.command("build")).json["work"]["detections"] == {"viewpoints": 2, "views": 4}
    folder = line.snapshot().open("detections", "s")
    assert read_table(folder, "examined").to_pydict() == {
        "viewpoint": list("AABB"),
        "view": [15, 21, 15, 21],
    }
    assert set(read_table(folder, "detections")["view"].to_pylist()) == {15, 21}
    everything = cli(*line.command("build", "detections.views=all"), "--dry-run").json
    assert everything["work"] == {"detections": {"viewpoints": 3, "views": 108}}


def test_hub_model_with_missing_weights_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(hub_model(DETR, True), tmp_path / "model")
    state = load_file(folder / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in state.items() if "class_labels" not in k},
        folder / "less.safetensors",
    )
    (folder / "less.safetensors").replace(folder / "model.safetensors")
    assert json.loads((folder / "config.json").read_text())["model_type"] == "detr"
    with pytest.raises(WaywordError, match=r"lacks weights.*class_labels"):
        HubDetector(folder, 0.1, torch.device("cpu"))
