import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from tiny_blip import WORDS, write_tiny_blip
from toy import write_json, write_lines

import wayword
from wayword import WaywordError
from wayword.features.episodes import Episode
from wayword.features.store.scan_views import read_views
from wayword.features.store.view_source import as_trained
from wayword.features.support import weights
from wayword.features.vision.captioner import Captioner, Decoding
from wayword.pipelines.raw_data import build_scans, image_folder, portable
from wayword.workflows.figures.described_routes import draw_described_routes

CPU = torch.device("cpu")
BAG = {"captions": "bag of words", "words": WORDS}


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    return write_tiny_blip(tmp_path_factory.mktemp("blip"))


def panorama(home, name):
    noise = np.random.default_rng(list(name.encode())).integers(0, 256, (8, 16, 3), dtype=np.uint8)
    Image.fromarray(noise).save(home / f"panoramas/{name}.png")


@pytest.fixture
def home(tmp_path, blip, cold_cache):
    (folder := tmp_path / "home").joinpath("panoramas").mkdir(parents=True)
    write_lines(folder / "viewpoints.csv", ["viewpoint,x,y,links", "hall,0,0,den", "den,2,0,"])
    for name in ("hall", "den"):
        panorama(folder, name)
    shutil.copytree(blip, folder / "blip")
    (folder / "r.toml").write_text(
        'building.table = "viewpoints.csv"\n'
        'images = {folder = "panoramas", width = 32, height = 24}\n'
        'captions = {images = true, model = "blip", max_tokens = 3}\nviews.captions = true\n'
    )
    return folder


@pytest.fixture
def batches(monkeypatch):
    sizes, caption = [], Captioner.__call__
    monkeypatch.setattr(Captioner, "__call__", lambda s, v: sizes.append(len(v)) or caption(s, v))
    return sizes


def build(cli, home, *sets):
    return cli("build", home / "r.toml", "--data", home, "--json", *(f"--set={s}" for s in sets))


@pytest.mark.parametrize(
    ("decoding", "prompt", "search"),
    [
        # BLIP's own defaults count its start token and its prompt.
        (Decoding(), "a picture of", {"num_beams": 3, "min_length": 10, "max_length": 30}),
        (Decoding("Sofa  rug", 1, 2, 4), "sofa rug", {"max_new_tokens": 4}),
        (Decoding("", 2, max_tokens=4), None, {"num_beams": 2, "max_new_tokens": 4}),
    ],
)
def test_batched_captions_equal_blips_own_without_the_prompt(blip, decoding, prompt, search):
    from transformers import BlipForConditionalGeneration, BlipProcessor

    views = torch.randint(0, 256, (4, 3, 1, 1), generator=torch.manual_seed(0), dtype=torch.uint8)
    views = views.expand(-1, -1, 24, 32)
    model = BlipForConditionalGeneration.from_pretrained(blip)
    processor, plain = BlipProcessor.from_pretrained(blip), []
    for view in views.permute(0, 2, 3, 1).numpy():
        inputs = processor(Image.fromarray(view), prompt, return_tensors="pt")
        tokens = model.generate(**inputs, **search)[0][1 + len((prompt or "").split()) :]
        plain.append(processor.decode(tokens, skip_special_tokens=True))
    assert Captioner(blip, decoding, CPU)(views) == plain and len(set(plain)) > 1


def test_a_blip_that_would_stop_at_once_writes_six_tokens(blip):
    captioner = Captioner(blip, Decoding(), CPU)
    captioner._model.text_decoder.cls.predictions.decoder.bias.data[3] = 1000
    (caption,) = captioner(torch.zeros((1, 3, 24, 32), dtype=torch.uint8))
    assert len(caption.split()) == 6


def test_a_building_is_captioned_in_batches_and_each_panorama_once(cli, home, batches):
    assert build(cli, home, "detections.captions=nouns").json["failed"] == 0
    store = wayword.open_store("work")
    assert batches == [12] * 6 and len(store.captions("building", "den")) == 36
    assert store.detections("building", "den")
    meta = store.snapshot.partition("captions", "building").meta
    assert (meta["model"], meta["camera"]) == ("blip", [32, 24, 60]) and meta["weights"]

    batches.clear()
    with (home / "viewpoints.csv").open("a") as table:
        table.write("attic,4,0,den\nyard,6,0,attic\n")
    panorama(home, "attic")
    (home / "panoramas/yard.png").write_bytes(b"cut")
    build(cli, home, "extraction.batch_size=36").refused("yard.png")
    panorama(home, "yard")
    assert build(cli, home, "extraction.batch_size=36").status == 0 and batches == [36, 36]

    write_json(home / "blip/notes.json", {})
    assert cli("build", home / "r.toml", "--data", home, "--dry-run", "--json").json["why"][
        "captions"
    ] == {"the model or its settings changed": ["building"]}


