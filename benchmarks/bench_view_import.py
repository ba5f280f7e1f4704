"""Importing and opening features of the real size: 10,567 rows of 36 x 2,048 random values."""

import base64
import csv
import json
import random
import sys
from pathlib import Path

import numpy as np
from measure import WAYWORD, Figure, process_cost, ratio, seconds_per_call

from wayword.features.support.devices import choose_hardware
from wayword.training.data.world import load_world
from wayword.workflows.demo.scans import make_scan
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps


def _parse_as_the_field_does(path: Path) -> dict:
    csv.field_size_limit(sys.maxsize)
    with path.open() as file:
        return {
            f"{row[0]}_{row[1]}": np.frombuffer(base64.b64decode(row[5]), np.float32).reshape(
                36, -1
            )
            for row in csv.reader(file, delimiter="\t")
        }


def figures(scratch: Path):
    (scratch / "connectivity").mkdir()
    graph = json.dumps(make_scan("scan", 2, random.Random(0)).connectivity())
    for scan in (scans := [f"scan{number}" for number in range(90)]):
        (scratch / f"connectivity/{scan}_connectivity.json").write_text(graph)
    values = np.random.default_rng(0)
    with (tsv := scratch / "views.tsv").open("wb") as file:
        for row in range(10_567):
            encoded = base64.b64encode(values.random((36, 2048), np.float32).tobytes())
            file.write(b"scan%d\tv%d\t640\t480\t60\t%s\n" % (row % 90, row, encoded))
    (recipe := scratch / "recipe.toml").write_text('[views]\nfile = "views.tsv"\n')
    cost = process_cost([WAYWORD, "build", recipe, "--data", scratch, "--work", scratch])
    size = tsv.stat().st_size / 1e9
    yield Figure("view_import_gb", cost.gigabytes, "< 2", f"{size:.2f} GB in {cost.seconds:.0f} s")

    def open_store():
        snapshot = steps.built_snapshot(load_recipe(str(recipe)), scratch)
        return load_world(snapshot, scans, hardware.device, hardware.dtype)

    hardware = choose_hardware("cpu")
    slow = seconds_per_call(lambda: _parse_as_the_field_does(tsv), 0, 1)
    yield ratio("open_features", ">= 5", slow, seconds_per_call(open_store, 0, 1))
