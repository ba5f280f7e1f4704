"""Class names. Each checkpoint has its own order, so its label file is a required input."""

from pathlib import Path

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import read_text
from wayword.features.support.records import parse_json_values

BACKGROUND = "__background__"
_NO_OBJECT = {BACKGROUND, "n/a", "no object"}


def clean_label(name: str) -> str | None:
    """Spell a class one way. None for a class that stands for no object."""
    label = " ".join(name.lower().split())
    return None if label in _NO_OBJECT else label


def read_labels(path: Path, classes: int) -> list[str | None]:
    """Return the name of each of a detector's classes, from a list or a COCO annotation file.

    Caffe's detectors count the background as class 0, and detectron2's do not count it. The list
    may follow either habit, whichever the detector does.
    """
    text = read_text(path)
    if text.lstrip().startswith("{"):
        try:
            categories = parse_json_values(text, path)[0]["categories"]
            names = [str(c["name"]) for c in sorted(categories, key=lambda c: int(c["id"]))]
        except (KeyError, TypeError, ValueError):
            raise WaywordError(
                f"{path}: expected categories, each with an id and a name."
            ) from None
    else:
        names = [line for line in text.splitlines() if line.strip()]
    labels = [clean_label(name) for name in names]
    objects = [label for label in labels if label]
    choices: list[list[str | None]] = [labels, [*objects], [None, *objects]]
    for choice in choices:
        if len(choice) == classes:
            return choice
    raise WaywordError(
        f"{path} names {len(objects):,} objects, and the detector has {classes:,} classes. Use the "
        "label file that came with the checkpoint."
    )
