"""The Visual Genome architectures against detectron2's own predictor, on made-up weights."""

import pickle
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from toy import TINY, write_lines

from wayword import WaywordError
from wayword.features.store.tables import read_table
from wayword.features.vision.detectors import faster_rcnn

detectron2 = pytest.importorskip("detectron2", reason="detectron2 comes with environment.yml")

GRID = ["MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 1, "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", 2]
RESNEXT = [
    "MODEL.RESNETS.STRIDE_IN_1X1",
    False,
    "MODEL.RESNETS.NUM_GROUPS",
    32,
    "MODEL.RESNETS.WIDTH_PER_GROUP",
    8,
]
CONFIGS = {
    "grid-r50": ("R_50_DC5_1x", GRID),
    "grid-x101": ("R_101_DC5_3x", [*GRID, *RESNEXT, "MODEL.PIXEL_STD", [57.375, 57.120, 58.395]]),
    "grid-x152": ("R_101_DC5_3x", [*GRID, *RESNEXT, "MODEL.RESNETS.DEPTH", 152]),
    "bottom-up-r101": (
        "R_101_C4_3x",
        [
            *("MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.6),
            *("MODEL.RPN.CONV_DIMS", [512], "MODEL.ANCHOR_GENERATOR.SIZES", [[64, 128, 256, 512]]),
            *(
                "MODEL.ROI_BOX_HEAD.POOLER_TYPE",
                "ROIPool",
                "MODEL.PIXEL_MEAN",
                [102.9801, 115.9465, 122.7717],
            ),
        ],
    ),
}
NAMES = [f"class {number}" for number in range(1600)]
IMAGE = (
    np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8).repeat(12, 0).repeat(12, 1)
)


def official_predictor(architecture, weights=""):
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultPredictor

    name, changes = CONFIGS[architecture]
    config = get_cfg()
    config.merge_from_file(
        Path(detectron2.__file__).parent
        / f"model_zoo/configs/COCO-Detection/faster_rcnn_{name}.yaml"
    )
    config.merge_from_list(
        [
            *changes,
            "MODEL.WEIGHTS",
            str(weights),
            "MODEL.DEVICE",
            "cpu",
            "MODEL.ROI_HEADS.NUM_CLASSES",
            1600,
        ]
    )
    config.merge_from_list(
        [
            "INPUT.MIN_SIZE_TEST",
            96,
            "MODEL.RPN.POST_NMS_TOPK_TEST",
            4,
            "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
            0.1,
        ]
    )
    predictor = DefaultPredictor(config)
    if architecture == "bottom-up-r101":
        pool = torch.nn.MaxPool2d(3, 2, padding=0, ceil_mode=True)
        stem, head = predictor.model.backbone.stem, predictor.model.roi_heads.res5
        stem.forward = types.MethodType(lambda self, x: pool(self.conv1(x).relu()), stem)
        for name, layer in head.named_modules():
            if name in ("0.conv1", "0.shortcut"):
                layer.stride = (1, 1)
            elif name.endswith("conv2"):
                layer.padding, layer.dilation = (2, 2), (2, 2)
    return predictor


def make_checkpoint(architecture, folder):
    """Random weights, normalised on one image so that they give varied, confident detections."""
    from detectron2.layers import FrozenBatchNorm2d

    def normalise(norm, inputs):
        norm.running_mean.copy_(inputs[0].mean(dim=(0, 2, 3)))
        norm.running_var.fill_(inputs[0].var())

    torch.manual_seed(0)
    predictor = official_predictor(architecture)
    for name, module in predictor.model.named_modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.register_forward_pre_hook(normalise)
            module.weight.fill_(0.2 if "conv3" in name else 1)

    def sharpen(layer, inputs):
        layer.weight.normal_(std=6 / inputs[0].norm(dim=1).mean().item())

    predictor.model.roi_heads.box_predictor.cls_score.register_forward_pre_hook(sharpen)
    predictor(IMAGE)
    state = predictor.model.state_dict()
    if architecture == "bottom-up-r101":
        arrays = {key: value.numpy() for key, value in state.items()}
        extras = {
            f"roi_heads.box_predictor.{name}.weight": np.ones(2)
            for name in ("cls_embedding", "fc_attr", "attr_score")
        }
        (folder / "w.pkl").write_bytes(
            pickle.dumps({"model": arrays | extras, "__author__": "tests"})
        )
        return folder / "w.pkl"
    state["roi_heads.attribute_predictor.attr_score.weight"] = torch.ones(2)
    torch.save({"model": state, "iteration": 9}, folder / "w.pth")
    return folder / "w.pth"


def our_detections(architecture, weights):
    labels = write_lines(weights.with_name("labels.txt"), NAMES)
    model = faster_rcnn.FasterRcnn(architecture, weights, labels, 0.1, 96, 4, torch.device("cpu"))
    return model(torch.from_numpy(IMAGE[..., ::-1].copy()).permute(2, 0, 1)[None])[0]


@pytest.mark.parametrize("architecture", CONFIGS)
def test_detections_equal_the_official_predictor(tmp_path, architecture, monkeypatch):
    weights = make_checkpoint(architecture, tmp_path)
    theirs = official_predictor(architecture, weights)(IMAGE)["instances"]
    ours = our_detections(architecture, weights)
    assert ours and [d.label for d in ours] == [NAMES[i] for i in theirs.pred_classes]
    np.testing.assert_allclose([d.score for d in ours], theirs.scores, atol=1e-4)
    np.testing.assert_allclose([d.box for d in ours], theirs.pred_boxes.tensor, atol=1e-2)
    if architecture == "bottom-up-r101":
        monkeypatch.setattr(faster_rcnn, "_as_in_caffe", lambda model: None)
        assert [round(d.score, 2) for d in our_detections(architecture, weights)] != [
            round(d.score, 2) for d in ours
        ]


@pytest.fixture(scope="module")
def grid_weights(tmp_path_factory):
    return make_checkpoint("grid-r50", tmp_path_factory.mktemp("grid"))


@pytest.mark.parametrize(
    "lost", ["backbone.res4.2.conv1.weight", "backbone.stem.conv1.norm.running_var"]
)
def test_loading_is_strict(grid_weights, tmp_path, lost):
    content = torch.load(grid_weights)
    del content["model"][lost]
    torch.save(content, tmp_path / "w.pth")
    with pytest.raises(WaywordError, match=f"missing: {lost}"):
        our_detections("grid-r50", tmp_path / "w.pth")


def test_other_architecture_is_refused(grid_weights):
    with pytest.raises(WaywordError, match="is not a bottom-up-r101 detector"):
        our_detections("bottom-up-r101", grid_weights)


def test_build_with_the_detector(cli, line, grid_weights):
    line.write_skyboxes()
    write_lines(line.folder / "labels.txt", NAMES)
    section = f'detector = "grid-r50"\nweights = "{grid_weights}"\n'
    section += 'labels = "labels.txt"\nshort_side = 64\nproposals = 3\n'
    line.recipe.write_text(f"{TINY}[detections]\n{section}")
    assert cli(*line.command("build")).json["tables"]["detections"]["built"] == 2
    folder = line.snapshot().open("detections", "s")
    assert len(read_table(folder, "examined")) == 8
    assert set() < set(read_table(folder, "detections")["label"].to_pylist()) <= set(NAMES)
    assert cli(*line.command("build")).json["built"] == 0
