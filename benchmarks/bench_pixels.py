"""ResNet-152 on 640 x 480 views of a drawn skybox, against a plain float32 loop.

Speed does not depend on the weights, so ResNet-152 is timed with random ones. Agreement with
float32 does, and is measured on the real ResNet-50.
"""

import random
from pathlib import Path

import numpy as np
import timm
import torch
from measure import WAYWORD, Figure, process_cost, ratio, seconds_per_call

from wayword.features.navgraph import level_pose
from wayword.features.support.devices import choose_hardware
from wayword.features.support.weights import timm_weights
from wayword.features.vision.backbone import Backbone, load_timm
from wayword.features.vision.images import Camera, find_pictures
from wayword.features.vision.pixels import view_features
from wayword.features.vision.shots import Shot
from wayword.features.vision.skybox import render_views
from wayword.workflows.demo.drawing import draw_faces
from wayword.workflows.demo.scans import make_scan
from wayword.workflows.demo.sources import write_sources


def plain_features(model, views: torch.Tensor) -> torch.Tensor:
    mean, std = (
        torch.tensor(model.pretrained_cfg[key], device=views.device).view(3, 1, 1)
        for key in ("mean", "std")
    )
    with torch.no_grad():
        return torch.cat([model((view[None] / 255 - mean) / std) for view in views])


def _build_memory(scratch: Path, scan_count: int) -> float:
    """Return the peak gigabytes of building the demo's view features."""
    folder = scratch / str(scan_count)
    write_sources(folder, scan_count)
    sections = ("speaker", "subinstructions", "knowledge", "detections")
    unused = [f"--set={section}=null" for section in sections]
    return process_cost(
        [WAYWORD, "build", "demo", "--data", folder, "--work", folder, *unused]
    ).gigabytes


def figures(scratch: Path):
    camera, hardware, pose = Camera(), choose_hardware(), level_pose((0, 0, 0), 0.3)
    device = hardware.device
    for number, face in enumerate(draw_faces(make_scan("s", 3, random.Random(0)), (1, 1))):
        face.resize((1024, 1024)).save(scratch / f"v_skybox{number}_sami.jpg")
    picture = find_pictures(scratch, "s", ["v"])["v"]
    pixels = picture.load(camera)

    def render():
        return render_views(pixels, "faces", pose, range(36), camera, device).cpu()

    views = render().to(device)
    rendering = seconds_per_call(render, 1, 5)

    name, weights = "resnet152.tv_in1k", scratch / "random.pth"
    torch.save(timm.create_model(name).state_dict(), weights)
    model = load_timm(name, weights, camera).to(device)
    slow = 3 * seconds_per_call(lambda: plain_features(model, views[:12]).cpu(), 1, 1)
    backbone = Backbone(name, weights, camera, hardware)
    shots = [Shot("v", picture, pose, tuple(range(36)))] * 2
    backbone(views[:1])
    fast = (
        seconds_per_call(lambda: list(view_features(shots, camera, backbone, device, None)), 0, 1)
        / 2
    )
    # Ours includes decoding and rendering, and the plain loop is handed its views.
    yield ratio("view_features", ">= 3", slow, fast)
    yield Figure(
        "rendering_share", rendering / fast, "< 0.05", f"{36 / rendering:.0f} views a second"
    )

    name = "resnet50.a1_in1k"
    weights = timm_weights(name, download=True)
    ours = Backbone(name, weights, camera, hardware)
    theirs = plain_features(load_timm(name, weights, camera).to(device), views)
    cosines = torch.cosine_similarity(torch.cat([ours(view[None]) for view in views]), theirs)
    yield Figure(
        "feature_cosine", float(np.min(cosines.tolist())), ">= 0.998", "the lowest of 36 views"
    )

    few, many = _build_memory(scratch, 3), _build_memory(scratch, 30)
    yield Figure("pixels_10x_memory", many / few, "about 1", f"{many:.2f} GB against {few:.2f} GB")
