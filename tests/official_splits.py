"""Writes the digests of the published splits: `python tests/official_splits.py DATA`."""

import json
import sys
import textwrap
from pathlib import Path

import numpy as np

from wayword.features.datasets import official
from wayword.scoring.inputs.references import read_references

EVERY = "train", "val_seen", "val_unseen", "test"
RELEASES = {
    "R2R": ("r2r/R2R_{}.json", EVERY),
    "REVERIE": ("benchmarks/reverie/REVERIE_{}.json.gz", EVERY),
    "REVERIE 2022": ("benchmarks/reverie/v2/REVERIE_{}.json.gz", EVERY),
    "CVDN": ("benchmarks/cvdn/{}.json.gz", EVERY[1:3]),
    "R2R-CE v1-2": ("benchmarks/r2r_ce/{}.json.gz", EVERY[1:]),
}


def digests(data):
    """Return the text of the list of splits, and each split's checksums."""
    houses, splits, items = ["[houses]"], [], {}
    for release, (pattern, names) in RELEASES.items():
        for split in names:
            references = read_references(data / pattern.format(split))
            entries, layout = references.entries, references.layout
            keys = list(official.instruction_keys(entries, layout.goals))
            known = official.OfficialSplit(
                layout.kind, release, split, official.content_digest(keys)
            )
            splits += ["", "[[splits]]", *(f'{k} = "{v}"' for k, v in known._asdict().items())]
            for name, own in (("instructions", keys), ("routes", official.route_keys(entries))):
                items[f"{known.name} {name}"] = np.array(sorted(official.checksums(own)), np.uint32)
            if release == "R2R" and split != "val_seen":
                scans = json.dumps(sorted({entry.episode.scan for entry in entries}))
                houses.append(textwrap.fill(f"{split} = {scans}", 100, subsequent_indent="  "))
    return "\n".join(["# Written by tests/official_splits.py.", *houses, *splits, ""]), items


if __name__ == "__main__":
    text, items = digests(Path(sys.argv[1]))
    official.SPLITS_FILE.write_text(text, encoding="utf-8")
    np.savez_compressed(official.ITEMS_FILE, **items)
