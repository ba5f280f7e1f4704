"""The one rule for files that commands write where the user says.

A command never writes over what it reads, or into what a work folder keeps. It replaces another
file only if that is its own kind of output, or if ``--replace`` says so.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import read_record
from wayword.features.support.locations import is_remote, locate
from wayword.features.support.records import read_json

_OF_RUNS = ("settings.json", "done.json", "beta.json", "metrics.jsonl", "lock")


def _resolved(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def _same(out: Path, path: Path) -> bool:
    if is_remote(out) or is_remote(path):
        return str(out) == str(path)
    return out.samefile(path) if out.exists() and path.exists() else out == path.resolve()


def _kept_by_wayword(out: Path) -> bool:
    if out.name.startswith("scoring-") or (out.suffix == ".pt" and out.exists()):
        return True
    for above in out.parents:
        if (above / "store.json").exists():
            return True
        if above.name == "records" and above.parent.name == "scores":
            return True
        if above.parent.parent.name == "runs" and (
            out.name in _OF_RUNS or above / "predictions" in out.parents
        ):
            return True
    return False


def sources_of(store: Path) -> list[Path]:
    """List the files that a store was built from."""
    return [locate(name) for name in read_record(store / "sources.json") or ()]


def guard_output(
    out: Path,
    inputs: Iterable[Path | None],
    replace: bool,
    is_own: Callable[[Path], bool] = lambda _: False,
) -> None:
    """Refuse ``out`` unless it is safe to write. A folder in ``inputs`` stands for its graphs."""
    real, given = _resolved(out), [path for path in inputs if path]
    is_graph = "_connectivity.json" in real.name and any(_same(real.parent, p) for p in given)
    if out.is_dir() or is_graph or any(_same(real, path) for path in given):
        raise WaywordError(f"{out} is a folder or one of the inputs. Name a new file with --out.")
    if _kept_by_wayword(real):
        raise WaywordError(f"{out} belongs to a store, a run or the scores. Name another file.")
    if out.exists() and not (replace or not out.stat().st_size or is_own(out)):
        raise WaywordError(f"{out} exists. Name a new file, or add --replace to overwrite it.")


def holding(*keys: str) -> Callable[[Path], bool]:
    """Return a test of whether a file lists records that have just these keys."""

    def test(path: Path) -> bool:
        with suppress(WaywordError):
            items: Any = read_json(path)
            return isinstance(items, list) and all(
                isinstance(item, dict) and item.keys() == set(keys) for item in items
            )
        return False

    return test


holds_routes = holding("instr_id", "trajectory")
