"""What a newcomer sees first: the help, and the names and objects in Python."""

import re

from typer.main import get_command

import wayword
from wayword.workflows.cli import make_app


def test_the_help_gives_each_command_one_whole_line_under_its_task(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("--help").out
    listed = dict(re.findall(r"^  ([a-z][\w-]*)  +(\S.*)$", text, re.M))
    assert listed.keys() == get_command(make_app()).commands.keys()
    assert all(line.endswith(".") and "..." not in line for line in listed.values())
    assert text.index("\nStart:") < text.index("  fetch ") < text.index("\nScore any system:")


def test_dir_lists_the_public_names_and_each_can_be_had():
    assert {"load", "open_store"} <= set(dir(wayword)) and "import_module" not in dir(wayword)
    assert all(getattr(wayword, name) for name in dir(wayword))


def test_stores_and_models_say_what_they_are(cli, five):
    assert re.search("3 scans.*val_unseen.*captions", repr(wayword.open_store("work")))
    assert re.search(
        r"policy 'map': map, [\d,]+ weights", repr(wayword.load("work/runs/map/newest.pt"))
    )
