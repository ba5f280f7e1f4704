import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import timm
import torch
from bench_pixels import plain_features
from PIL import Image
from toy import DEVICES, TINY, Trap, numbered_views

from wayword import WaywordError
from wayword.features.navgraph import level_pose
from wayword.features.store.partitions import Store
from wayword.features.store.views import load_views
from wayword.features.support.devices import choose_hardware
from wayword.features.support.files import file_digest
from wayword.features.support.weights import timm_name, timm_projects, timm_weights
from wayword.features.vision import backbone
from wayword.features.vision.fusion import fuse_layers
from wayword.features.vision.images import SKYBOXES, Camera, find_pictures
from wayword.features.vision.skybox import render_views
from wayword.pipelines.context import Context
from wayword.pipelines.sources import Sources
from wayword.pipelines.stages import vision
from wayword.workflows.recipe_files import load_recipe

CPU = torch.device("cpu")


@pytest.fixture
def pixels(line):
    line.write_skyboxes()
    line.recipe.write_text(TINY + '[episodes]\ntrain = "Toy_train.json"\n')
    return line


def random_weights(name, path, seed=0):
    torch.manual_seed(seed)
    torch.save(timm.create_model(name).state_dict(), path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.99999), ("bf16", 0.998)])
def test_real_resnet_agrees_with_a_plain_loop(data, device, precision, least):
    views = torch.from_numpy(
        np.stack([Image.open(data / f"expected/skybox/views/{v}.jpg") for v in (13, 28)])
    ).permute(0, 3, 1, 2)
    name = "resnet50.a1_in1k"
    model = backbone.Backbone(
        name, timm_weights(name, True), Camera(), choose_hardware(device, precision)
    )
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in model._model.modules())
    plain = plain_features(timm.create_model(name, pretrained=True, num_classes=0).eval(), views)
    assert torch.cosine_similarity(model(views.to(device)).cpu(), plain).min() >= least


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width"),
    [("resnet152.tv_in1k", 2048), ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 192)],
)
def test_shapes_at_full_size(tmp_path, name, width):
    model = backbone.Backbone(
        name, random_weights(name, tmp_path / "w.pth"), Camera(), choose_hardware("cpu")
    )
    assert model(torch.zeros((1, 3, 480, 640), dtype=torch.uint8)).shape == (1, width)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width"),
    [("resnet50_clip.openai", 1024), ("vit_xsmall_patch16_clip_224.tinyclip_yfcc15m", 512)],
)
def test_clip_keeps_its_projection_at_any_size(tmp_path, name, width):
    assert timm_projects(name) and not timm_projects("vit_base_patch32_clip_224.openai_ft_in1k")
    file = random_weights(name, tmp_path / "w.pth")
    model = backbone.Backbone(name, file, Camera(160, 128), choose_hardware("cpu"), projected=True)
    assert model(torch.zeros((1, 3, 128, 160), dtype=torch.uint8)).shape == (1, width)


def test_a_model_of_one_size_is_not_blamed_on_its_file(tmp_path):
    name = "nest_tiny_jx.goog_in1k"
    with pytest.raises(WaywordError, match=r"Set images\.width = 224"):
        backbone.load_timm(name, random_weights(name, tmp_path / "w.pth"), Camera(96, 64))


@pytest.mark.parametrize(
    "name", ["seresnet18", "resnext26ts", "resnet10t", "mobilenetv3_small_050"]
)
def test_fused_layers_give_the_same_features(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name, num_classes=0).eval(), torch.randn(3, 3, 64, 96)
    with torch.inference_mode():
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1)
        expected = model(images)
        fused = fuse_layers(model, CPU, torch.float32)
        for count in (2, 3):  # weights are packed for the first batch's shape
            torch.testing.assert_close(
                fused(images[:count]), expected[:count], rtol=1e-3, atol=1e-4
            )


def test_names_get_their_exact_tag():
    assert timm_name("timm/resnet50") == "resnet50.a1_in1k"
    for name in ("resnet50.nothing", "nothing"):
        with pytest.raises(WaywordError, match="timm has no model"):
            timm_name(name)


def test_build_from_pixels(cli, pixels, monkeypatch):
    loads, load = [], backbone.load_timm
    monkeypatch.setattr(
        backbone, "load_timm", lambda *arguments: loads.append(1) or load(*arguments)
    )
    vision._backbone.cache_clear()
    plan = cli(*pixels.command("build"), "--dry-run").json
    assert plan["work"] == {"views": {"viewpoints": 8, "views": 288}} and not loads
    assert cli(*pixels.command("build")).json["built"] == 5 and len(loads) == 1

    name, camera = "resnet18.a1_in1k", Camera(32, 24)
    meta = pixels.snapshot().partition("views", "t").meta
    assert (meta["model"], meta["camera"], meta["precision"]) == (name, [32, 24, 60], "float32")
    assert meta["weights"] == file_digest(timm_weights(name, True))
    strip = find_pictures(pixels.folder / "scans", "t", "C")["C"].load(camera)
    views = render_views(strip, "strip", level_pose((0, 0, 0), 0), range(36), camera, CPU)
    expected = plain_features(timm.create_model(name, pretrained=True, num_classes=0).eval(), views)
    np.testing.assert_allclose(
        load_views(pixels.snapshot().open("views", "t"))[1][2], expected, rtol=2e-3, atol=1e-3
    )

    assert (
        cli(*pixels.command("build", "extraction.device=cpu", "extraction.batch_size=5")).json[
            "built"
        ]
        == 0
    )
    pixels.write_graph("t", {n: (2 * i, 0, 0) for i, n in enumerate("ABCD")}, ["AB"])
    Image.new("RGB", (96, 16)).save(pixels.folder / f"scans/s/{SKYBOXES}/B_skybox_small.jpg")
    report = cli(*pixels.command("build")).json
    assert (report["tables"]["views"]["built"], report["work"]["views"]["viewpoints"]) == (1, 4)


