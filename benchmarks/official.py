"""The official scorers, unmodified, in a scratch copy of pycocoevalcap."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from wayword.features.support.java.maven import fetch
from wayword.scoring.jars import SPICE_CORENLP, coco_file


def old_java() -> Path:
    """Return the ``java`` of WAYWORD_OLD_JAVA, a Java 8 or 11, since the SPICE jar fails on 15+."""
    return Path(os.environ["WAYWORD_OLD_JAVA"]).absolute()


def copy_pycocoevalcap(folder: Path) -> Path:
    """It writes into its own folder, and expects CoreNLP there."""
    copy = folder / "pycocoevalcap"
    shutil.copytree(coco_file(""), copy)
    for jar in SPICE_CORENLP:
        (copy / "spice/lib" / jar.name).symlink_to(fetch(jar))
    return copy


def official_spice(items: list[dict], copy: Path) -> dict[str, dict]:
    """Run the jar on items of ``image_id``, ``test`` and ``refs``, for its detailed output."""
    (copy / "in.json").write_text(json.dumps(items))
    command = [
        old_java(),
        "-Xmx8G",
        "-jar",
        "spice-1.0.jar",
        copy / "in.json",
        "-out",
        copy / "out.json",
    ]
    subprocess.run(
        [*command, "-subset", "-detailed", "-silent"],
        cwd=copy / "spice",
        check=True,
        capture_output=True,
    )
    return {item["image_id"]: item for item in json.loads((copy / "out.json").read_text())}


def differing_items(result, theirs: dict[str, dict]) -> dict[str, tuple]:
    """Return our (tp, fp, fn) and the jar's, for each item where they differ."""
    differing = {}
    for row in result.items.select(["item", "candidate_tuples", "reference_tuples"]).to_pylist():
        hits = sum(t["matched"] for t in row["candidate_tuples"])
        ours = hits, len(row["candidate_tuples"]) - hits, len(row["reference_tuples"]) - hits
        counts = tuple(theirs[row["item"]]["scores"]["All"][key] for key in ("tp", "fp", "fn"))
        if ours != counts:
            differing[row["item"]] = ours, counts
    return differing


SCRIPT = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.spice.spice import Spice

items = json.load(open(sys.argv[1]))
truth = {item["image_id"]: item["refs"] for item in items}
found = {item["image_id"]: [item["test"]] for item in items}
for scorer in [Bleu, Cider, Rouge] + [Meteor] * (sys.argv[2] == "meteor") + [Spice]:
    _, scores = scorer().compute_score(truth, found)
json.dump({key: {"scores": s} for key, s in zip(sorted(truth), scores)}, open(sys.argv[3], "w"))
"""


def official_command(copy: Path, items: Path, meteor: bool, out: Path) -> tuple[list, dict]:
    """Return the command and environment that score tokenised items as its users do."""
    path = f"{old_java().parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PYTHONPATH": str(copy.parent), "PATH": path}
    return [sys.executable, "-c", SCRIPT, items, "meteor" if meteor else "", out], environment
