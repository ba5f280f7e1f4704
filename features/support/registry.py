"""Finding the members of a family, such as the metrics: our own, and those that users bring."""

import importlib
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar, cast

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import file_digest, fingerprint

Member = TypeVar("Member")


@cache
def _installed() -> Any:
    return entry_points()


def load_class(reference: str, folders: Sequence[Path] = ()) -> Any:
    """Import ``module:Class``. Modules that are not installed are looked for in ``folders``."""
    module, _, name = reference.partition(":")
    # At the end, so that a user's file never hides a library.
    sys.path += (f for folder in folders if (f := str(folder.absolute())) not in sys.path)
    importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except (AttributeError, ImportError, SyntaxError, ValueError) as error:
        raise WaywordError(
            f"Cannot import {reference} ({error}). Write module:Class, for a module that is "
            "installed, or lies in the working folder or beside the recipe."
        ) from None


def _own_modules(module: ModuleType | None, package: str, found: dict[str, Path]) -> None:
    """Collect a user's module and those of theirs that it imports, but no library."""
    if module is None or module.__name__ in found or not getattr(module, "__file__", None):
        return
    file, top = Path(str(module.__file__)), module.__name__.partition(".")[0]
    library = file.is_relative_to(sysconfig.get_path("stdlib")) or any(
        part in ("site-packages", "dist-packages") for part in file.parts
    )
    if top != "wayword" and (top == package or not library) and file.is_file():
        found[module.__name__] = file
        for value in list(vars(module).values()):
            if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
                _own_modules(inspect.getmodule(value), package, found)


def source_digest(member: type) -> str | None:
    """Hash the files that define a user's class. Our own have versions instead, and give None."""
    found: dict[str, Path] = {}
    _own_modules(inspect.getmodule(member), member.__module__.partition(".")[0], found)
    return fingerprint(sorted(map(file_digest, found.values()))) if found else None


class Registry(Generic[Member]):
    """The subclasses of ``base`` that have a ``kind``, by that name and in order of ``rank``.

    Ours are found in the modules of ``packages``, or with ``folders`` in their subfolders alone.
    Others come from the entry-point group ``wayword.<family>``, or from :meth:`add`. ``adapt``
    turns what a user names into a member.
    """

    def __init__(
        self,
        family: str,
        base: type[Member],
        packages: Sequence[str],
        folders: bool = False,
        adapt: Callable[[Any, str | None], Any] = lambda given, _: given,
    ) -> None:
        self._family, self._base, self._adapt = family, base, adapt
        self._packages, self._folders = packages, folders

    @cached_property
    def _members(self) -> dict[str, Any]:
        modules = (
            importlib.import_module(found.name)
            for package in map(importlib.import_module, self._packages)
            for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
            if found.ispkg or not self._folders
        )
        values = (value for module in modules for value in vars(module).values())
        classes = (v for v in values if inspect.isclass(v) and self._base in v.__mro__)
        return {member.kind: member for member in classes if hasattr(member, "kind")}

    @cached_property
    def _unloaded(self) -> dict[str, str]:
        return {e.name: e.value for e in _installed().select(group=f"wayword.{self._family}")}

    def add(self, given: Any, name: str | None = None) -> type[Member]:
        """Make a user's class a member, and return the member."""
        member = self._adapt(given, name)
        if not (inspect.isclass(member) and self._base in member.__mro__):
            raise WaywordError(
                f"{given!r} is not one of Wayword's {self._family}: it lacks their base class. "
                "See docs/architecture.md."
            )
        added: Any = member
        if "kind" not in vars(added):
            added.kind = name or added.__name__
        if added.kind in self.ours and self._members[added.kind] is not added:
            raise WaywordError(f"One of Wayword's {self._family} is named {added.kind}. Rename it.")
        self._members[added.kind] = added
        return cast(type[Member], added)

    def get(self, name: str, folders: Sequence[Path] = ()) -> type[Member]:
        """Return a member by its name, or import one that the user names as ``module:Class``."""
        if ":" in name:
            return self.add(load_class(name, folders))
        if name in self._unloaded:
            self._members[name] = self.add(load_class(self._unloaded[name]), name)
            del self._unloaded[name]
        if name not in self._members:
            raise WaywordError(f"{name} is none of the {self._family}: {listing(self.names, 30)}.")
        member: type[Member] = self._members[name]
        return member

    @property
    def ours(self) -> list[str]:
        """The names of the members that Wayword itself has."""
        return [
            n for n, member in self._members.items() if member.__module__.startswith("wayword.")
        ]

    @property
    def names(self) -> list[str]:
        """The names that :meth:`get` knows. Listing them imports nothing of a user's."""
        return [*self._members, *self._unloaded]

    def __iter__(self) -> Iterator[type[Member]]:
        members = dict.fromkeys(map(self.get, self.names))
        return iter(sorted(members, key=lambda member: getattr(member, "rank", 100)))
