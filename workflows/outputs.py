"""The one rule for files that commands write where the user says.

A command never writes over what it reads, or over what a work folder keeps. It replaces another
file only if a checksum shows that the same command left those very bytes there, or if ``--replace``
says so. A checksum is written before its file, so a command that was stopped can be given again.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import (
    WATCHERS,
    cache_folder,
    file_digest,
    fingerprint,
    publish_json,
    read_record,
    sync,
)
from wayword.features.support.locations import files_under, is_remote, locate, remove, upload
from wayword.training.engine.record import read_model_record

_OF_RUNS = ("settings.json", "key.json", "done.json", "beta.json", "metrics.jsonl", "lock")
_RUN_RECORDS = {"settings.json": {"validate_every", "select_split"}, "beta.json": {"beta", "split"}}
"""Some keys of what a trained model's folder holds, and of what combined policies' folder does."""


def _resolved(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def _same(out: Path, path: Path) -> bool:
    if is_remote(out) or is_remote(path):
        return str(out) == str(path)
    return out.samefile(path) if out.exists() and path.exists() else out == path.resolve()


def _keys(path: Path) -> set[str]:
    """Return the keys of a small file that holds a JSON object. Any other file has none."""
    with suppress(OSError, RecursionError):
        if path.stat().st_size < 1 << 20 and isinstance(record := read_record(path), dict):
            return set(record)
    return set()


def _is_checkpoint_or_scoring(path: Path) -> bool:
    from wayword.scoring.storage.tables import read_header

    for read in read_model_record, read_header:
        with suppress(WaywordError):
            return bool(read(path))
    return False


def _kept_by_wayword(out: Path) -> bool:
    """Go by Wayword's records, since a user's own project may have folders of the same names."""
    for above in out.parents:
        if _keys(above / "store.json") == {"format"}:
            return True
        of_a_run = out.name in _OF_RUNS or above / "predictions" in out.parents
        if of_a_run and any(_keys(above / name) >= keys for name, keys in _RUN_RECORDS.items()):
            return True
    # An agent's run has no settings, but its predictions have their hash beside them.
    hashed = out.with_name(out.name.partition(".")[0] + ".json.sha256")
    if hashed.is_file() and isinstance(read_record(hashed), str):
        return True
    # Any file of such a name would be read with the scorings beside it.
    if out.match("scoring-*.parquet"):
        return any(map(_is_checkpoint_or_scoring, out.parent.glob("scoring-*.parquet")))
    if out.suffix in (".pt", ".parquet"):
        return out.is_file() and _is_checkpoint_or_scoring(out)
    return _keys(out) >= {"format", "record", "stages"}


def sources_of(store: Path) -> list[Path]:
    """List the files that a store was built from."""
    return [locate(name) for name in read_record(store / "sources.json") or ()]


class _Output:
    """A file that a command may write, with the checksums of what the command left there."""

    def __init__(self, path: Path, command: str, home: Path | None = None) -> None:
        self.path, self._command = path, command
        real = _resolved(path)
        place, folder = str(real), cache_folder() / "outputs"
        if home is not None and real.is_relative_to(_resolved(home)):
            place, folder = str(real.relative_to(_resolved(home))), home / ".outputs"
        self._checksums = folder / f"{fingerprint(command, place)}.json"
        self._own: list[str] = []

    def is_own(self) -> bool:
        """Say whether the command left the file as it is."""
        if self.path.is_file() and (left := read_record(self._checksums)):
            self._own = [digest for digest in [file_digest(self.path)] if digest in left]
        return bool(self._own)

    def check(self, inputs: Iterable[Path | None], replace: bool) -> None:
        """Refuse it unless it is safe to write. A folder in ``inputs`` stands for its graphs."""
        out, real, given = self.path, _resolved(self.path), [path for path in inputs if path]
        is_graph = "_connectivity.json" in real.name and any(_same(real.parent, p) for p in given)
        if out.is_dir() or is_graph or any(_same(real, path) for path in given):
            raise WaywordError(
                f"{out} is a folder or one of the inputs. Name a new file with --out."
            )
        if out.exists() and not out.is_file():
            raise WaywordError(f"{out} is a device or a pipe. Name a file.")
        if _kept_by_wayword(real):
            raise WaywordError(f"{out} belongs to a store, a run or the scores. Name another file.")
        if out.exists() and out.stat().st_size > 0 and not self.is_own() and not replace:
            raise WaywordError(
                f"{out} exists, and no record shows that `wayword {self._command}` left it as it "
                "is. Name a new file, or add --replace to overwrite it."
            )

    def expect(self, finished: Path) -> None:
        """Record the file that is about to take its place. Until it does, the old one counts."""
        # Without a checksum, the next command only asks for --replace.
        with suppress(OSError):
            publish_json(self._checksums, [*self._own, file_digest(finished)])


@contextmanager
def writing(
    out: Path,
    command: str,
    inputs: Iterable[Path | None],
    replace: bool,
    home: Path | None = None,
) -> Iterator[None]:
    """Refuse ``out`` unless it is safe to write. The block must write it through ``publishing``.

    The checksum is kept in the user's cache, or under ``home``, for a file that a schedule writes
    again from machines that share only that folder.
    """
    output = _Output(out, command, home)
    output.check(inputs, replace)
    WATCHERS[out] = output.expect
    try:
        yield
    finally:
        WATCHERS.pop(out, None)


@contextmanager
def _staging(out: Path, command: str) -> Iterator[Path]:
    """Yield an empty local folder, from which files can be moved into ``out``."""
    if is_remote(out):
        with TemporaryDirectory(prefix="wayword-") as folder:
            yield Path(folder)
        return
    if out.is_file():
        raise WaywordError(f"{out} is a file. Name a folder with --out.")
    # Always the same name, so that the next command clears what a killed one left.
    remove(staged := out / f".{fingerprint(command)[:16]}.partial")
    is_new = not out.exists()
    staged.mkdir(parents=True)
    try:
        yield staged
    finally:
        remove(staged)
        if is_new and not any(out.iterdir()):
            out.rmdir()


@contextmanager
def writing_folder(
    out: Path, command: str, inputs: Iterable[Path | None], replace: bool, prune: bool = False
) -> Iterator[Path]:
    """Yield an empty folder, whose files move into ``out`` once all of them have been written.

    Each follows the rule of :func:`writing`, and if one is refused none moves. Other files in
    ``out`` stay, such as a user's ``.git``. ``prune`` removes those that the command left earlier.
    """
    given = list(inputs)
    with _staging(out, command) as staged:
        yield staged
        outputs = {staged / name: _Output(out / name, command) for name in files_under(staged)}
        for output in outputs.values():
            output.check(given, replace)
        for file, output in outputs.items():
            sync(file)
            output.expect(file)
        for file, output in outputs.items():
            if is_remote(out):
                upload(file, output.path)
            else:
                output.path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, output.path)
    written = {output.path for output in outputs.values()}
    for name in files_under(out) if prune else ():
        if (path := out / name) not in written and _Output(path, command).is_own():
            path.unlink()
            with suppress(OSError):  # unless it is now empty
                path.parent.rmdir()
