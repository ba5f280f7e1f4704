"""The published Visual Genome Faster R-CNNs, on stock detectron2."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.support.errors import WaywordError, listing
from wayword.features.vision.detectors import DetectedBox
from wayword.features.vision.detectors.checkpoints import read_checkpoint
from wayword.features.vision.detectors.labels import read_labels

_GRID = {
    "RESNETS.OUT_FEATURES": ["res5"],
    "RESNETS.RES5_DILATION": 2,
    "RPN.IN_FEATURES": ["res5"],
    "ROI_HEADS.NAME": "StandardROIHeads",
    "ROI_HEADS.IN_FEATURES": ["res5"],
    "ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "ROI_BOX_HEAD.NUM_FC": 2,
    "ROI_BOX_HEAD.POOLER_RESOLUTION": 1,
    "ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
}
_RESNEXT = {"RESNETS.STRIDE_IN_1X1": False, "RESNETS.NUM_GROUPS": 32, "RESNETS.WIDTH_PER_GROUP": 8}

ARCHITECTURES: dict[str, dict[str, Any]] = {
    "grid-r50": _GRID,
    "grid-x101": _GRID | _RESNEXT | {"RESNETS.DEPTH": 101, "PIXEL_STD": [57.375, 57.120, 58.395]},
    "grid-x152": _GRID | _RESNEXT | {"RESNETS.DEPTH": 152},
    "bottom-up-r101": {
        "RESNETS.DEPTH": 101,
        "PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
        "ANCHOR_GENERATOR.SIZES": [[64, 128, 256, 512]],
        "RPN.CONV_DIMS": [512],
        "RPN.POST_NMS_TOPK_TEST": 300,
        "ROI_HEADS.NMS_THRESH_TEST": 0.6,
        "ROI_BOX_HEAD.POOLER_TYPE": "ROIPool",
    },
}
"""Changes to detectron2's default MODEL settings, which describe a C4 ResNet-50."""

# Attribute heads are not used, and the others are constants that old releases saved.
_IGNORED = (
    "attribute_predictor.",
    "cls_embedding.",
    "fc_attr.",
    "attr_score.",
    "cell_anchors",
    "pixel_mean",
    "pixel_std",
    "num_batches_tracked",
)


class _CaffeStem(nn.Module):
    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.conv1 = convolution

    def forward(self, images: Tensor) -> Tensor:
        return F.max_pool2d(self.conv1(images).relu_(), kernel_size=3, stride=2, ceil_mode=True)


def _as_in_caffe(model: Any) -> None:
    """These change no weight's shape: without them the checkpoint loads, and answers wrongly."""
    model.backbone.stem = _CaffeStem(model.backbone.stem.conv1)
    blocks = model.roi_heads.res5
    blocks[0].conv1.stride = blocks[0].shortcut.stride = (1, 1)
    for block in blocks:
        block.conv2.dilation = block.conv2.padding = (2, 2)


def _load_strictly(model: nn.Module, checkpoint: dict[str, Any], what: str) -> None:
    """detectron2's own loader only warns of what does not fit, and leaves those layers random."""
    from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts

    state, expected = checkpoint["model"], model.state_dict()
    if checkpoint.get("matching_heuristics"):
        state = align_and_update_state_dicts(
            expected, state, checkpoint.get("__author__") == "Caffe2"
        )
    for key in [key for key in state if any(part in key for part in _IGNORED)]:
        del state[key]
    statistics = {key for key in expected if key.endswith(("running_mean", "running_var"))}
    if not statistics & state.keys():
        # Caffe2 folds every norm's statistics into its scale and shift.
        state.update({key: expected[key] for key in statistics})
    faults = {
        "missing": expected.keys() - state.keys(),
        "unexpected": state.keys() - expected.keys(),
        "of another shape": {
            k for k in expected.keys() & state.keys() if expected[k].shape != state[k].shape
        },
    }
    if found := [f"{kind}: {listing(sorted(keys), 3)}" for kind, keys in faults.items() if keys]:
        raise WaywordError(f"{what}. Weights {'; '.join(found)}. Check detections.detector.")
    model.load_state_dict(state)


class FasterRcnn:
    """Runs in float32, since ROIPool has no bf16 kernel on a CPU."""

    def __init__(
        self,
        architecture: str,
        weights: Path,
        labels: Path,
        min_score: float,
        short_side: int,
        proposals: int | None,
        device: torch.device,
    ) -> None:
        from detectron2.config import get_cfg
        from detectron2.data.transforms import ResizeShortestEdge
        from detectron2.modeling import build_model

        checkpoint = read_checkpoint(weights)
        state = checkpoint["model"]
        state.update(
            {
                k: torch.from_numpy(np.array(v))
                for k, v in state.items()
                if isinstance(v, np.ndarray)
            }
        )
        what = f"{weights} is not a {architecture} detector"
        heads = [v for k, v in state.items() if k.endswith(("cls_score.weight", "cls_score_w"))]
        if len(heads) != 1:
            raise WaywordError(f"{what}: it has no class scores. Check detections.weights.")
        # One row of scores is detectron2's own background.
        self._labels = read_labels(labels, len(heads[0]) - 1)
        changes = ARCHITECTURES[architecture] | {
            "DEVICE": str(device),
            "ROI_HEADS.NUM_CLASSES": len(self._labels),
            "ROI_HEADS.SCORE_THRESH_TEST": min_score,
        }
        if proposals:
            changes["RPN.POST_NMS_TOPK_TEST"] = proposals
        config = get_cfg()
        config.merge_from_list(
            [part for key, value in changes.items() for part in (f"MODEL.{key}", value)]
        )
        self._model = build_model(config).eval()
        if architecture == "bottom-up-r101":
            _as_in_caffe(self._model)
        _load_strictly(self._model, checkpoint, what)
        self._resize = ResizeShortestEdge([short_side] * 2, short_side * 1000 // 600)

    @torch.no_grad()
    def __call__(self, views: Tensor) -> list[list[DetectedBox]]:
        inputs = []
        for view in views.flip(1).permute(0, 2, 3, 1).cpu().numpy():  # BGR
            image = self._resize.get_transform(view).apply_image(view).astype(np.float32)
            inputs.append(
                {
                    "image": torch.from_numpy(image).permute(2, 0, 1),
                    "height": view.shape[0],
                    "width": view.shape[1],
                }
            )
        found = []
        for output in self._model(inputs):
            boxes = output["instances"]
            rows = zip(
                boxes.pred_classes.tolist(),
                boxes.scores.tolist(),
                boxes.pred_boxes.tensor.tolist(),
                strict=True,
            )
            found.append(
                [
                    DetectedBox(label, score, box)
                    for i, score, box in rows
                    if (label := self._labels[i])
                ]
            )
        return found
