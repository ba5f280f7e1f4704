"""Run benchmarks on a quiet machine: ``python benchmarks/run.py [--json] [NAME ...]``."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from wayword.workflows.tabular import Format, render, to_json

NEEDS = {
    "speaker": ["WAYWORD_DATA"],
    "policy": ["WAYWORD_DATA"],
    "view_import": [],
    "scale": ["WAYWORD_DATA"],
    "idle": ["WAYWORD_DATA"],
    "knowledge": [],
    "pixels": [],
    "agreement": ["WAYWORD_DATA"],
    "commands": ["WAYWORD_DATA"],
    "api": ["WAYWORD_DATA"],
    "agent": ["WAYWORD_DATA"],
    "checker": ["WAYWORD_DATA"],
    "routes": ["WAYWORD_DATA"],
    "corpus": ["WAYWORD_DATA"],
    "search": ["WAYWORD_DATA"],
    "scorer": ["WAYWORD_DATA", "WAYWORD_OLD_JAVA"],
    "recipe": ["WAYWORD_DATA", "WAYWORD_RECIPE_WORK"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NEEDS))
    parser.add_argument("--json", action="store_true", help="print the values by name")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NEEDS):
        parser.error(f"unknown benchmark {', '.join(unknown)}")
    figures, shared = [], tempfile.TemporaryDirectory(prefix="wayword-")
    for name in options.names or NEEDS:
        if unset := [variable for variable in NEEDS[name] if not os.environ.get(variable)]:
            print(f"Skipping {name}: set {' and '.join(unset)}.", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory(dir=shared.name) as scratch:
            for figure in importlib.import_module(f"bench_{name}").figures(Path(scratch)):
                print(f"{figure.name}: {figure.value:.4g} {figure.detail}", file=sys.stderr)
                figures.append(figure)
    shared.cleanup()
    if options.json:
        print(to_json({figure.name: figure.value for figure in figures}))
    else:
        rows = [(f.name, f"{f.value:.4g}", f.target, f.detail) for f in figures]
        print(render(["figure", "value", "target", "detail"], rows, Format.text))


if __name__ == "__main__":
    main()
