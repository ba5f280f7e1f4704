"""The files of a user's own that one of their modules imports, however it does so."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

LOADED_WITH: dict[str, set[str]] = {}
"""By a user's module, the modules that its first import loaded. Some have computed names."""

_IMPORTERS = ("import_module", "__import__")


def _file_of(name: str) -> Path | None:
    """Find a module's file without running it."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        folders, spec = sys.path, None
        for part in name.split("."):
            spec = PathFinder.find_spec(part, folders)
            if spec is None:
                return None
            # A namespace package would look its folders up again, by this part's name alone.
            folders = [str(Path(f, part)) for f in folders if Path(f, part).is_dir()]
        file = spec.origin if spec else None
    return Path(file) if file and Path(file).is_file() else None


def _in_library(file: Path) -> bool:
    installed = any(part in ("site-packages", "dist-packages") for part in file.parts)
    return installed or file.is_relative_to(sysconfig.get_path("stdlib"))


def _written(name: str, file: Path) -> Iterator[str]:
    """Yield what a file's import statements and calls name, those inside functions too."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        named = []
        if isinstance(node, ast.Import):
            named = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            named = [start + alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
            named = [str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant)]
        for other in named:
            with suppress(ImportError):  # a relative import outside a package
                yield resolve_name(other, package)


def _held(name: str) -> Iterator[str]:
    """Yield the modules of the classes, functions and modules that a loaded module holds."""
    for value in list(getattr(sys.modules.get(name), "__dict__", {}).values()):
        named = inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
        if named and (module := inspect.getmodule(value)):
            yield module.__name__


def own_files(module: str) -> dict[str, Path]:
    """Return the files of a module and of all that it imports, by module, without libraries.

    A library is Wayword, or whatever is installed outside the module's own package.
    """
    package = module.partition(".")[0]
    found: dict[str, Path] = {}
    waiting, visited = [module], {""}
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in visited or top == "wayword":
            continue
        visited.add(name)
        waiting.append(name.rpartition(".")[0])
        file = _file_of(name)
        if file is None or (top != package and _in_library(file)):
            continue
        found[name] = file
        waiting += [*_held(name), *LOADED_WITH.get(name, ())]
        if file.suffix == ".py":
            with suppress(SyntaxError):  # it fails when it is imported, and says why
                waiting += _written(name, file)
    return found
