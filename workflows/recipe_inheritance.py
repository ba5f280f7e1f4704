"""Finding a recipe's file, and merging it with the recipes that it extends."""

import tomllib
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import read_text

PACKAGED = Path(__file__).parent / "recipes"
MAX_FILES = 50
"""The most files that one recipe is merged from."""


class Merged(NamedTuple):
    table: dict[str, Any]
    files: list[Path]
    """The recipe's own file, and then those that it extends, the one that counts most first."""


def packaged_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("*.toml"))}


def recipe_file(name: str, child: Path | None = None) -> Path:
    """Find a recipe's file, or a packaged recipe by name. A path starts from beside ``child``."""
    path = (child.parent if child else Path()) / Path(name).expanduser()
    if path.is_file():
        return path
    packaged = packaged_recipes()
    if name not in packaged:
        asked = f"{child} extends {name}, and {path}" if child else f"The recipe {name}"
        raise WaywordError(f"{asked} is not a file, nor one of {listing(packaged, 20)}.")
    return packaged[name]


def _take_names(table: dict[str, Any], key: str, path: Path) -> list[str]:
    value = table.pop(key, [])
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise WaywordError(f"{path}: {key} takes a name or a list of names, not {excerpt(value)}.")
    return names


def _merge(inherited: dict[str, Any], own: dict[str, Any]) -> None:
    """Merge sections key by key. Any other value, a list too, replaces the inherited one."""
    for key, value in own.items():
        if isinstance(value, dict) and isinstance(inherited.get(key), dict):
            _merge(inherited[key], value)
        else:
            inherited[key] = value


def _remove(inherited: dict[str, Any], key: str, path: Path) -> None:
    *sections, last = key.split(".")
    table: Any = inherited
    for section in sections:
        table = table.get(section) if isinstance(table, dict) else None
    if not isinstance(table, dict) or last not in table:
        raise WaywordError(
            f"{path}: without names {key}, which the recipe does not inherit. To unset a key, give "
            'it the value "null".'
        )
    del table[last]


def read_merged(path: Path, children: Sequence[Path] = ()) -> Merged:
    """Read a recipe with all that it inherits. ``children`` are the files that led to it."""
    if any(path.samefile(child) for child in children):
        circle = " extends ".join(map(str, [*children, path]))
        raise WaywordError(f"Recipes extend each other in a circle: {circle}. Remove one of those.")
    try:
        own = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise WaywordError(f"{path} is not valid TOML: {error}.") from None
    table: dict[str, Any] = {}
    files: list[Path] = []
    for name in _take_names(own, "extends", path):
        if len(children) + len(files) + 1 >= MAX_FILES:
            raise WaywordError(f"{path} is past the limit of {MAX_FILES} files for one recipe.")
        parent = read_merged(recipe_file(name, path), [*children, path])
        _merge(table, parent.table)
        files = parent.files + files
    for key in _take_names(own, "without", path):
        _remove(table, key, path)
    _merge(table, own)
    return Merged(table, [path, *files])


def whole_text(path: Path) -> str:
    """Return a recipe as one file that extends nothing, under its own opening comment."""
    import tomlkit

    text = read_text(path)
    table, files = read_merged(path)
    if len(files) == 1:
        return text
    comment = takewhile(lambda line: line.startswith("#"), text.splitlines(keepends=True))
    return "".join(comment) + "\n" + tomlkit.dumps(table)
