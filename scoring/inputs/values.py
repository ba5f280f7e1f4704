"""One predicted instruction or route, in the forms that scripts and data frames write it."""

import ast
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from wayword.features.episodes import MAX_STEPS
from wayword.features.support.errors import WaywordError, excerpt
from wayword.features.support.records import field_name
from wayword.features.text import MAX_TOKENS
from wayword.scoring.inputs.references import References

_ATOM = re.compile(
    r"""b?'(?:[^'\\]|\\.)*+'|b?"(?:[^"\\]|\\.)*+"|[-+]?\d[\d.]*+(?:e[-+]?\d+)?|[\[\]()]""", re.S
)
_WRAPPED = re.compile(r"\b(?:np|numpy)\.\w+\(([^()]*)\)")
TOKEN_IDS = re.compile(r"\s*+[0-9]{1,9}(?:[\s,]++[0-9]{1,9})++\s*")
_LONGEST_CELL = 200 * MAX_TOKENS
_DEEPEST_CELL = 3
_NUMBER = (int, float)

Kind = Literal["instructions", "routes"]


class PredictedStep(NamedTuple):
    viewpoint: str
    heading: float | None = None
    elevation: float | None = None


class PredictedRoute(NamedTuple):
    """One predicted route."""

    item: str
    steps: Any
    record: Mapping[str, Any]
    """The other fields that came with it, such as the object that it names."""


class RouteReader(Protocol):
    """What reading predictions needs of a benchmark, whose methods say what each does."""

    answers: ClassVar[tuple[str, ...]]

    def is_route(self, value: Any) -> bool: ...

    def is_reference(self, value: Any) -> bool: ...

    def walks(self, given: Iterable[PredictedRoute], source: str) -> list[PredictedRoute]: ...


def _printed_list(text: str) -> Any:
    """Read a list as Python, NumPy or JSON prints it. None if the text is anything else."""
    text = _WRAPPED.sub(r"\1", text)
    if _ATOM.sub("", text).replace(",", "").strip():
        return None
    # Atom by atom, since Python would join the strings that NumPy prints with no comma between.
    stack: list[list[Any]] = [[]]
    try:
        for atom in _ATOM.findall(text):
            if atom in "[(":
                stack.append([])
            elif atom in "])":
                stack[-2].append(stack.pop())
            else:
                value = ast.literal_eval(atom)
                stack[-1].append(value.decode() if isinstance(value, bytes) else value)
            if len(stack) > _DEEPEST_CELL + 1:
                return None
    except (IndexError, SyntaxError, ValueError):
        return None
    return stack[0][0] if len(stack) == len(stack[0]) == 1 else None


def plain(value: Any, depth: int = _DEEPEST_CELL) -> Any:
    """Return a value as JSON would hold it, from arrays, tensors, tuples or a list in a cell."""
    if type(value) is str:
        ends = value.strip()[:1] + value.rstrip()[-1:]
        listed = ends in ("[]", "()") and len(value) <= _LONGEST_CELL
        return found if listed and (found := _printed_list(value)) is not None else value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) and depth:
        return [v if type(v) in (str, float, int) else plain(v, depth - 1) for v in value]
    return value


def is_file(given: object) -> bool:
    """Tell a file's place, be it local or remote, from values in memory."""
    return isinstance(given, str | os.PathLike) or hasattr(given, "read_bytes")


def is_tokens(value: Any, kind: type) -> bool:
    """Say whether a value lists several strings, or several token ids."""
    return isinstance(value, list) and len(value) > 1 and all(type(v) is kind for v in value)


def from_ids(ids: Sequence[int], words: Sequence[str] | None, where: str) -> str:
    if words is None:
        raise WaywordError(
            f"{where} holds token ids. Give their words with --vocab FILE, one a line."
        )
    # EnvDrop and its descendants add BOS after the file's last word.
    if bad := [i for i in ids if not 0 <= i <= len(words)]:
        raise WaywordError(f"{where}: the vocabulary has {len(words):,} words, and no id {bad[0]}.")
    return " ".join(words[i] for i in ids if i < len(words))


def _steps(step: Any) -> list[PredictedStep] | None:
    if isinstance(step, list) and len(step) == 3 and isinstance(step[1], _NUMBER):
        name, heading, elevation = step
        valid = isinstance(name, str) and isinstance(elevation, _NUMBER)
        return (
            [PredictedStep._make(step)]
            if valid and abs(heading) + abs(elevation) < math.inf
            else None
        )
    if isinstance(step, str):
        return [PredictedStep(step)]
    if isinstance(step, dict):
        named = {field_name(str(key)).replace("_", ""): value for key, value in step.items()}
        name = named.get("viewpoint", named.get("viewpointid"))
        if "heading" in named:
            return _steps([name, named["heading"], named.get("elevation", 0.0)])
        return [PredictedStep(name)] if isinstance(name, str) else None
    if isinstance(step, list) and all(isinstance(name, str) for name in step):
        # DUET lists the viewpoints of each hop, and none where the agent stays.
        return [PredictedStep(name) for name in step]
    return None


def parse_route(value: Any, where: str) -> list[PredictedStep]:
    if isinstance(value, str) and "[" not in value:
        value = value.replace(",", " ").split()
    route: list[PredictedStep] = []
    for step in value if isinstance(value, list) else ():
        if (steps := _steps(step)) is None:
            raise WaywordError(
                f"{where}: a step is [viewpoint, heading, elevation], a viewpoint or a list of "
                f"viewpoints, not {excerpt(step)}."
            )
        route += steps
    if not route:
        raise WaywordError(
            f"{where}: a route is a list that begins at the start, not {excerpt(value)}."
        )
    if len(route) > MAX_STEPS:
        raise WaywordError(f"{where}: {len(route):,} steps are past the limit of {MAX_STEPS:,}.")
    return route


def route_or_none(value: Any) -> tuple[str, ...] | None:
    """Return the viewpoints that a value visits, without turns in place."""
    try:
        return tuple(name for name, _ in groupby(s.viewpoint for s in parse_route(value, "")))
    except WaywordError:
        return None


def is_route(value: Any, references: References) -> bool:
    """Tell steps from words, by whether they begin at a viewpoint of the dataset's paths."""
    if isinstance(value, str):
        # A viewpoint may be called A, as an instruction may begin, so a text needs two.
        names = value[:200].replace(",", " ").split()[:2]
        return bool(names) and (
            references.viewpoints.issuperset(names)
            or (len(names[0]) > 16 and names[0] in references.viewpoints)
        )
    while isinstance(value, list) and value:
        value = next((step for step in value if step != []), None)
        if isinstance(value, str):
            return value in references.viewpoints
    return False
