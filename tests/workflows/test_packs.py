"""`wayword.load` and `wayword pack`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from five_models import RECIPE
from safetensors import safe_open

import wayword
from wayword import WaywordError
from wayword.features.support.files import fingerprint

SPEAKERS, POLICIES = ["speaker", "transformer"], ["discriminative", "generative", "map"]
CONSENSUS = {"beams": 2, "samples": 3, "references": 4}


@pytest.fixture
def checkpoints(cli, five):
    return {run: score["checkpoint"] for run, score in five.items()}


def packed(cli, checkpoint, *options):
    return Path(cli("pack", checkpoint, "--out=packed", "--json", *options).json["model"])


def predictions(cli, *command):
    file = cli(*command, "--split=val_seen", "--out=out.json", "--json").json["predictions"]
    return json.loads(Path(file).read_text())


def bare_store(cli):
    """Build the houses anew with no GloVe, ConceptNet or training split, and drop the rest."""
    sections = "knowledge", "words", "subinstructions", "augmentation", "combined", "decoding"
    recipe = Path("data/bare.toml")
    without = [*sections, *SPEAKERS, *POLICIES, "episodes.train"]
    held = Path(RECIPE).read_text()
    without = [name for name in without if f"[{name}]" in held or "." in name]
    recipe.write_text(f'extends = "five.toml"\nwithout = {json.dumps(without)}\n')
    assert cli("build", recipe, "--work=elsewhere").status == 0
    shutil.rmtree("work")
    return wayword.open_store("elsewhere")


@pytest.mark.slow
@pytest.mark.parametrize("name", SPEAKERS)
def test_a_speaker_says_what_generate_does_wherever_it_goes(cli, checkpoints, name):
    sets = [f"--set=decoding.{key}={value}" for key, value in CONSENSUS.items()]
    greedy, chosen = (
        [item["text"] for item in predictions(cli, "generate", checkpoints[name], *options)]
        for options in (["--set=decoding.beams=1"], sets)
    )
    store, speaker = wayword.open_store("work"), wayword.load(checkpoints[name])
    routes = store.episodes("val_seen")
    assert [speaker.describe(store, e.scan, e.path, e.heading, {}) for e in routes] == greedy
    assert speaker.describe_many(store, routes, CONSENSUS) == chosen != greedy

    folder = packed(cli, checkpoints[name], *sets)
    store, speaker = bare_store(cli), wayword.load(folder)
    assert speaker.describe_many(store, routes) == chosen
    assert speaker.describe_many(store, [(e.scan, e.path, e.heading) for e in routes], {}) == greedy
    again = predictions(cli, "generate", folder, "--work=elsewhere")
    assert [item["text"] for item in again] == chosen


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_a_follower_walks_as_navigate_does_wherever_it_goes(cli, checkpoints, name):
    walked = predictions(cli, "navigate", checkpoints[name])
    routes = [[step[0] for step in item["trajectory"]] for item in walked]
    store, follower = wayword.open_store("work"), wayword.load(checkpoints[name])
    items = [
        (episode.scan, episode.path[0], episode.heading, text)
        for episode in store.episodes("val_seen")
        for text in episode.instructions
    ]
    assert [follower.follow(store, *item) for item in items[:6]] == routes[:6]

    folder = packed(cli, checkpoints[name])
    assert wayword.load(folder).follow_many(bare_store(cli), items) == routes
    assert predictions(cli, "navigate", folder, "--work=elsewhere") == walked


@pytest.mark.slow
def test_a_pack_holds_the_follower_that_its_decoding_asks(cli, checkpoints):
    options = "--set=decoding.beams=3", "--set=decoding.follow=5"
    cli("pack", checkpoints["speaker"], "--out=packed", *options).refused("--follower")
    options += (f"--follower={checkpoints['generative']}",)
    expected = predictions(cli, "generate", checkpoints["speaker"], *options)
    folder = packed(cli, checkpoints["speaker"], *options)
    store = bare_store(cli)
    texts = wayword.load(folder).describe_many(store, store.episodes("val_seen"))
    assert texts == [item["text"] for item in expected]


def test_a_wrong_call_names_its_fault(checkpoints):
    store = wayword.open_store("work")
    speaker, follower = wayword.load(checkpoints["speaker"]), wayword.load(checkpoints["map"])
    route = next(e for e in store.episodes("train") if len(e.path) > 2)
    scan, start, _, third = route.scan, *route.path[:3]
    for call, words in {
        lambda: speaker.describe(store, scan, [start, "attic"]): "viewpoint attic",
        lambda: speaker.describe(store, scan, [start, third]): f"no edge from {start} to {third}",
        lambda: speaker.describe(store, "castle", route.path): "castle",
        lambda: speaker.describe(store, scan, route.path, 90): "radians",
        lambda: speaker.describe(store, scan, start): "path must list",
        lambda: speaker.describe("work", scan, route.path): "open_store",
        lambda: follower.follow(store, scan, "attic", 0, "Go."): "viewpoint attic",
        lambda: follower.follow(store, scan, start, 0, " \n"): "instruction is empty",
        lambda: follower.follow(store, scan, start, 0, None): "expected text",
        lambda: follower.follow_many(store, [{"scan": scan}]): "lacks start, instruction",
    }.items():
        with pytest.raises(WaywordError, match=words):
            call()
    assert speaker.describe_many(store, []) == follower.follow_many(store, []) == []


def test_the_folder_follows_the_hubs_conventions(cli, checkpoints, tmp_path):
    folder = packed(cli, checkpoints["map"])
    names = ["README.md", "config.json", "inputs.safetensors", "model.safetensors"]
    assert sorted(file.name for file in folder.iterdir()) == names
    with safe_open(folder / "model.safetensors", "pt") as weights:
        assert weights.keys() and weights.metadata() == {"format": "pt"}
    _, header, card = (folder / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header)["library_name"] == "wayword"
    for words in ("## Inputs", "| map | ", "val_unseen", "format 1", "Matterport3D Terms of Use"):
        assert words in card
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in folder.iterdir())

    packed(cli, checkpoints["map"])
    (folder / "README.md").write_text("My own card.")
    cli("pack", checkpoints["map"], "--out", folder).refused("README.md", "--replace")
    cli("pack", checkpoints["map"], "--out", Path(checkpoints["map"]).parent).refused("run's")


def test_a_damaged_newer_or_foreign_pack_is_refused(cli, checkpoints):
    whole = packed(cli, checkpoints["speaker"])
    config = json.loads((whole / "config.json").read_text())
    Path("trap.py").write_text("open('ran', 'w')")

    def signed(**changes):
        changed = {key: value for key, value in config.items() if key != "digest"} | changes
        return json.dumps(changed | {"digest": fingerprint(changed)}).encode()

    weights = (whole / "model.safetensors").read_bytes()
    for name, content, words in [
        ("model.safetensors", weights[:-1] + bytes([weights[-1] ^ 1]), "cut short or changed"),
        ("inputs.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("inputs.safetensors", None, "is missing"),
        ("config.json", None, "is missing"),
        ("config.json", b'{"library_name": "wayw', "not whole JSON"),
        ("config.json", b'{"model_type": "bert"}', "not Wayword's"),
        ("config.json", json.dumps(config | {"inputs": {}}).encode(), "has changed"),
        ("config.json", signed(format=2), "format version 2"),
        ("config.json", signed(card=config["card"] | {"kind": "trap:Model"}), "not one of"),
    ]:
        folder = Path(shutil.copytree(whole, "damaged", dirs_exist_ok=True))
        (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
        with pytest.raises(WaywordError, match=words):
            wayword.load(folder)
    assert not Path("ran").exists()


class Hub(BaseHTTPRequestHandler):
    """Serves the folder ``packed`` as the model ``lab/map``, by the hub's protocol."""

    def do_GET(self):
        files = {file.name: file.read_bytes() for file in Path("packed").iterdir()}
        commit, path = "c" * 40, self.path.partition("?")[0]
        if path.startswith("/api/models/lab/map/tree/"):
            listed = [
                {"type": "file", "path": name, "size": len(content)}
                | {"oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/models/lab/map"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "lab/map", "sha": commit, "siblings": siblings}).encode()
        elif path.startswith("/lab/map/resolve/"):
            body = files[path.rpartition("/")[2]]
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.mark.slow
def test_a_pack_loads_from_the_hub(cli, checkpoints, tmp_path):
    packed(cli, checkpoints["map"])
    code = """
import wayword
print(wayword.load("hf://lab/map").settings.kind)
try:
    wayword.load("hf://lab/absent")
except wayword.WaywordError as error:
    print(error)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | own, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.stdout.startswith("map\nCannot download hf://lab/absent"), done.stderr