@pytest.mark.parametrize("fault", ["missing", "truncated", "size"])
def test_bad_image_fails_its_scan_alone(cli, pixels, fault):
    file = pixels.folder / f"scans/s/{SKYBOXES}/C_skybox_small.jpg"
    whole = file.read_bytes()
    if fault == "missing":
        file.unlink()
    elif fault == "truncated":
        file.write_bytes(whole[:-200])
    else:
        Image.new("RGB", (50, 16)).save(file)
    report = json.loads(cli(*pixels.command("build")).refused("C_skybox_small.jpg").out)
    assert report["tables"]["views"] == {"built": 1, "reused": 0, "failed": 1, "stale": 0}
    file.write_bytes(whole)
    assert cli(*pixels.command("build")).json["built"] == 1


def test_weights_that_change_under_one_name_are_never_mixed(cli, pixels):
    weights = random_weights("resnet18", pixels.folder / "w.pth")
    cli(*pixels.command("build", "views.weights=w.pth", "graphs.scans=['s']"))
    old = load_views(
        pixels.snapshot("views.weights=w.pth", "graphs.scans=['s']").open("views", "s")
    )[1]
    random_weights("resnet18", weights, seed=1)
    assert (
        cli(*pixels.command("build", "views.weights=w.pth")).json["tables"]["views"]["built"] == 2
    )
    snapshot = pixels.snapshot("views.weights=w.pth")
    assert {p.meta["weights"] for p in snapshot.table("views").values()} == {file_digest(weights)}
    assert not np.allclose(load_views(snapshot.open("views", "s"))[1], old)


@pytest.mark.parametrize("fault", ["code", "partial", "cut"])
def test_bad_weights_never_fall_back_to_random_ones(cli, pixels, tmp_path, fault):
    state = timm.create_model("resnet18").state_dict()
    del state["layer4.1.conv2.weight"]
    file = pixels.folder / "w.pth"
    torch.save({"model": Trap()} if fault == "code" else state, file)
    if fault == "cut":
        file.write_bytes(file.read_bytes()[:9000])
    cli(*pixels.command("build", "views.weights=w.pth")).refused("w.pth does not load as resnet18")
    assert not (tmp_path / "ran").exists()


def test_missing_gpu_is_one_error(cli, pixels):
    assert (
        cli(*pixels.command("build", "extraction.device=cuda:99"))
        .refused()
        .err.count("cuda:99 was asked for")
        == 1
    )


@pytest.mark.parametrize("name", ["out.tsv", "out.hdf5"])
def test_export_imports_as_the_same_features(cli, line, name):
    line.write_views(changed="t")
    cli(*line.command("build"))
    command = "export-features", line.recipe, "--work", line.work, "--out", line.folder / name
    assert cli(*command).status == 0
    assert cli(*command).status == 0
    assert cli(*line.command("build", f"views.file={name}")).json["built"] == 0
    if name.endswith("tsv"):
        assert (line.folder / name).read_bytes() == line.views.read_bytes()
    else:
        with h5py.File(line.folder / name) as file:
            assert (file["t_B"][()] == numbered_views(4, 1)).all() and file["t_B"].attrs[
                "image_w"
            ] == 640


def test_hdf5_with_a_column_range(cli, line):
    with h5py.File(line.folder / "v.hdf5", "w") as file:
        for name in "ABCD":
            file.create_dataset(
                f"s_{name}", data=np.tile(np.arange(1768.0), (36, 1)), compression="gzip"
            )
    sets = "views.file=v.hdf5", "views.columns=[0, 768]"
    assert cli(*line.command("build", *sets)).json["coverage"]["views"]["source_width"] == 1768
    assert load_views(line.snapshot(*sets).open("views", "s"))[1][3, 35].tolist() == list(
        range(768)
    )


@pytest.mark.parametrize("fault", ["shape", "unfilled", "half filled", "link", "cut"])
def test_bad_hdf5(cli, line, fault):
    path = line.folder / "v.hdf5"
    with h5py.File(path, "w") as file:
        if fault == "link":
            file["s_A"] = h5py.ExternalLink("other.hdf5", "s_A")
        elif fault == "half filled":
            file.create_dataset("s_A", (36, 8), "f4", chunks=(12, 8))[:12] = 1
        else:
            file.create_dataset("s_A", (12 if fault == "shape" else 36, 8), "f4")
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:300])
    message = {"cut": "not a whole", "unfilled": "not filled", "half filled": "not filled"}.get(
        fault, "shaped (36, width)"
    )
    cli(*line.command("build", "views.file=v.hdf5")).refused("v.hdf5", message)


def test_a_worker_gets_hub_weights_for_itself(pixels, tmp_path, monkeypatch):
    own = timm_weights("resnet18.a1_in1k", True)
    drivers = Path(shutil.copy(own, tmp_path / "only the driver has this.safetensors"))
    monkeypatch.setattr(vision.weights, "timm_weights", lambda *_: drivers)
    store, recipe = Store(pixels.work), load_recipe(str(pixels.recipe))
    context = Context(recipe, Sources(pixels.folder, store), store, {}, False)
    first, second = vision.BackboneViews().jobs(context)
    assert b"only the driver" not in pickle.dumps(first)
    vision._backbone.cache_clear()
    random_weights("resnet18", tmp_path / "w.pth").replace(drivers)
    with pytest.raises(WaywordError, match="differ from the driver's"):
        first.run(store)
    monkeypatch.undo()
    assert second.run(store) == ["t"]
