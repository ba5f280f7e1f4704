"""Recipes that extend others."""

import sys
import tomllib
from pathlib import Path

import pytest

from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.recipe_inheritance import MAX_FILES, packaged_recipes, read_merged


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def leaves(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", repr(value)


def test_keys_merge_down_a_chain_whose_paths_start_from_each_file(cli):
    write("lab/base.toml", 'extends = "r2r-captions"\n[speaker]\ndropout = 0.2\nseed = 4')
    write(
        "lab/mine/a.toml", 'extends = "../base.toml"\nspeaker.seed = 5\ndecoding.weights.bleu = 7'
    )
    write("base.toml", "not this one")
    sets = ["speaker.dropout=0.2", "speaker.seed=5", "decoding.weights.bleu=7", "speaker.clip=1"]
    assert load_recipe("lab/mine/a.toml", sets[-1:]) == load_recipe("r2r-captions", sets)


def test_a_packaged_recipe_never_extends_a_users_file(cli):
    before = load_recipe("r2r-no-knowledge")
    write("r2r", "speaker.seed = 9")
    assert load_recipe("r2r-no-knowledge") == before


def test_a_later_parent_wins_and_a_list_is_replaced(cli):
    write("a.toml", 'extends = "r2r"\nnote = "a"\nevaluate.splits = ["val_seen", "train"]')
    write("b.toml", 'extends = "r2r"\nnote = "b"\nevaluate.splits = ["val_unseen"]')
    recipe = load_recipe(write("c.toml", 'extends = ["a.toml", "b.toml"]'))
    assert (recipe.note, recipe.evaluate.splits) == ("b", ("val_unseen",))


def test_without_removes_what_is_inherited_and_not_what_is_written(cli):
    text = 'extends = "r2r-captions"\nwithout = ["decoding", "speaker.clip"]\ndecoding.beams = 2'
    recipe = load_recipe(write("a.toml", text))
    assert (recipe.decoding.beams, recipe.decoding.samples, recipe.speaker.clip) == (2, 0, 40)
    assert cli("recipe", "a.toml", "--as-written").out.strip() == text


def test_a_part_is_found_beside_the_parent(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("lab/beside_parent.py", "from wayword import Stage\nclass Mine(Stage): ...")
    write("lab/base.toml", 'stages.mine.class = "beside_parent:Mine"')
    load_recipe(write("other/a.toml", 'extends = "../lab/base.toml"'))
    assert Path(sys.modules.pop("beside_parent").__file__).parent.name == "lab"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "a.toml"', "circle"),
        ('extends = "sub/../b.toml"', "a.toml extends sub/../b.toml extends sub/../a.toml"),
        ('extends = "r2r-caption"', "a.toml extends r2r-caption"),
        ("extends = 3", "a name or a list"),
        ('extends = "r2r"\nwithout = "speaker.hidden"', "speaker.hidden, which"),
        ('extends = "r2r"\nwithout = "views.file.x"', "does not inherit"),
        ('[episodes]\n[views]\nextends = "r2r"', "top of the file"),
        ('extend = "r2r"', "did you mean extends?"),
        ('extends = "sub/broken.toml"', "broken.toml is not valid TOML"),
        (f"extends = {['r2r'] * MAX_FILES}", f"limit of {MAX_FILES}"),
    ],
)
def test_a_wrong_inheritance_is_named(cli, text, message):
    write("b.toml", 'extends = "a.toml"')
    write("sub/broken.toml", "[")
    cli("build", write("a.toml", text)).refused(message)


@pytest.mark.parametrize("name", packaged_recipes())
def test_a_packaged_recipe_repeats_nothing_that_it_inherits(tmp_path, name):
    own = tomllib.loads(packaged_recipes()[name].read_text())
    head = "".join(f"{key} = {own.pop(key, [])!r}\n" for key in ("extends", "without"))
    inherited = read_merged(write(tmp_path / "head.toml", head)).table
    assert not set(leaves(own)) & set(leaves(inherited))
