"""A user's part counts by every file of theirs that it imports."""

import sys

import pytest

from wayword.features.support.files import file_digest, fingerprint
from wayword.features.support.registry import load_class, source_digest

USES = {
    "a constant": "from conf import SCALE",
    "a star": "from conf import *",
    "inside a function": "def scale():\n    import conf",
    "by a later call": "import importlib\ndef scale():\n    importlib.import_module('conf')",
    "by a computed name": "SCALE = __import__('co' + 'nf').SCALE",
    "through a module that is not loaded": "def scale():\n    import between",
    "through a package": "from pack import SCALE",
    "through a folder": "def scale():\n    from folder.deeper import inner",
}


@pytest.fixture
def part(tmp_path, monkeypatch):
    """Give a function that writes a module beside others, and imports its class."""
    files = {
        "conf.py": "SCALE = 1",
        "unused.py": "SCALE = 1",
        "between.py": "from conf import SCALE\nimport part",
        "pack/__init__.py": "from .inner import SCALE",
        "pack/inner.py": "from conf import SCALE",
        "folder/deeper/inner.py": "from ..other import SCALE",
        "folder/other.py": "from conf import SCALE",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text):
        (tmp_path / "part.py").write_text(f"{text}\nclass Part(Exception): ...")
        return load_class("part:Part", [tmp_path])

    yield load
    for name in ("part", "conf", "pack", "pack.inner"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("use", USES)
def test_an_imported_file_counts_and_no_other(part, tmp_path, use):
    member = part(USES[use])
    before = source_digest(member)
    (tmp_path / "unused.py").write_text("SCALE = 500")
    assert source_digest(member) == before
    (tmp_path / "conf.py").write_text("SCALE = 500")
    assert source_digest(member) != before


def test_the_digest_does_not_depend_on_what_has_been_loaded(part):
    member = part("def scale():\n    from pack.inner import SCALE")
    before = source_digest(member)
    sys.modules["part"].scale()
    assert source_digest(member) == before


def test_a_lone_class_counts_by_its_file_alone(part, tmp_path):
    member = part("import json, numpy, wayword\ndef later():\n    import torch, no_such_module")
    assert source_digest(member, Exception) == fingerprint([file_digest(tmp_path / "part.py")])


def test_rival_classes_of_one_file_differ(part):
    member = part("class Other(Exception): ...")
    other = load_class("part:Other")
    assert source_digest(member, Exception) != source_digest(other, Exception)
