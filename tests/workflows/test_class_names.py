"""A class's name means one thing, so that a search for it finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = "features", "knowledge", "pipelines", "scoring", "training", "workflows"


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ClassDef):
                    files[node.name].append(str(file.relative_to(ROOT)))
    assert "Scorer" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
