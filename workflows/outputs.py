"""The one rule for files that commands write where the user says.

A command never writes over what it reads, or into what a work folder keeps. It replaces another
file only if a receipt shows that the same command left those very bytes there, or if ``--replace``
says so.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import (
    cache_folder,
    file_digest,
    fingerprint,
    publish_json,
    read_record,
)
from wayword.features.support.locations import is_remote, locate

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


@contextmanager
def writing(
    out: Path,
    command: str,
    inputs: Iterable[Path | None],
    replace: bool,
    home: Path | None = None,
) -> Iterator[None]:
    """Refuse ``out`` unless it is safe to write, and keep a receipt once the block has written it.

    A folder in ``inputs`` stands for its graphs. The receipt is kept in the user's cache, or under
    ``home``, for a file that a schedule writes again from machines that share only that folder.
    """
    real, given = _resolved(out), [path for path in inputs if path]
    is_graph = "_connectivity.json" in real.name and any(_same(real.parent, p) for p in given)
    if out.is_dir() or is_graph or any(_same(real, path) for path in given):
        raise WaywordError(f"{out} is a folder or one of the inputs. Name a new file with --out.")
    if out.exists() and not out.is_file():
        raise WaywordError(f"{out} is a device or a pipe. Name a file.")
    if _kept_by_wayword(real):
        raise WaywordError(f"{out} belongs to a store, a run or the scores. Name another file.")

    place, receipts = str(real), cache_folder() / "outputs"
    if home is not None and real.is_relative_to(_resolved(home)):
        place, receipts = str(real.relative_to(_resolved(home))), home / ".outputs"
    receipt = receipts / f"{fingerprint(command, place)}.json"
    holds_something = out.exists() and out.stat().st_size > 0
    if holds_something and not replace and read_record(receipt) != file_digest(out):
        raise WaywordError(
            f"{out} exists, and no record shows that `wayword {command}` left it as it is. "
            "Name a new file, or add --replace to overwrite it."
        )
    yield
    # Without a receipt, the next command only asks for --replace.
    with suppress(OSError):
        publish_json(receipt, file_digest(out))
