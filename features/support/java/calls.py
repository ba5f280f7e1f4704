"""Calling Java inside a Java worker: private members, and many calls at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any


def java_method(owner: Any, name: str, *types: Any) -> Any:
    """Return a class's method by its name and the classes of its parameters."""
    method = owner.class_.getDeclaredMethod(name, *(kind.class_ for kind in types))
    method.setAccessible(True)
    return method


def _declared(instance: Any, name: str) -> Any:
    field = instance.getClass().getDeclaredField(name)
    field.setAccessible(True)
    return field


def java_field(instance: Any, name: str) -> Any:
    """Return the value of a field that an object's own class declares."""
    return _declared(instance, name).get(instance)


def set_java_field(instance: Any, name: str, value: Any) -> None:
    """Set a field that an object's own class declares."""
    _declared(instance, name).set(instance, value)


def side_by_side(pool: Executor, work: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """Map on threads. The first call runs alone, since JPype loads a class safely only on one."""
    first = list(map(work, *(column[:1] for column in columns)))
    return [*first, *pool.map(work, *(column[1:] for column in columns))]
