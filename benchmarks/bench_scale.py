"""A build of R2R's 90 scans, against one of ten copies of each: graphs, views and detections."""

import gzip
import shutil
from pathlib import Path

from measure import WAYWORD, Figure, process_cost, real_data


def _build(folder: Path, copies: int):
    data, prefixes = real_data(), [b"copy%d" % number for number in range(copies)]
    (graphs := folder / "connectivity").mkdir(parents=True)
    for file in (data / "connectivity").glob("*_connectivity.json"):
        for prefix in prefixes:
            shutil.copy(file, graphs / (prefix.decode() + file.name))
    for name, before in (("views.tsv", b""), ("detections.jsonl", b'{"scan":"')):
        with gzip.open(data / f"annotations/{name}.gz") as source:
            lines = [line.removeprefix(before) for line in source]
        with (folder / name).open("wb") as file:
            file.writelines(before + prefix + line for prefix in prefixes for line in lines)
    recipe = folder / "recipe.toml"
    recipe.write_text('[views]\nfile = "views.tsv"\n[detections]\nfile = "detections.jsonl"\n')
    return process_cost([WAYWORD, "build", recipe, "--data", folder, "--work", folder])


def figures(scratch: Path):
    one, ten = _build(scratch / "one", 1), _build(scratch / "ten", 10)
    detail = f"{ten.seconds:.0f} s against {one.seconds:.1f} s"
    yield Figure("build_time_10x", ten.seconds / one.seconds, "<= 12", detail)
    detail = f"{ten.gigabytes:.2f} GB against {one.gigabytes:.2f} GB"
    yield Figure("build_memory_10x", ten.gigabytes / one.gigabytes, "about 1", detail)
