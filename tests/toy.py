"""Tiny source files for tests."""

import base64
import json
import os

import numpy as np
import pytest
import torch
from PIL import Image

from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import current_snapshot
from wayword.workflows.recipe_files import load_recipe

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
POLICY_SETS = ["words.glove=glove.txt"]
TINY = """
[images]
folder = "scans"
width = 32
height = 24
[views]
backbone = "resnet18.a1_in1k"
precision = "fp32"
"""


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def connectivity(positions, edges, excluded=()):
    """``positions`` maps names to (x, y, z), and ``edges`` lists pairs such as "AB"."""
    linked = {frozenset(edge) for edge in edges}
    return [
        {
            "image_id": name,
            "pose": [1, 0, 0, x, 0, 0, 1, y, 0, -1, 0, z, 0, 0, 0, 1],
            "included": name not in excluded,
            "unobstructed": [frozenset((name, other)) in linked for other in positions],
        }
        for name, (x, y, z) in positions.items()
    ]


def episode(path_id, path, *instructions, scan="s", heading=0.0):
    texts = list(instructions or ["walk ahead and stop ."])
    return {
        "path_id": path_id,
        "scan": scan,
        "path": list(path),
        "heading": heading,
        "instructions": texts,
    }


def tsv_row(scan, viewpoint, features):
    encoded = base64.b64encode(np.asarray(features, "<f4").tobytes()).decode()
    return "\t".join([scan, viewpoint, "640", "480", "60", encoded])


def numbered_views(width=4, offset=0):
    """View i is filled with i."""
    return np.arange(36)[:, None] + np.zeros(width) + offset


def assertion(relation, start, end, weight):
    return f'/a/[]\t/r/{relation}\t{start}\t{end}\t{{"weight": {weight}}}'


class Line:
    """Scans s and t, each with viewpoints A-B-C-D two metres apart along +x."""

    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"
        self.graphs = folder / "connectivity"
        for scan in "st":
            self.write_graph(
                scan, {name: (2 * i, 0, 0) for i, name in enumerate("ABCD")}, ["AB", "BC", "CD"]
            )
        self.dataset = self.write_split(episode(1, "ABCD", "Turn right and walk to the sofa."))
        self.views = self.write_views()
        self.recipe = folder / "line.toml"
        self.recipe.write_text(
            '[episodes]\ntrain = "Toy_train.json"\n[views]\nfile = "views.tsv"\n'
        )

    def write_graph(self, scan, positions, edges, excluded=()):
        return write_json(
            self.graphs / f"{scan}_connectivity.json", connectivity(positions, edges, excluded)
        )

    def write_split(self, *episodes, split="train"):
        return write_json(self.folder / f"Toy_{split}.json", list(episodes))

    def write_views(self, scans="st", names="ABCD", width=4, changed=()):
        rows = (tsv_row(s, n, numbered_views(width, s in changed)) for s in scans for n in names)
        return write_lines(self.folder / "views.tsv", rows)

    def write_skyboxes(self):
        random = np.random.default_rng(0)
        for scan in "st":
            folder = self.folder / "scans" / scan / "matterport_skybox_images"
            folder.mkdir(parents=True)
            for name in "ABCD":
                strip = random.integers(0, 256, (16, 96, 3), dtype=np.uint8)
                Image.fromarray(strip).save(folder / f"{name}_skybox_small.jpg")

    def command(self, name, *sets):
        options = [part for assignment in sets for part in ("--set", assignment)]
        return name, self.recipe, "--data", self.folder, "--work", self.work, "--json", *options

    def snapshot(self, *sets):
        return current_snapshot(
            Store(self.work / "store"), load_recipe(str(self.recipe), sets).store_key
        )


class Trap:
    """Unpickling this makes a folder named ran."""

    def __reduce__(self):
        return os.mkdir, ("ran",)