def test_a_captioner_with_missing_weights_is_refused(cli, home):
    from safetensors.torch import load_file, save_file

    tensors = load_file(file := home / "blip/model.safetensors")
    save_file({k: v.clone() for k, v in tensors.items() if "patch_embedding" not in k}, file)
    build(cli, home).refused("lacks weights", "patch_embedding")


def test_boxes_come_from_a_detector_in_the_views_that_a_speaker_reads(cli, home, batches):
    import transformers as t

    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "out_features": ["stage1"]}
    config = t.DeformableDetrConfig(
        backbone_config=t.ResNetConfig(**sizes),
        num_feature_levels=1,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=1,
        id2label={0: "N/A", 1: "vase"},
    )
    detector = t.DeformableDetrForObjectDetection(config)
    detector.class_embed[0].bias.data[:] = 1e6
    detector.save_pretrained(home / "detr")
    t.DeformableDetrImageProcessor(size={"height": 32, "width": 32}).save_pretrained(home / "detr")
    build(cli, home)
    batches.clear()
    sets = "detections.captions=both", "captions.detector=detr"
    assert build(cli, home, *sets).json["failed"] == 0 and not batches
    found = wayword.open_store("work", home / "r.toml", sets).detections("building", "den")
    assert sorted(d.view for d in found if d.label == "vase" and d.box) == [15, 21]
    assert {d.view for d in found if d.box is None} == {15, 21}


@pytest.mark.slow
def test_a_real_chat_model_says_what_it_sees():
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    folder = weights.hub_model(name, True, weights.captioner_files, weights.TEXT_FILES)
    views = []
    for colour in ("red", "blue"):
        ImageDraw.Draw(image := Image.new("RGB", (640, 480), "white")).ellipse(
            (170, 90, 470, 390), colour
        )
        views.append(torch.from_numpy(np.array(image)).permute(2, 0, 1))
    red, blue = Captioner(folder, Decoding(max_tokens=16), CPU)(torch.stack(views))
    assert "red" in red.lower() and "blue" in blue.lower() and "Describe" not in red


def test_a_model_of_public_captions_gets_a_building_from_its_panoramas(home):
    sections = {"graphs": {}, "captions": {"model": "blip"}, "views": {"captions": True}}
    snapshot = build_scans(sections | {"images": {"width": 32, "height": 24}}, home, ["my home"])
    names, views = read_views(as_trained(snapshot, BAG, "m"), "my home")
    assert names == ["den", "hall"] and views.shape == (2, 36, 6) and views.any(axis=2).all()
    route = Episode("../1", "my home", ("hall", "den"), 0, ("Turn right and stop by the $ofa.",))
    draw_described_routes(snapshot, [route], home / "pictures", image_folder(sections, home))
    (picture,) = (home / "pictures").iterdir()
    assert picture.name == "..%2F1.png" and Image.open(picture).width > 500


def test_only_the_scans_that_are_asked_for_are_built(line, cold_cache):
    views = {str(view): {"global_cap": "a sofa"} for view in range(36)}
    write_json(line.folder / "captions/t.json", dict.fromkeys("ABCD", views))
    (line.graphs / "s_connectivity.json").write_text("cut")
    sections = {"captions": {}, "views": {"captions": True}, "detections": {"captions": "boxes"}}
    snapshot = build_scans(sections, line.folder, ["t"], ["views"])
    assert read_views(as_trained(snapshot, BAG, "m"), "t")[1][0, 0].tolist() == [0, 0, 1, 0, 0, 0]
    with pytest.raises(WaywordError, match="no graph of scan u"):
        build_scans(sections, line.folder, ["t", "u"])
    with pytest.raises(WaywordError, match="neither connectivity files"):
        build_scans(sections, line.graphs, ["t"])


def test_a_packed_models_sections_name_no_code_and_nothing_outside_the_data():
    sections = {
        "graphs": {"folder": "/home/me/connectivity", "scans": ["s"]},
        "views": {"file": "s3://lab/a/f.tsv", "columns": [0, 2]},
        "detections": {"model": "facebook/detr-resnet-50", "labels": "../labels.txt"},
        "stages": {"mine": {"class": "parts:Mine"}},
        "images": None,
    }
    assert portable(sections) == {
        "graphs": {"folder": "connectivity"},
        "views": {"file": "f.tsv", "columns": [0, 2]},
        "detections": {"model": "facebook/detr-resnet-50", "labels": "labels.txt"},
    }
