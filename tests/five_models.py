"""A work folder of version 0.2 with all five models, from generated houses. Never write it again.

The archive also holds the recipe, what `wayword run --json` printed, and three unfinished runs.
"""

import json
import zipfile
from pathlib import Path

RECIPE = "data/five.toml"


def by_run(printed):
    return {score["run"]: score for score in json.loads(printed)["scores"]}


def unpack_five(folder):
    """Return the scores that were printed, by run."""
    with zipfile.ZipFile(Path(__file__).with_name("five-models.zip")) as archive:
        archive.extractall(folder)
    return by_run((folder / "printed.json").read_text())
