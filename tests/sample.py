"""The generated sample of format version 1: sources, a recipe, and the work folder they gave."""

import zipfile
from pathlib import Path

QUICK = [
    "subinstructions=null",
    "speaker.preset=row5",
    "speaker.iterations=40",
    *(f"{model}.validate_every=10" for model in ("speaker", "discriminative", "generative")),
    "generative.pretrain_iterations=10",
    "evaluate.metrics=['cider', 'bleu_4', 'turn_accuracy']",
]
"""Every kind of step, with no need of Java."""


def unpack(folder, *parts):
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        names = [name for name in archive.namelist() if not parts or name.startswith(parts)]
        archive.extractall(folder, names)
    return folder


def command(name, data, work, *sets, recipe=None):
    options = [f"--set={assignment}" for assignment in (*QUICK, *sets)]
    return [name, str(recipe or data / "line.toml"), f"--data={data}", f"--work={work}", *options]
