"""Importing a feature TSV of the real one's size: 10,567 rows of 36 x 2,048 random values."""

import base64
import json
import random
from pathlib import Path

import numpy as np
from measure import WAYWORD, Figure, process_cost

from wayword.workflows.demo.houses import make_house


def figures(scratch: Path):
    (scratch / "connectivity").mkdir()
    house = make_house("scan0", 2, random.Random(0))
    (scratch / "connectivity/scan0_connectivity.json").write_text(json.dumps(house.connectivity()))
    values = np.random.default_rng(0)
    with (scratch / "views.tsv").open("wb") as file:
        for row in range(10_567):
            encoded = base64.b64encode(values.random((36, 2048), np.float32).tobytes())
            file.write(b"scan%d\tv%d\t640\t480\t60\t%s\n" % (row % 90, row, encoded))
    (scratch / "recipe.toml").write_text('[views]\nfile = "views.tsv"\n')
    cost = process_cost(
        [WAYWORD, "build", scratch / "recipe.toml", "--data", scratch, "--work", scratch]
    )
    size = (scratch / "views.tsv").stat().st_size / 1e9
    yield Figure("view_import_gb", cost.gigabytes, "< 2", f"{size:.2f} GB in {cost.seconds:.0f} s")
