"""A registry of classes, such as the metrics: our own, and those that users bring."""

import importlib
import importlib.util
import inspect
import io
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import file_digest, fingerprint
from wayword.features.support.imports import LOADED_WITH, own_files

Member = TypeVar("Member")

_BY_BASE: dict[type, "Registry[Any]"] = {}
_NAMED: dict[tuple[type, str], None] = {}
"""In order, each ``module:Class`` that a registry was asked for, with that registry's base."""


@cache
def _installed() -> Any:
    return entry_points()


def load_class(reference: str, folders: Sequence[Path] = ()) -> Any:
    """Import ``module:Class``. Modules that are not installed are looked for in ``folders``."""
    module, _, name = reference.partition(":")
    # At the end, so that a user's file never hides a library.
    sys.path += (f for folder in folders if (f := str(folder.absolute())) not in sys.path)
    importlib.invalidate_caches()
    module = module.removesuffix(".py")
    before = set(sys.modules)
    try:
        loaded = importlib.import_module(module)
        if module not in before:
            LOADED_WITH[module] = sys.modules.keys() - before
        return getattr(loaded, name)
    except (AttributeError, ImportError, SyntaxError, ValueError) as error:
        raise WaywordError(
            f"Cannot import {reference} ({error}). Write module:Class, for a module that is "
            "installed, or lies in the working folder or beside the recipe."
        ) from None


def source_digest(member: type, rivals: type | None = None) -> str | None:
    """Hash the files that define a user's class. Our own have versions instead, and give None.

    Where those files define several subclasses of ``rivals``, the class's name counts too.
    """
    files = own_files(member.__module__)
    if not files:
        return None
    digests = sorted(file_digest(file) for file in files.values() if file.stat().st_size)
    held = (
        value for name in files.keys() & sys.modules for value in vars(sys.modules[name]).values()
    )
    classes = {v for v in held if inspect.isclass(v) and v.__module__ in files}
    if any(rivals in other.__mro__ for other in classes - {member}):
        return fingerprint(digests, member.__module__, member.__qualname__)
    return fingerprint(digests)


class Registry(Generic[Member]):
    """The subclasses of ``base`` that have a ``kind``, by that name and in order of ``rank``.

    Ours are found in ``packages``: in their modules, or in the module ``named`` of each subfolder.
    Others come from the entry-point group ``wayword.<group>``, or from :meth:`add`. ``adapt``
    turns what a user names into a member.
    """

    def __init__(
        self,
        group: str,
        base: type[Member],
        packages: Sequence[str],
        named: str | None = None,
        adapt: Callable[[Any, str | None], Any] = lambda given, _: given,
    ) -> None:
        self._group, self._base, self._adapt = group, base, adapt
        self._packages, self._named = packages, named
        _BY_BASE[base] = self

    def _module_names(self) -> Iterator[str]:
        for package in map(importlib.import_module, self._packages):
            yield package.__name__
            for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
                name = f"{package.__name__}.{found.name}"
                if self._named is None:
                    yield name
                elif found.ispkg and importlib.util.find_spec(f"{name}.{self._named}"):
                    yield f"{name}.{self._named}"

    @cached_property
    def _members(self) -> dict[str, Any]:
        modules = map(importlib.import_module, self._module_names())
        values = (value for module in modules for value in vars(module).values())
        classes = (v for v in values if inspect.isclass(v) and self._base in v.__mro__)
        return {member.kind: member for member in classes if hasattr(member, "kind")}

    @cached_property
    def _unloaded(self) -> dict[str, str]:
        return {e.name: e.value for e in _installed().select(group=f"wayword.{self._group}")}

    def add(self, given: Any, name: str | None = None) -> type[Member]:
        """Make a user's class a member, and return the member."""
        member = self._adapt(given, name)
        if not (inspect.isclass(member) and self._base in member.__mro__):
            raise WaywordError(
                f"{given!r} is not one of Wayword's {self._group}: it lacks their base class. "
                "See docs/extending.md."
            )
        added: Any = member
        if "kind" not in vars(added):
            added.kind = name or added.__name__
        if added.kind in self.ours and self._members[added.kind] is not added:
            raise WaywordError(f"One of Wayword's {self._group} is named {added.kind}. Rename it.")
        self._members[added.kind] = added
        return cast(type[Member], added)

    def get(self, name: str, folders: Sequence[Path] = ()) -> type[Member]:
        """Return a member by its name, or import one that the user names as ``module:Class``."""
        if ":" in name:
            added = self.add(load_class(name, folders))
            _NAMED[self._base, name] = None
            return added
        if name in self._unloaded:
            self._members[name] = self.add(load_class(self._unloaded[name]), name)
            del self._unloaded[name]
        if name not in self._members:
            raise WaywordError(f"{name} is none of the {self._group}: {listing(self.names, 30)}.")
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


def _member(base: type, name: str) -> type:
    return _BY_BASE[base].get(name)


class _MembersByName(pickle.Pickler):
    """A member that was adapted from a user's class cannot be imported."""

    def reducer_override(self, value: Any) -> Any:
        if inspect.isclass(value) and (kind := vars(value).get("kind")):
            for base in _BY_BASE.keys() & value.__mro__:
                if _BY_BASE[base]._members.get(kind) is value:
                    return _member, (base, kind)
        return NotImplemented


def pickled(value: object) -> bytes:
    """Pickle a value together with what gives another process the same users' classes."""
    _MembersByName(stream := io.BytesIO()).dump(value)
    return pickle.dumps((sys.path, list(_NAMED), LOADED_WITH, stream.getvalue()))


def unpickled(content: bytes) -> Any:
    sys.path[:], named, loaded_with, value = pickle.loads(content)
    for base, name in named:
        _member(base, name)
    LOADED_WITH.update(loaded_with)
    return pickle.loads(value)
